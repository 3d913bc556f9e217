//! Finding the files of a table that its shallow clones still read, so that `VACUUM` and the
//! purging of dropped tables spare them.
//!
//! A shallow clone (the *borrower*) refers to files in the folder of its source (the *lender*). It
//! is recorded twice: by a [`Loan`] in its own warehouse's catalog, and by a [`Note`] in the
//! lender's folder. Until the clone has committed, its loan holds a [`Pin`] on the source's
//! version.
//!
//! Either record is enough to protect the files, and in case of doubt they are kept.

use std::collections::HashSet;
use std::time::Duration;

use alluvium_catalog::{Entry, Folder, Loan, Loans, Pin, managed_table_id};
use alluvium_error::{Classified, Error};
use alluvium_log::{FileNames, Snapshot, TableLocation, before, is_absolute};
use datafusion::error::Result;
use futures::TryStreamExt;
use object_store::path::Path;
use url::Url;
use uuid::Uuid;

use super::notes::{Note, moved_along};
use crate::{Warehouse, errors, folders};

/// A pin older than this is assumed to belong to a statement that crashed, and is ignored.
const PIN_LIFE: Duration = Duration::from_hours(24);

/// Maps a clone's folder to its retention cutoff, in epoch milliseconds: files that the clone read
/// after that time are kept. With `None`, the clone's own `delta.deletedFileRetentionDuration`
/// applies.
pub type Cutoffs<'a> = &'a (dyn Fn(&Url) -> Option<i64> + Sync);

/// Whether `location` is the folder of a managed table among `entries`.
pub fn manages(entries: &[Entry], location: &Url) -> bool {
    let mut folders = entries.iter().filter_map(|entry| entry.content.folder());
    folders.any(|folder| folder.managed && folder.location == *location)
}

impl Warehouse {
    /// The root folders of the tables that hold the data files and deletion vectors of `snapshot`.
    /// The snapshot's own table comes first; a shallow clone's sources follow.
    pub async fn owners_of_files(&self, snapshot: &Snapshot, loans: &[Loan]) -> Result<Vec<Url>> {
        let table = snapshot.location();
        let (mut owners, mut seen) = (vec![table.url().clone()], HashSet::new());
        let mut batches = snapshot.files();
        while let Some(batch) = batches.try_next().await? {
            let mut files = Vec::new();
            for row in batch.live().set_indices() {
                let path = batch.paths().value(row);
                if is_absolute(path) {
                    files.push(table.resolve(path)?);
                    if let Some(vector) = batch.deletion_vector(row) {
                        files.extend(vector.file(table)?);
                    }
                }
            }
            for file in files {
                let folder = file.url.join(".").map_err(Error::from)?;
                if seen.insert(folder.clone())
                    && !owners.iter().any(|owner| folders::contains(owner, &folder))
                {
                    owners.extend(self.owner_of(&folder, loans).await?);
                }
            }
        }
        Ok(owners)
    }

    /// The root of the innermost table that contains `folder`. A purged table and a folder of plain
    /// files have no Delta log, so the lenders in `loans` are candidates too.
    async fn owner_of(&self, folder: &Url, loans: &[Loan]) -> Result<Option<Url>> {
        let lenders = loans.iter().map(|loan| &loan.lender);
        let around = lenders.filter(|lender| folder.as_str().starts_with(lender.as_str()));
        let location = self.location(folder)?;
        let table = folders::table_around(&location).await?;
        let managed = std::iter::successors(Some(location), TableLocation::parent)
            .map(|above| above.url().clone())
            .find(|above| managed_table_id(above).is_some());
        Ok(around
            .cloned()
            .chain(table)
            .chain(managed)
            .max_by_key(|url| url.as_str().len()))
    }

    /// Adds to `names` the files in `lender` that shallow clones read now, or have read since their
    /// cutoffs. Returns a warning for each clone that has a note but cannot be read.
    pub async fn add_lent_files(
        &self,
        lender: &TableLocation,
        cutoffs: Cutoffs<'_>,
        names: &mut FileNames,
    ) -> Result<Vec<String>> {
        let mut search = Search {
            warehouse: self,
            lender,
            cutoffs,
            names,
            loans: HashSet::new(),
            notes: HashSet::new(),
            versions: HashSet::new(),
            doubts: Vec::new(),
        };
        // While the search runs, a clone may itself be cloned, so repeat until nothing new is
        // found.
        while search.follow_new_loans().await? | search.follow_new_notes().await? {}
        Ok(search.doubts)
    }

    /// Deletes the notes that the clone in `folder` left with its lenders, as the catalog is about
    /// to forget the clone. An external table keeps its folder, so its notes stay while it is
    /// readable.
    pub(super) async fn end_loans(&self, folder: &Folder) -> Result<()> {
        let loans = self.loans().await?;
        for loan in loans.iter().filter(|loan| loan.borrower == folder.location) {
            // A failure is ignored: a leftover note only keeps files, and the lender's VACUUM warns
            // of it.
            _ = (self.delete_notes_of(&folder.location, folder.managed, &loan.lender)).await;
        }
        Ok(())
    }

    pub(super) fn live_pin<'a>(&self, loan: &'a Loan) -> Option<&'a Pin> {
        loan.pin.as_ref().filter(|pin| self.is_recent(pin.since_ms))
    }

    fn is_recent(&self, since_ms: u64) -> bool {
        since_ms.cast_signed() > before(self.clock.now_millis(), PIN_LIFE)
    }

    /// Whether the table in `location` is among the catalog's dropped or purged tables.
    async fn is_dropped(&self, location: &Url) -> Result<bool> {
        let Some(catalog) = self.undropping()? else {
            return Ok(false);
        };
        let mut dropped = catalog.dropped(self.now_ms()).await?;
        dropped.extend(catalog.purged_now(self.now_ms()).await?);
        let mut folders = dropped.iter().filter_map(|entry| entry.content.folder());
        Ok(folders.any(|folder| folder.location == *location))
    }
}

/// The state of one search for the clones of `lender`.
struct Search<'a> {
    warehouse: &'a Warehouse,
    lender: &'a TableLocation,
    cutoffs: Cutoffs<'a>,
    names: &'a mut FileNames,
    /// The loans, notes and clone versions that have already been visited.
    loans: HashSet<Uuid>,
    notes: HashSet<Path>,
    versions: HashSet<(Url, i64)>,
    doubts: Vec<String>,
}

impl Search<'_> {
    /// Follows the loans that have not been visited yet, and returns whether there were any.
    async fn follow_new_loans(&mut self) -> Result<bool> {
        let (warehouse, own) = (self.warehouse, self.lender.url());
        let Some(catalog) = warehouse.lending()? else {
            return Ok(false);
        };
        let mut loans = catalog.loans().await?;
        warehouse.follow_moves(catalog.as_ref()).await;
        let is_own = |lender: &Url| {
            let is_same_table =
                managed_table_id(own).is_some_and(|id| managed_table_id(lender) == Some(id));
            // The lender may be a subfolder: plain files that were cloned, and whose folder later
            // became a partition of this table.
            is_same_table || folders::may_be_same(lender, own) || folders::contains(own, lender)
        };
        // An external lender whose folder no longer exists may have been moved here.
        let may_be_own =
            |lender: &Url| managed_table_id(lender).is_none() && folders::is_gone(lender);
        loans.retain(|loan| {
            self.loans.insert(loan.id) && (is_own(&loan.lender) || may_be_own(&loan.lender))
        });
        if loans.is_empty() {
            return Ok(false);
        }
        let purged = catalog.purged_now(warehouse.now_ms()).await?;
        loans.retain(|loan| !manages(&purged, &loan.borrower));
        for loan in loans {
            if is_own(&loan.lender) {
                self.follow_loan(catalog.as_ref(), &loan)
                    .await
                    .map_err(|error| errors::unreadable_clone(&loan.borrower, error.shown()))?;
                continue;
            }
            // This clone most likely belongs to another table, so a failure to read it is ignored.
            let moved = moved_along(&loan.borrower, &loan.lender, own);
            for place in moved.into_iter().chain([loan.borrower]) {
                if let Ok(log) = warehouse.log(&place)
                    && let Ok(Some(latest)) = log.try_latest().await
                {
                    _ = self.add_retained(&latest).await;
                }
            }
        }
        Ok(true)
    }

    async fn follow_loan(&mut self, catalog: &dyn Loans, loan: &Loan) -> Result<()> {
        let warehouse = self.warehouse;
        if let Some(pin) = warehouse.live_pin(loan) {
            let log = warehouse.log(&pin.table)?;
            let pinned = log.at_version(pin.version).await?;
            self.names.insert_live(&pinned).await?;
        }
        let log = warehouse.log(&loan.borrower)?;
        let latest = match log.try_latest().await? {
            Some(latest) => latest,
            None if !warehouse.is_dropped(&loan.borrower).await?
                && catalog.names_folder(&loan.borrower).await? =>
            {
                log.latest().await?
            }
            // The clone was deleted or moved. `follow_note` decides which.
            None => return Ok(()),
        };
        self.add_retained(&latest).await
    }

    /// Follows the notes that have not been visited yet, and returns whether there were any.
    async fn follow_new_notes(&mut self) -> Result<bool> {
        let mut paths = Note::list(self.lender).await?;
        paths.retain(|path| self.notes.insert(path.clone()));
        let has_new = !paths.is_empty();
        for path in paths {
            if let Some(note) = Note::read(self.lender, path).await? {
                self.follow_note(&note).await?;
            }
        }
        Ok(has_new)
    }

    async fn follow_note(&mut self, note: &Note) -> Result<()> {
        let warehouse = self.warehouse;
        let places = warehouse.places(note).await?;
        // If both tables are managed by this warehouse, the loan is authoritative, not the note.
        if let Some(catalog) = warehouse.lending()? {
            let is_managed = |url: &Url| url.as_str().starts_with(catalog.managed_root().as_str());
            if is_managed(self.lender.url()) && note.is_between_neighbours() {
                return Ok(());
            }
            let purged = catalog.purged_now(warehouse.now_ms()).await?;
            if places.first().is_some_and(|place| manages(&purged, place)) {
                return Ok(());
            }
        }
        match warehouse.find_clone(note, &places).await {
            Some(latest) if self.add_retained(&latest).await.is_ok() => {
                let is_pending = latest.version() < note.claim.version;
                if !is_pending || !warehouse.is_recent(note.claim.since_ms) {
                    return Ok(());
                }
            }
            // Only a managed clone ends when it is dropped. An external one keeps its files, and
            // may have been moved since.
            None if managed_table_id(&note.claim.borrower).is_some()
                && warehouse.is_dropped(&note.claim.borrower).await? =>
            {
                return Ok(());
            }
            _ => self.doubts.push(note.doubt()),
        }
        // The clone cannot be read or has not committed yet, so keep every file that the note
        // lists.
        self.names.extend_unplaced(note.files()?);
        Ok(())
    }

    /// Adds the files that a clone's `latest` snapshot reads, and those it has read since its
    /// cutoff.
    async fn add_retained(&mut self, latest: &Snapshot) -> Result<()> {
        let folder = latest.location().url();
        let version = (folder.clone(), latest.version());
        if self.versions.contains(&version) {
            return Ok(());
        }
        let cutoff = (self.cutoffs)(folder).unwrap_or_else(|| {
            let retention = latest.table().config().deleted_file_retention;
            before(self.warehouse.clock.now_millis(), retention)
        });
        let log = self.warehouse.log(folder)?;
        let added = log.retained_files(latest, cutoff, false, self.names);
        added.await?;
        self.versions.insert(version);
        Ok(())
    }
}
