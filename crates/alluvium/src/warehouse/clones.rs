//! Which of a table's files its shallow clones read.

use std::collections::BTreeSet;
use std::time::Duration;

use alluvium_catalog::{Catalog, Entry, Loan, Pin};
use alluvium_exec::external;
use alluvium_log::{FileNames, TableLocation, before};
use datafusion::error::Result;
use url::Url;

use super::{Warehouse, folders};
use crate::error::{Error, error_message};

/// A pin that is older belongs to a statement that has crashed.
const PIN_LIFE: Duration = Duration::from_hours(24);

impl Warehouse {
    /// Adds the files in `lender` that clones read, or read after `cutoff`. Without one, each
    /// clone's own retention counts.
    pub async fn add_lent_files(
        &self,
        lender: &TableLocation,
        cutoff: Option<i64>,
        names: &mut FileNames,
    ) -> Result<()> {
        let Some(catalog) = self.try_catalog()? else {
            return Ok(());
        };
        let mut loans = catalog.loans().await.map_err(external)?;
        let own = folders::real_url(lender.url());
        loans.retain(|loan| folders::real_url(&loan.lender) == own);
        if loans.is_empty() {
            return Ok(());
        }
        let purged = catalog.purged_now(self.now_ms()).await.map_err(external)?;
        for pin in loans.iter().filter_map(|loan| self.live_pin(loan)) {
            let pinned = self
                .log(&pin.table)?
                .at_version(pin.version)
                .await
                .map_err(external)?;
            names.insert_live(&pinned).await.map_err(external)?;
        }
        for borrower in loans
            .iter()
            .map(|loan| &loan.borrower)
            .collect::<BTreeSet<_>>()
        {
            let is_deleted = |entry: &Entry| {
                entry
                    .content
                    .folder()
                    .is_some_and(|folder| folder.managed && folder.location == *borrower)
            };
            if !purged.iter().any(is_deleted) {
                let added = self.add_read_files(&catalog, borrower, cutoff, names).await;
                added.map_err(|error| {
                    Error::UnreadableClone(borrower.to_string(), error_message(&error))
                })?;
            }
        }
        Ok(())
    }

    pub async fn has_lent_files(&self, lender: &Url) -> Result<bool> {
        let lender = self.location(lender)?;
        let mut lent = FileNames::below(&lender);
        self.add_lent_files(&lender, None, &mut lent).await?;
        Ok(!lent.paths().is_empty())
    }

    pub(super) fn live_pin<'a>(&self, loan: &'a Loan) -> Option<&'a Pin> {
        let oldest = before(self.clock.now_millis(), PIN_LIFE);
        loan.pin
            .as_ref()
            .filter(|pin| pin.since_ms.cast_signed() > oldest)
    }

    async fn add_read_files(
        &self,
        catalog: &Catalog,
        clone: &Url,
        cutoff: Option<i64>,
        names: &mut FileNames,
    ) -> Result<()> {
        let log = self.log(clone)?;
        let snapshot = match log.try_latest().await.map_err(external)? {
            Some(snapshot) => snapshot,
            None if catalog.names_folder(clone).await.map_err(external)? => {
                log.latest().await.map_err(external)?
            }
            // A clone without a name ends when its folder is deleted.
            None => return Ok(()),
        };
        let cutoff = cutoff.unwrap_or_else(|| {
            before(
                self.clock.now_millis(),
                snapshot.table().config().deleted_file_retention,
            )
        });
        log.retained_files(&snapshot, cutoff, false, names)
            .await
            .map_err(external)
    }
}
