//! Which of a table's files its shallow clones read.

use std::collections::HashSet;
use std::time::Duration;

use alluvium_catalog::{Catalog, Entry, Loan, Pin};
use alluvium_exec::external;
use alluvium_log::{FileNames, Snapshot, TableLocation, before, is_absolute};
use datafusion::error::Result;
use futures::TryStreamExt;
use url::Url;

use super::{Warehouse, folders};
use crate::error::{Error, error_message};

/// A pin that is older belongs to a statement that has crashed.
const PIN_LIFE: Duration = Duration::from_hours(24);

/// For a clone's folder, the time after which its versions count. Without one, its own retention does.
pub(crate) type Cutoffs<'a> = &'a (dyn Fn(&Url) -> Option<i64> + Sync);

/// Whether one of `entries` is the table whose own folder this is.
pub(crate) fn manages(entries: &[Entry], location: &Url) -> bool {
    let mut folders = entries.iter().filter_map(|entry| entry.content.folder());
    folders.any(|folder| folder.managed && folder.location == *location)
}

impl Warehouse {
    /// The tables whose folders hold the files of `snapshot`, its own first.
    pub async fn owners_of_files(&self, snapshot: &Snapshot, loans: &[Loan]) -> Result<Vec<Url>> {
        let table = snapshot.location();
        let (mut owners, mut seen) = (vec![table.url().clone()], HashSet::new());
        let mut batches = snapshot.files();
        while let Some(batch) = batches.try_next().await.map_err(external)? {
            let mut files = Vec::new();
            for row in batch.live().set_indices() {
                let path = batch.paths().value(row);
                if is_absolute(path) {
                    files.push(table.resolve(path).map_err(external)?);
                    if let Some(vector) = batch.deletion_vector(row) {
                        files.extend(vector.file(table).map_err(external)?);
                    }
                }
            }
            for file in files {
                let folder = file.url.join(".").map_err(external)?;
                if seen.insert(folder.clone())
                    && !owners.iter().any(|owner| folders::contains(owner, &folder))
                {
                    owners.extend(self.owner_of(&folder, loans).await?);
                }
            }
        }
        Ok(owners)
    }

    /// A purged table and a folder of plain files have no log, but are known by their loans.
    async fn owner_of(&self, folder: &Url, loans: &[Loan]) -> Result<Option<Url>> {
        let lenders = loans.iter().map(|loan| &loan.lender);
        let around = lenders.filter(|lender| folder.as_str().starts_with(lender.as_str()));
        let table = folders::table_around(&self.location(folder)?).await?;
        Ok(around
            .cloned()
            .chain(table)
            .max_by_key(|url| url.as_str().len()))
    }

    /// Adds the files in `lender` that clones read, or read after their cutoffs.
    pub async fn add_lent_files(
        &self,
        lender: &TableLocation,
        cutoffs: Cutoffs<'_>,
        names: &mut FileNames,
    ) -> Result<()> {
        let Some(catalog) = self.try_catalog()? else {
            return Ok(());
        };
        let (own, mut seen) = (folders::real_url(lender.url()), HashSet::new());
        // While one clone is looked at, it may hand its files on to another.
        loop {
            let mut loans = catalog.loans().await.map_err(external)?;
            loans.retain(|loan| seen.insert(loan.id) && folders::real_url(&loan.lender) == own);
            if loans.is_empty() {
                return Ok(());
            }
            let purged = catalog.purged_now(self.now_ms()).await.map_err(external)?;
            for loan in loans
                .iter()
                .filter(|loan| !manages(&purged, &loan.borrower))
            {
                let added = self
                    .add_loan(&catalog, loan, cutoffs(&loan.borrower), names)
                    .await;
                added.map_err(|error| {
                    Error::UnreadableClone(loan.borrower.to_string(), error_message(&error))
                })?;
            }
        }
    }

    pub async fn has_lent_files(&self, lender: &Url) -> Result<bool> {
        let lender = self.location(lender)?;
        let mut lent = FileNames::below(&lender);
        self.add_lent_files(&lender, &|_| None, &mut lent).await?;
        Ok(!lent.paths().is_empty())
    }

    pub(super) fn live_pin<'a>(&self, loan: &'a Loan) -> Option<&'a Pin> {
        let oldest = before(self.clock.now_millis(), PIN_LIFE);
        loan.pin
            .as_ref()
            .filter(|pin| pin.since_ms.cast_signed() > oldest)
    }

    async fn add_loan(
        &self,
        catalog: &Catalog,
        loan: &Loan,
        cutoff: Option<i64>,
        names: &mut FileNames,
    ) -> Result<()> {
        if let Some(pin) = self.live_pin(loan) {
            let pinned = self
                .log(&pin.table)?
                .at_version(pin.version)
                .await
                .map_err(external)?;
            names.insert_live(&pinned).await.map_err(external)?;
        }
        let log = self.log(&loan.borrower)?;
        let snapshot = match log.try_latest().await.map_err(external)? {
            Some(snapshot) => snapshot,
            None if self.is_in_use(catalog, &loan.borrower).await? => {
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

    /// Whether a table that is not dropped has this folder.
    async fn is_in_use(&self, catalog: &Catalog, location: &Url) -> Result<bool> {
        let dropped = catalog.dropped(self.now_ms()).await.map_err(external)?;
        let mut folders = dropped.iter().filter_map(|entry| entry.content.folder());
        let is_dropped = folders.any(|folder| folder.location == *location);
        Ok(!is_dropped && catalog.names_folder(location).await.map_err(external)?)
    }
}
