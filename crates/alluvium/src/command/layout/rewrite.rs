//! Replacing bins of files by new files, and committing that in batches.

use std::sync::Arc;

use alluvium_exec::layout::{RewriteExec, RewriteSpec};
use alluvium_exec::write::WriteSpec;
use alluvium_log::{Action, Add, DeltaLog, Snapshot, TableDescriptor};
use datafusion::error::Result;

use super::bins::{self, Bin};
use super::metrics::Totals;
use crate::command::commit::Commit;
use crate::plan::Driver;
use crate::settings::{OPTIMIZE_BATCH, OPTIMIZE_MAX, Settings};
use crate::table::Table;

const DEFAULT_TARGET_BYTES: u64 = 1 << 30;
const DEFAULT_BATCH_BYTES: u64 = 1 << 30;

pub(super) fn target_size(table: &TableDescriptor, settings: &Settings) -> u64 {
    settings
        .size(OPTIMIZE_MAX)
        .or(table.config().target_file_size)
        .unwrap_or(DEFAULT_TARGET_BYTES)
}

pub(super) struct Rewrite<'a> {
    pub log: &'a Arc<DeltaLog>,
    pub snapshot: &'a Arc<Snapshot>,
    pub operation: &'static str,
    pub parameters: Vec<(&'static str, String)>,
    pub write: WriteSpec,
    /// Whether encoded row groups may be copied.
    pub copies: bool,
}

impl Rewrite<'_> {
    pub async fn run(&self, bins: Vec<Bin>, driver: &Driver) -> Result<Totals> {
        let batch_bytes = driver
            .settings
            .size(OPTIMIZE_BATCH)
            .unwrap_or(DEFAULT_BATCH_BYTES);
        let (mut totals, mut bins) = (Totals::default(), bins.into_iter().peekable());
        while bins.peek().is_some() {
            // A batch has work for each core, however large its bins.
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let fewest = if driver.settings.size(OPTIMIZE_BATCH).is_some() {
                1
            } else {
                driver.state.config().target_partitions()
            };
            while let Some(bin) = bins.next_if(|_| bytes < batch_bytes || batch.len() < fewest) {
                bytes += bins::bytes(&bin);
                batch.push(Arc::from(bin));
            }
            totals.add(self.commit(batch, driver).await?);
        }
        Ok(totals)
    }

    async fn commit(&self, bins: Vec<Arc<[Add]>>, driver: &Driver) -> Result<Totals> {
        let table = self.snapshot.table();
        let node = Arc::new(RewriteExec::new(RewriteSpec {
            write: self.write.clone(),
            source: Arc::clone(table),
            bins: bins.clone(),
            copies: self.copies,
        }));
        let (origins, mut commit) = (
            Arc::clone(node.origins()),
            Commit::new(self.operation, self.log, Some(self.snapshot)),
        );
        self.parameters
            .iter()
            .for_each(|(name, value)| commit.parameter(name, value));
        // Rows that are deleted meanwhile can only be taken out of the new files by a vector.
        if table.config().deletion_vectors {
            commit.set_relocator(Box::new(move |rows| origins.find(rows).ok()));
        }
        let actions = driver.execute(node).await?.actions;
        let totals = Totals::of(table, &bins, &actions);
        commit.metrics(totals.for_history());
        commit.add_written(actions);
        commit.finish(driver).await?;
        Ok(totals)
    }
}

/// Writes the live rows of `files` as the table `new` stores them, and commits nothing.
pub(in crate::command) async fn rewrite_files(
    table: &Table,
    new: &Arc<TableDescriptor>,
    files: Vec<Add>,
    driver: &Driver,
) -> Result<Vec<Action>> {
    let target = target_size(new, &driver.settings);
    let bins = bins::by_partition(table.descriptor(), files)
        .into_iter()
        .flat_map(|files| bins::pack(files, target));
    let spec = RewriteSpec {
        write: WriteSpec::new(table.log.location().url().clone(), Arc::clone(new))
            .with_target_file_size(target),
        source: Arc::clone(table.descriptor()),
        bins: bins.map(Arc::from).collect(),
        copies: false,
    };
    Ok(driver
        .execute(Arc::new(RewriteExec::new(spec)))
        .await?
        .actions)
}
