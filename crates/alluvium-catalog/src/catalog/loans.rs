//! Which tables read the data files of others.

use url::Url;
use uuid::Uuid;

use super::Catalog;
use crate::format::Record;
use crate::{Loan, Pin, Result};

impl Catalog {
    pub async fn loans(&self) -> Result<Vec<Loan>> {
        self.read(|state| state.loans.values().cloned().collect())
            .await
    }

    /// Records that `borrower` is about to read the pinned version's files, which lie in the
    /// folders `lenders`.
    pub async fn borrow(&self, borrower: &Url, lenders: &[Url], pin: &Pin) -> Result<Vec<Loan>> {
        self.change(|_| {
            let loan = |lender: &Url| Loan {
                id: Uuid::new_v4(),
                borrower: borrower.clone(),
                lender: lender.clone(),
                pin: Some(pin.clone()),
            };
            let loans: Vec<_> = lenders.iter().map(loan).collect();
            Ok((loans.iter().cloned().map(Record::PutLoan).collect(), loans))
        })
        .await
    }

    /// Takes the pins off `loans`. Those that are not `kept`, or that repeat another, go.
    pub async fn settle(&self, loans: &[Loan], kept: bool) -> Result<()> {
        self.change(|state| {
            let record = |loan: &Loan| {
                let repeats = state.loans.values().any(|other| {
                    other.pin.is_none()
                        && (&other.borrower, &other.lender) == (&loan.borrower, &loan.lender)
                });
                match kept && !repeats {
                    true => Record::PutLoan(Loan {
                        pin: None,
                        ..loan.clone()
                    }),
                    false => Record::DropLoan { id: loan.id },
                }
            };
            Ok((loans.iter().map(record).collect(), ()))
        })
        .await
    }
}
