//! Log maintenance after a commit: checkpoints, log compaction and cleanup.
//!
//! The commit is already durable by then, so a failure here is logged as a warning and never fails
//! the commit.

mod checkpoint;
mod cleanup;
mod compaction;

use alluvium_error::{Error, Result, class};

use crate::{DeltaLog, Snapshot, TableConfig, TableLocation, before, errors};

/// If checkpoints are further apart than this, every run of this many commits is compacted.
const COMPACTION_INTERVAL: i64 = 10;

/// What may follow a commit, if it is due.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Upkeep {
    #[default]
    All,
    WithoutCleanup,
    None,
}

impl DeltaLog {
    /// Writes a checkpoint of `snapshot`, of the kind that its table asks for.
    pub async fn checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        snapshot.table().protocol().check_writable()?;
        if snapshot.is_checkpointed() {
            return Ok(());
        }
        let (is_in_log, verified) =
            futures::join!(snapshot.is_in_log(), snapshot.verify_checksum());
        if !is_in_log? {
            return Err(errors::table_replaced(self.location()));
        }
        // Checkpointing a log that has lost an action would make the loss permanent.
        verified?;
        let now = self.clock().now_millis();
        let cutoff = before(now, snapshot.table().config().deleted_file_retention);
        let write = || checkpoint::write(snapshot, now, cutoff);
        let written = match write().await {
            // The old checkpoint's `add` actions may be cached, but its tombstones are read from
            // the store, so damage can first show here.
            Err(error)
                if error.is(class::DELTA_DAMAGED_CHECKPOINT) && snapshot.fall_back().await =>
            {
                write().await
            }
            written => written,
        }?;
        // Switch the cached snapshot to the new checkpoint, so that it does not hold ever more
        // commits in memory.
        self.remember(snapshot.rebased(written));
        Ok(())
    }

    /// Writes one file that readers can take in place of the commits of `versions`.
    pub async fn compact(&self, versions: std::ops::RangeInclusive<i64>) -> Result<()> {
        compaction::write(self.location(), versions).await
    }

    /// Writes the checkpoint or log compaction file that is due after the commit `version`, if any.
    /// A checkpoint is followed by log cleanup.
    pub(crate) async fn keep_up(&self, version: i64, config: &TableConfig, upkeep: Upkeep) {
        if upkeep == Upkeep::None {
            return;
        }
        let warn = |task, error| warn_of_upkeep(self.location(), version, task, &error);
        let since_checkpoint = version % config.checkpoint_interval;
        if version > 0 && since_checkpoint == 0 {
            let checkpoint = async {
                let snapshot = self.just_committed(version).await?;
                self.checkpoint(&snapshot).await.map(|()| snapshot)
            };
            match checkpoint.await {
                Err(error) => warn("writing its checkpoint", error),
                Ok(snapshot) => {
                    if upkeep == Upkeep::All
                        && let Err(error) = self.clean_up_if_due(&snapshot).await
                    {
                        warn("deleting the expired files of the log", error);
                    }
                }
            }
        } else if since_checkpoint > 0 && since_checkpoint % COMPACTION_INTERVAL == 0 {
            let versions = version - COMPACTION_INTERVAL + 1..=version;
            match self.compact(versions).await {
                Ok(()) => {}
                // Another writer has checkpointed and cleaned up some of these commits.
                Err(error) if errors::is_absent(&error) => {}
                Err(error) => warn("compacting the last commits", error),
            }
        }
    }
}

pub(crate) fn warn_of_upkeep(table: &TableLocation, version: i64, task: &str, error: &Error) {
    tracing::warn!("Version {version} of {table} is committed, but {task} failed: {error}");
}
