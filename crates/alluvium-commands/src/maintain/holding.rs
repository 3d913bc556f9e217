//! Protects a version's files from VACUUM and `DROP TABLE ... PURGE` while a RESTORE or a CLONE
//! commits references to them.
//!
//! A *borrower* is a table whose log refers to files in the folder of another table, the *lender*.
//! The catalog records that as a *loan*. There is no lock. Instead each side first announces itself
//! and then checks for the other, so at least one of the two sees the other:
//!
//! - A VACUUM announces itself with a `VACUUM START` commit, and a purge with a catalog record.
//! - A borrower pins the version in the catalog. It also writes a *note* into the lender's folder,
//!   for VACUUMs that run from another warehouse.
//! - When a table restores its own files, the commit is exclusive, so a `VACUUM START` that lands
//!   first makes it fail.

use std::time::Duration;

use alluvium_catalog::{Loan, Loans, Pin};
use alluvium_engine::command::Driver;
use alluvium_engine::transaction::Operation;
use alluvium_error::{Classified, bail, class};
use alluvium_log::{DeltaLog, Snapshot, before};
use alluvium_warehouse::settings::ASSUME_VACUUM_ENDED;
use alluvium_warehouse::{Claim, Note, folders, manages};
use bytes::Bytes;
use datafusion::error::Result;
use itertools::Itertools;
use url::Url;

use super::vacuum::cutoff_of;
use crate::errors;

/// A VACUUM that started longer ago than this and has not ended is assumed to have crashed.
const LONGEST_VACUUM: Duration = Duration::from_hours(24);

/// A table that is about to refer to files in other tables' folders.
pub(crate) struct Borrower<'a> {
    pub folder: &'a Url,
    pub table_id: &'a str,
    /// The borrower's first version that refers to the files.
    pub version: i64,
}

/// Records the loans of an existing shallow clone, which another engine may have made or which may
/// have moved. Does nothing for a table that owns all its files. A failure is only a warning.
pub(crate) async fn record_loans(clone: &Snapshot, driver: &Driver) {
    let borrower = Borrower {
        folder: clone.location().url(),
        table_id: &clone.table().metadata().id,
        version: clone.version(),
    };
    driver.session.warn_of(
        "If this is a shallow clone, a VACUUM of its source may not know of it",
        while_holding(clone, borrower, driver, async { Ok(()) }).await,
    );
}

/// Runs `commit`, which makes `borrower` refer to the files of `version`, while those files are
/// protected. The loans are recorded and the lenders checked first; if a check fails, `commit` is
/// not run.
pub(crate) async fn while_holding<T>(
    version: &Snapshot,
    borrower: Borrower<'_>,
    driver: &Driver,
    commit: impl Future<Output = Result<T>>,
) -> Result<T> {
    let warehouse = &driver.session.warehouse;
    let (catalog, known) = (warehouse.lending()?, warehouse.loans().await?);
    let mut lenders = warehouse.owners_of_files(version, &known).await?;
    lenders.retain(|lender| folders::real_url(lender) != folders::real_url(borrower.folder));
    if lenders.is_empty() {
        return commit.await;
    }
    let pin = Pin {
        table: version.location().url().clone(),
        version: version.version(),
        since_ms: warehouse.now_ms(),
    };
    let files = Note::files_of(version).await?;
    let loans = match &catalog {
        Some(catalog) => (catalog.borrow(borrower.folder, &lenders, &pin).await)?,
        None => Vec::new(),
    };
    let notes = leave_notes(&borrower, &lenders, &files, driver).await;
    let checked = check_lenders(catalog.as_deref(), &lenders, &pin, driver).await;
    // Keep the loans even if the commit fails: it may have landed all the same, and an unneeded
    // loan only keeps some files for longer.
    let (is_kept, result) = match checked {
        Ok(()) => (true, commit.await),
        Err(error) => (false, Err(error)),
    };
    if let Some(catalog) = catalog {
        let settled = catalog.settle(&loans, is_kept).await.map_err(Into::into);
        let what = "The source keeps this version's files for a day";
        driver.session.warn_of(what, settled);
    }
    for note in notes {
        // Errors are ignored. A leftover note only keeps files alive, and the lender's VACUUM warns
        // about it.
        _ = match &result {
            Ok(_) => warehouse.delete_older_notes(&note).await,
            Err(error) if error.is(class::DELTA_COMMIT_OUTCOME_UNKNOWN) => Ok(()),
            Err(_) => note.delete().await,
        };
    }
    result
}

/// Writes a note into each lender's folder. If one is not writable, warns and goes on.
async fn leave_notes(
    borrower: &Borrower<'_>,
    lenders: &[Url],
    files: &Bytes,
    driver: &Driver,
) -> Vec<Note> {
    let (warehouse, mut notes) = (&driver.session.warehouse, Vec::new());
    for lender in lenders {
        let Borrower {
            folder,
            table_id,
            version,
        } = *borrower;
        let claim = Claim::new(table_id, folder, lender, version, warehouse.now_ms());
        let write = async { Note::write(warehouse.location(lender)?, claim, files.clone()).await };
        match write.await {
            Ok(note) => notes.push(note),
            Err(error) => driver.session.warn(format!(
                "No note of this shallow clone could be left in {lender}, so only a VACUUM with \
                 this warehouse spares its files: {}",
                error.shown()
            )),
        }
    }
    notes
}

/// Fails if a running VACUUM or a purge of one of the `lenders` may delete the pinned files.
async fn check_lenders(
    catalog: Option<&dyn Loans>,
    lenders: &[Url],
    pin: &Pin,
    driver: &Driver,
) -> Result<()> {
    let warehouse = &driver.session.warehouse;
    let (mut purged, mut older) = (Vec::new(), Vec::new());
    if let Some(catalog) = catalog {
        purged = catalog.purged_now(warehouse.now_ms()).await?;
        older = catalog.loans().await?;
    }
    let table = warehouse.log(&pin.table)?;
    for lender in lenders {
        if !manages(&purged, lender) {
            check_no_vacuum(
                &*warehouse.log(lender)?,
                Some((&table, pin.version)),
                driver,
            )
            .await?;
            continue;
        }
        // The lender was purged. Its files survive only while an existing clone has read them
        // within that clone's own retention period, so the pinned table must be such a clone.
        let is_tables = |loan: &Loan| {
            loan.pin.is_none() && (&loan.borrower, &loan.lender) == (&pin.table, lender)
        };
        if manages(&purged, &pin.table) || !older.iter().any(is_tables) {
            return Err(errors::table_not_found(lender, None));
        }
        let latest = table.latest().await?;
        let retention = latest.table().config().deleted_file_retention;
        if has_expired(
            &table,
            pin.version,
            before(table.clock().now_millis(), retention),
        )
        .await?
        {
            bail!(
                DELTA_MISSING_FILES_UNEXPECTED_VERSION,
                "version {} reads files of a purged table, which last only for the clone's \
                 delta.deletedFileRetentionDuration; raise that, or choose a later version",
                pin.version
            );
        }
    }
    Ok(())
}

/// Fails if a VACUUM of `vacuumed` is running and may delete files of `needed`, a table and one of
/// its versions. Without `needed`, any running VACUUM is a failure.
pub(crate) async fn check_no_vacuum(
    vacuumed: &DeltaLog,
    needed: Option<(&DeltaLog, i64)>,
    driver: &Driver,
) -> Result<()> {
    // No VACUUM deletes the files of a latest version. Checking that first saves reading a day's
    // worth of commits.
    if driver.settings.is_on(ASSUME_VACUUM_ENDED) || !is_at_risk(needed, i64::MAX).await? {
        return Ok(());
    }
    match running_cutoff(vacuumed).await? {
        Some(cutoff) if is_at_risk(needed, cutoff).await? => {
            bail!(
                DELTA_CONCURRENT_VACUUM,
                "a VACUUM of {} has not ended, and may be deleting files that this statement \
                 needs; if it was interrupted, set alluvium.vacuum.assumeEnded = true",
                vacuumed.location()
            )
        }
        _ => Ok(()),
    }
}

async fn is_at_risk(needed: Option<(&DeltaLog, i64)>, cutoff: i64) -> Result<bool> {
    match needed {
        Some((table, version)) => has_expired(table, version, cutoff).await,
        None => Ok(true),
    }
}

/// Whether `version` had been superseded by the time `cutoff`, so that a VACUUM with that cutoff
/// may delete its files. Never true for a folder of plain files, which has no log.
async fn has_expired(table: &DeltaLog, version: i64, cutoff: i64) -> Result<bool> {
    let latest = table.try_latest().await?;
    let Some(latest) = latest.filter(|latest| version < latest.version()) else {
        return Ok(false);
    };
    let retained = table.versions_after(&latest, cutoff).await?;
    Ok(!retained.contains(&(version + 1)))
}

/// The latest retention cutoff among the VACUUMs that have started but not ended, if there are any.
async fn running_cutoff(log: &DeltaLog) -> alluvium_error::Result<Option<i64>> {
    let Some(latest) = log.try_latest().await? else {
        return Ok(None);
    };
    let recent = log
        .versions_after(&latest, before(log.clock().now_millis(), LONGEST_VACUUM))
        .await?;
    let mut running = Vec::new();
    for commit in log
        .commit_infos(recent.first().copied().unwrap_or(i64::MAX)..=latest.version())
        .await?
    {
        match Operation::of(&commit) {
            Some(Operation::VacuumStart) => running.push(cutoff_of(&commit)),
            // A `VACUUM END` does not say which start it belongs to. To be safe, assume that the
            // VACUUM with the earliest cutoff, which deletes least, has ended.
            Some(Operation::VacuumEnd) => {
                _ = running
                    .iter()
                    .position_min()
                    .map(|mildest| running.swap_remove(mildest))
            }
            _ => {}
        }
    }
    Ok(running.into_iter().max())
}
