//! Deleting the files of dropped tables that `UNDROP` can no longer restore.
//!
//! Files that a shallow clone reads are spared. The catalog remembers a purged table until all its
//! files are gone, so a later sweep can finish the work.

use std::collections::HashSet;

use alluvium_catalog::Entry;
use alluvium_log::{FileNames, LOG_FOLDER, TableLocation, encode_path};
use datafusion::error::Result;
use url::Url;

use super::clones::Cutoffs;
use super::notes::{NOTES_FOLDER, Note};
use crate::folders::Listing;
use crate::{Needed, Warehouse, folders, is_out_of_space};

impl Warehouse {
    /// Deletes the files of all purged tables. Files that shallow clones read stay until a later
    /// call. A failure on one table does not stop the others.
    pub async fn sweep(&self) -> Result<()> {
        self.sweep_with(&|_| None).await
    }

    /// Like [`sweep`](Self::sweep), with `cutoffs` overriding the retention period of clones.
    pub async fn sweep_with(&self, cutoffs: Cutoffs<'_>) -> Result<()> {
        let Some(catalog) = self.undropping()? else {
            return Ok(());
        };
        let purged = match catalog.purged(self.now_ms()).await.map_err(Into::into) {
            // A full disk cannot record the purge. Deleting is safe all the same, since a table
            // past its retention period cannot be restored.
            Err(error) if is_out_of_space(&error) => {
                catalog.purged_now(self.now_ms()).await.map_err(Into::into)
            }
            recorded => recorded,
        };
        let mut outcome = Ok(());
        for entry in purged? {
            match self.delete_unlent(&entry, cutoffs).await {
                Ok(true) => outcome = outcome.and(catalog.forget(&entry).await.map_err(Into::into)),
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Deletes a purged table's files, except those that shallow clones read. Returns whether
    /// nothing is left to delete, so that the catalog can forget the table.
    pub async fn delete_unlent(&self, entry: &Entry, cutoffs: Cutoffs<'_>) -> Result<bool> {
        let Some(folder) = entry.content.folder() else {
            return Ok(true);
        };
        if !folder.managed {
            return self.end_loans(folder).await.map(|()| true);
        }
        // A clone that is still being created needs its source's log too, so nothing is deleted
        // yet.
        let loans = self.loans().await?;
        if loans
            .iter()
            .filter_map(|loan| self.live_pin(loan))
            .any(|pin| pin.table == folder.location)
        {
            return Ok(false);
        }
        let location = self.location(&folder.location)?;
        let notes = Note::list(&location).await?;
        let unlent = self.unlent_files(&location, cutoffs).await?;
        // A clone that is being created from another warehouse writes its note, then checks that
        // the log exists. Here the log is deleted, then the notes are listed again. So either the
        // clone finds no log, or its note is seen here.
        let log = location.recorded_url(LOG_FOLDER)?;
        folders::delete_all(&self.location(&log)?).await?;
        if (Note::list(&location).await?.iter()).any(|note| !notes.contains(note)) {
            return Ok(false);
        }
        let Some(unlent) = unlent else {
            return self.discard(folder).await.map(|()| true);
        };
        self.end_loans(folder).await?;
        let names = unlent.files.into_iter().map(|file| file.name);
        folders::delete(&location, names.collect()).await?;
        folders::delete_empty(&location, unlent.folders).await?;
        Ok(false)
    }

    /// Whether a shallow clone still reads any file in `lender`.
    pub async fn has_lent_files(&self, lender: &Url) -> Result<bool> {
        let unlent = self
            .unlent_files(&self.location(lender)?, &|_| None)
            .await?;
        Ok(unlent.is_some())
    }

    /// Whether a shallow clone may read files in `folder`, a folder of plain files with this
    /// `listing`. The clone's source may be the folder itself, a subfolder, or an ancestor of which
    /// it is a partition.
    pub async fn holds_lent_files(
        &self,
        folder: &TableLocation,
        listing: &Listing,
    ) -> Result<bool> {
        if listing.files.is_empty() {
            return Ok(false);
        }
        let is_partition = |folder: &TableLocation| {
            folder
                .root()
                .filename()
                .is_some_and(|name| name.contains('='))
        };
        let table_of = |folder: &TableLocation| {
            (folder.parent()).filter(|above| is_partition(folder) && above.is_allowed())
        };
        let around = std::iter::successors(Some(folder.clone()), table_of);
        let mut lenders: Vec<_> = around.map(|folder| folder.url().clone()).collect();
        let marker = format!("/{NOTES_FOLDER}/");
        for file in &listing.files {
            if let Some((inner, _)) = file.name.split_once(&marker) {
                lenders.push(folder.recorded_url(&encode_path(inner))?);
            }
        }
        for lender in lenders {
            if self.has_lent_files(&lender).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The files in `lender` that no shallow clone needs. `None` if clones need none of its files,
    /// so that the whole folder can go.
    async fn unlent_files(
        &self,
        lender: &TableLocation,
        cutoffs: Cutoffs<'_>,
    ) -> Result<Option<Listing>> {
        let mut lent = FileNames::below(lender);
        self.add_lent_files(lender, cutoffs, &mut lent).await?;
        if lent.paths().is_empty() && lent.unplaced().is_empty() {
            return Ok(None);
        }
        let mut listing = folders::list(lender, |name| name == NOTES_FOLDER).await?;
        let listed: HashSet<_> = listing
            .files
            .iter()
            .map(|file| file.name.as_str())
            .collect();
        let needed = Needed::new(lender, &lent, |name| listed.contains(name));
        let count = listing.files.len();
        listing.files.retain(|file| !needed.contains(&file.name));
        Ok((listing.files.len() < count).then_some(listing))
    }
}
