//! Deleting the files of dropped tables that can no longer come back.

use alluvium_catalog::{Catalog, Entry};
use alluvium_exec::external;
use alluvium_log::FileNames;
use datafusion::error::Result;

use super::clones::Cutoffs;
use super::{Warehouse, folders};

impl Warehouse {
    /// Files that shallow clones read stay until a later call. One table's failure does not hold
    /// up the others.
    pub async fn sweep(&self) -> Result<()> {
        self.sweep_with(&|_| None).await
    }

    pub async fn sweep_with(&self, cutoffs: Cutoffs<'_>) -> Result<()> {
        let Some(catalog) = self.try_catalog()? else {
            return Ok(());
        };
        let mut outcome = Ok(());
        for entry in catalog.purged(self.now_ms()).await.map_err(external)? {
            match self.delete_unlent(&catalog, &entry, cutoffs).await {
                Ok(true) => catalog.forget(&entry).await.map_err(external)?,
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Returns whether nothing is left.
    async fn delete_unlent(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        cutoffs: Cutoffs<'_>,
    ) -> Result<bool> {
        let Some(folder) = entry.content.folder().filter(|folder| folder.managed) else {
            return Ok(true);
        };
        // A clone that is being made needs the log too.
        let loans = catalog.loans().await.map_err(external)?;
        if loans
            .iter()
            .filter_map(|loan| self.live_pin(loan))
            .any(|pin| pin.table == folder.location)
        {
            return Ok(false);
        }
        let location = self.location(&folder.location)?;
        let mut lent = FileNames::below(&location);
        self.add_lent_files(&location, cutoffs, &mut lent).await?;
        if lent.paths().is_empty() {
            return self.discard(folder).await.map(|()| true);
        }
        let listing = folders::list(&location, |_| false).await?;
        let is_lent = |name: &String| {
            folders::path_in(&location, name).is_some_and(|path| lent.paths().contains(&path))
        };
        folders::delete(
            &location,
            listing
                .files
                .into_iter()
                .map(|file| file.name)
                .filter(|name| !is_lent(name))
                .collect(),
        )
        .await?;
        folders::delete_empty(&location, listing.folders).await?;
        Ok(false)
    }
}
