//! The last steps of a transaction: the checks that only it needs, and its commit.

use std::sync::Arc;

use alluvium_error::{Error, err};
use alluvium_log::{FileLocation, IsolationLevel, ReadSet};
use alluvium_warehouse::TableId;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use super::Driver;
use crate::bind::Context;
use crate::rules::Target;
use crate::table::Table;
use crate::transaction::{CONCURRENT_REQUESTS, Ending, Reads, TableReads};

impl Ending {
    /// Makes all changes one version. `driver` must be outside any transaction.
    pub async fn commit(mut self, driver: &Driver) -> Result<()> {
        let draft = &self.written.draft;
        if draft.new_table().is_none() && draft.actions().is_empty() {
            self.written.into_commit().1.delete().await;
            return Ok(());
        }
        let own_reads = match self.reads.0.remove(&self.written.folder) {
            Some(reads) => reads.read_sets(&driver.state).await?,
            None => Vec::new(),
        };
        let isolation = self.written.table.descriptor().config().isolation_level;
        if isolation == IsolationLevel::Serializable {
            check_unchanged(&self.reads, driver).await?;
        }
        let (mut commit, leftovers) = self.written.into_commit();
        own_reads.into_iter().for_each(|read| commit.read(read));
        let published = match check_present(commit.written.clone()).await {
            Ok(()) => driver.publish(commit).await.map(drop),
            Err(error) => Err(error.into()),
        };
        leftovers.delete().await;
        published
    }
}

impl TableReads {
    /// One for each different scan.
    async fn read_sets(&self, state: &SessionState) -> Result<Vec<ReadSet>> {
        let filters = match &self.filters {
            None => return Ok(vec![ReadSet::default()]),
            Some(filters) if filters.is_empty() => return Ok(Vec::new()),
            Some(filters) => filters,
        };
        let (context, url) = (
            Context::without_params(state)?,
            self.snapshot.location().url(),
        );
        let table = Table {
            id: TableId::Path(url.clone()),
            managed: false,
            log: context.session.warehouse.log(url)?,
            snapshot: Arc::clone(&self.snapshot),
        };
        // Whatever cannot be narrowed down counts as a read of all rows.
        let Ok(target) = Target::new(&context, table, TableReference::bare("read")) else {
            return Ok(vec![ReadSet::default()]);
        };
        let mut sets = Vec::new();
        for filter in filters {
            let candidates = target.candidates(Some(filter), state).await;
            sets.push(candidates.map_or_else(|_| ReadSet::default(), |read| read.read_set(state)));
        }
        Ok(sets)
    }
}

/// Fails if another writer has changed what was read of the tables that are not written.
async fn check_unchanged(reads: &Reads, driver: &Driver) -> Result<()> {
    for table in reads.0.values() {
        let sets = table.read_sets(&driver.state).await?;
        if sets.is_empty() {
            continue;
        }
        let log = (driver.session.warehouse).log(table.snapshot.location().url())?;
        let mut reader = alluvium_log::Transaction::new(log, Some(table.snapshot.clone()));
        sets.into_iter().for_each(|read| reader.record_read(read));
        reader.check_reads().await?;
    }
    Ok(())
}

/// A transaction can stay open for longer than `VACUUM` spares new files. Its commit would then
/// leave a table that cannot be read.
async fn check_present(files: Vec<FileLocation>) -> Result<(), Error> {
    let check = |file: FileLocation| async move {
        match file.store.head(&file.path).await {
            Ok(_) => Ok(()),
            Err(object_store::Error::NotFound { .. }) => Err(err!(
                DELTA_CONCURRENT_VACUUM,
                "{} was deleted while the transaction that wrote it was open, as VACUUM does after \
                 its retention; run the transaction again",
                file.url
            )),
            Err(error) => Err(error.into()),
        }
    };
    let checks = stream::iter(files).map(check);
    checks
        .buffer_unordered(CONCURRENT_REQUESTS)
        .try_collect()
        .await
}
