//! Rewrites bins of files, and commits them in batches, so that a failed run keeps its progress.
//!
//! The rows stay the same, so the actions have `dataChange = false`
//! (PROTOCOL.md, "Add File and Remove File").

use std::sync::Arc;

use alluvium_engine::command::{Driver, Phase};
use alluvium_engine::plan::Workers;
use alluvium_engine::table::Table;
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_exec::layout::{RewriteExec, RewriteSpec};
use alluvium_exec::session_time_zone;
use alluvium_exec::write::WriteSpec;
use alluvium_log::{Action, Add, DeltaLog, Snapshot, TableDescriptor};
use alluvium_warehouse::settings::{OPTIMIZE_BATCH, OPTIMIZE_MAX, Settings};
use datafusion::error::Result;

use super::bins;
use super::bins::{Bin, HORIZON_TAG};
use super::metrics::Totals;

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
    pub operation: Operation,
    pub parameters: Vec<(&'static str, String)>,
    pub write: WriteSpec,
    /// Whether Parquet row groups may be copied to the new files without being decoded.
    pub copies: bool,
    /// The value for the new files' [`HORIZON_TAG`].
    pub horizon: Option<i64>,
}

impl Rewrite<'_> {
    pub async fn run(&self, bins: Vec<Bin>, driver: &Driver) -> Result<Totals> {
        let stated = driver.settings.size(OPTIMIZE_BATCH);
        let batch_bytes = stated.unwrap_or(DEFAULT_BATCH_BYTES);
        // An unclustered bin is rewritten on one core, so a batch needs a bin per core to use them
        // all. A clustered bin can keep a whole worker busy.
        let workers = Workers::of(&driver.state).map_or(1, |workers| workers.count);
        let fewest = match stated {
            Some(_) => 1,
            None if self.write.is_clustered() => workers,
            None => workers * driver.state.config().target_partitions(),
        };
        let (mut totals, mut bins) = (Totals::default(), bins.into_iter().peekable());
        while bins.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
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
            write: (self.write.clone()).in_time_zone(session_time_zone(&*driver.state)?),
            source: Arc::clone(table),
            bins: bins.clone(),
            copies: self.copies,
        }));
        let origins = Arc::clone(node.origins());
        let mut commit = Commit::new(self.operation, self.log, Some(self.snapshot));
        for (name, value) in &self.parameters {
            commit.parameter(name, value);
        }
        let mut actions = driver.write(Phase::Physical(node)).await?.actions;
        // If a concurrent commit deletes rows from the old files, the commit can avoid a conflict
        // by deleting them from the new files too. That needs deletion vectors, and a complete
        // record of where each row went.
        if table.config().deletion_vectors && origins.is_complete() {
            commit.set_relocator(Box::new(move |rows| origins.find(rows).ok()));
        }
        for action in &mut actions {
            if let (Action::Add(file), Some(horizon)) = (action, self.horizon) {
                let tags = file.tags.get_or_insert_default();
                tags.insert(HORIZON_TAG.to_owned(), Some(horizon.to_string()));
            }
        }
        let totals = Totals::of(table, &bins, &actions);
        commit.metrics(totals.for_history());
        commit.add_written(actions);
        driver.publish(commit).await?;
        Ok(totals)
    }
}

/// Rewrites the live rows of `files` under the table definition `new`, for example without column
/// mapping. Returns the actions, and leaves committing them to the caller.
pub(crate) async fn rewrite_files(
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
            .with_target_file_size(target)
            .in_time_zone(session_time_zone(&*driver.state)?),
        source: Arc::clone(table.descriptor()),
        bins: bins.map(Arc::from).collect(),
        copies: false,
    };
    Ok(driver
        .write(Phase::Physical(Arc::new(RewriteExec::new(spec))))
        .await?
        .actions)
}
