//! Auto compaction: after a write, merges the small files in the partitions that it added to.

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_engine::command::{CommitHook, Driver, FollowUp};
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_error::Classified;
use alluvium_exec::write::WriteSpec;
use alluvium_log::{Action, Add, DeltaLog, TableDescriptor};
use alluvium_warehouse::settings::{
    AUTO_COMPACT, AUTO_COMPACT_FILES, AUTO_COMPACT_MAX, AUTO_COMPACT_MIN, Settings,
};
use datafusion::error::Result;
use futures::TryStreamExt;

use super::bins;
use super::rewrite::Rewrite;

const DEFAULT_TARGET_BYTES: u64 = 128 << 20;

/// The commit hook that runs auto compaction, if the table or the session enables it.
pub struct AutoCompaction;

impl CommitHook for AutoCompaction {
    fn after<'a>(&self, commit: &Commit, driver: &'a Driver) -> Option<FollowUp<'a>> {
        let table = commit
            .table()
            .filter(|_| commit.operation().writes_rows())?;
        let compaction = Compaction::after(table, commit.actions(), &driver.settings)?;
        Some(FollowUp {
            work: Box::pin(compaction.run(Arc::clone(commit.log()), driver)),
            failure: "The write succeeded, but its auto compaction failed",
        })
    }
}

struct Compaction {
    partitions: HashSet<Vec<Option<String>>>,
}

impl Compaction {
    /// The compaction to run after committing `actions`. `None` if auto compaction is off, or the
    /// commit adds no file.
    fn after(table: &TableDescriptor, actions: &[Action], settings: &Settings) -> Option<Self> {
        if !settings
            .flag(AUTO_COMPACT)
            .unwrap_or(table.config().auto_compact)
        {
            return None;
        }
        let touched = actions.iter().filter_map(|action| match action {
            Action::Add(file) => Some(table.partition_texts(file)),
            _ => None,
        });
        let partitions: HashSet<_> = touched.collect();
        (!partitions.is_empty()).then_some(Self { partitions })
    }

    async fn run(self, log: Arc<DeltaLog>, driver: &Driver) -> Result<()> {
        let (snapshot, settings) = (log.latest().await?, &driver.settings);
        let table = snapshot.table();
        let target = settings
            .size(AUTO_COMPACT_MAX)
            .or(table.config().target_file_size)
            .unwrap_or(DEFAULT_TARGET_BYTES);
        let smallest = settings.size(AUTO_COMPACT_MIN).unwrap_or(target / 2);
        // Skip clustered files: merging them would undo their clustering.
        let is_wanted = |file: &Add| {
            file.clustering_provider.is_none()
                && self.partitions.contains(&table.partition_texts(file))
        };
        let (mut batches, mut small) = (snapshot.files(), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let files = batch
                .retain(|row| batch.sizes().value(row).unsigned_abs() < smallest)
                .live_adds()?;
            small.extend(files.into_iter().filter(is_wanted));
        }
        let crowded = bins::by_partition(table, small)
            .into_iter()
            .filter(|files| Some(files.len() as i64) >= settings.count(AUTO_COMPACT_FILES));
        let parameters = [
            ("predicate", "[]"),
            ("zOrderBy", "[]"),
            ("clusterBy", "[]"),
            ("auto", "true"),
        ];
        let rewrite = Rewrite {
            log: &log,
            snapshot: &snapshot,
            operation: Operation::Optimize,
            parameters: parameters
                .map(|(name, value)| (name, value.to_owned()))
                .to_vec(),
            write: WriteSpec::new(log.location().url().clone(), Arc::clone(table))
                .with_target_file_size(target),
            copies: true,
            horizon: None,
        };
        let bins = crowded.flat_map(|files| bins::small_files(files, target));
        match rewrite.run(bins.collect(), driver).await {
            // A conflict is harmless: another writer compacted or changed these files, and the next
            // write will try again.
            Err(error) if error.winning_version().is_some() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
