//! What keeps a log quick to read and bounded in size. It follows a commit, and never fails it.

pub(crate) mod checksum;
mod cleanup;
mod compaction;
pub(crate) mod tally;

use alluvium_error::Error;

use crate::{DeltaLog, TableConfig, TableLocation, errors};

/// Between checkpoints that are further apart, so many commits are compacted into one file.
const COMPACTION_INTERVAL: i64 = 10;

impl DeltaLog {
    /// Does what is due after the commit `version`.
    pub(crate) async fn keep_up(&self, version: i64, config: &TableConfig) {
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
                    if let Err(error) = self.clean_up_if_due(&snapshot).await {
                        warn("deleting the expired files of the log", error);
                    }
                }
            }
        } else if since_checkpoint > 0 && since_checkpoint % COMPACTION_INTERVAL == 0 {
            let versions = version - COMPACTION_INTERVAL + 1..=version;
            match compaction::write(self.location(), versions).await {
                Ok(()) => {}
                // Another writer's checkpoint has taken the place of some of them.
                Err(error) if errors::is_absent(&error) => {}
                Err(error) => warn("compacting the last commits", error),
            }
        }
    }
}

pub(crate) fn warn_of_upkeep(table: &TableLocation, version: i64, task: &str, error: &Error) {
    tracing::warn!("Version {version} of {table} is committed, but {task} failed: {error}");
}
