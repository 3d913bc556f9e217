//! Loans: the records of which shallow clones (borrowers) read the data files of which tables
//! (lenders).

use alluvium_error::Result;
use async_trait::async_trait;
use url::Url;
use uuid::Uuid;

use super::LogCatalog;
use crate::format::{Location, Record};
use crate::managed::{managed_table_id, split_managed};
use crate::state::State;
use crate::{Loan, Loans, Move, Pin};

#[async_trait]
impl Loans for LogCatalog {
    async fn loans(&self) -> Result<Vec<Loan>> {
        self.read(|state| {
            let relocated = |loan: &Loan| Loan {
                id: loan.id,
                borrower: self.relocated(state, &loan.borrower),
                lender: self.relocated(state, &loan.lender),
                pin: loan.pin.as_ref().map(|pin| Pin {
                    table: self.relocated(state, &pin.table),
                    ..*pin
                }),
            };
            state.loans.values().map(relocated).collect()
        })
        .await
    }

    async fn present_location(&self, folder: &Url) -> Result<Url> {
        self.read(|state| self.relocated(state, folder)).await
    }

    async fn moves(&self) -> Option<Vec<Move>> {
        let cache = self.cache.lock().await;
        let state = &cache.state;
        let moved = |loan: &Loan| {
            if loan.borrower.as_str().starts_with(self.tables.as_str()) {
                return None;
            }
            let (warehouse, lender) = split_managed(&loan.lender)?;
            let borrower = self.relocated(state, &loan.borrower);
            let is_together = split_managed(&loan.borrower)?.0 == warehouse;
            // After the warehouse was copied, the clone may have been recreated from the source at
            // its old location. Its paths then really mean that location.
            let borrows_anew = (state.loans.values())
                .any(|newer| newer.borrower == borrower && newer.lender == loan.lender);
            (is_together && borrower != loan.borrower && !borrows_anew).then(|| Move {
                borrower,
                from: loan.lender.clone(),
                to: self.managed_location(lender),
            })
        };
        (!state.loans.is_empty()).then(|| state.loans.values().filter_map(moved).collect())
    }

    async fn borrow(&self, borrower: &Url, lenders: &[Url], pin: &Pin) -> Result<Vec<Loan>> {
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

    async fn settle(&self, loans: &[Loan], kept: bool) -> Result<()> {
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

impl LogCatalog {
    /// The current URL of `folder`. It differs only for a managed table of this catalog that was
    /// recorded under another URL of the warehouse.
    pub(super) fn relocated(&self, state: &State, folder: &Url) -> Url {
        let table = managed_table_id(folder).and_then(|id| state.tables.get(&id));
        match table.filter(|table| table.location == Some(Location::Managed)) {
            Some(table) => self.managed_location(table.id),
            None => folder.clone(),
        }
    }
}
