//! What keeps a log quick to read and bounded in size. It follows a commit, and never fails it.

pub(crate) mod checksum;
mod cleanup;
mod compaction;

use crate::{DeltaLog, Result, TableConfig};

/// Between checkpoints that are further apart, so many commits are compacted into one file.
const COMPACTION_INTERVAL: i64 = 10;

impl DeltaLog {
    /// Does what is due after the commit `version`.
    pub(crate) async fn keep_up(&self, version: i64, config: &TableConfig) -> Result<()> {
        let since_checkpoint = version % config.checkpoint_interval;
        if version > 0 && since_checkpoint == 0 {
            let snapshot = self.just_committed(version).await?;
            self.checkpoint(&snapshot).await?;
            self.clean_up_if_due(&snapshot).await?;
        } else if since_checkpoint > 0 && since_checkpoint % COMPACTION_INTERVAL == 0 {
            compaction::write(self.location(), version - COMPACTION_INTERVAL + 1..=version).await?;
        }
        Ok(())
    }
}
