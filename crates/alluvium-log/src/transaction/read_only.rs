//! Conflict detection for a table that a transaction has read and does not write.

use std::sync::Arc;

use alluvium_error::Result;

use super::Transaction;
use super::conflict::Footprint;
use crate::IsolationLevel;

impl Transaction {
    /// Fails if a commit since the snapshot has added or deleted a row that was read, or has changed
    /// the table's definition. Commits nothing.
    pub async fn check_reads(mut self) -> Result<()> {
        let (table, read) = (self.table()?, self.read.clone());
        let mut footprint = Footprint::new(&self, &table);
        footprint.isolation = IsolationLevel::Serializable;
        let latest = Arc::clone(&self.log).try_latest().await?;
        self.check_winners(&mut footprint, read.as_deref(), latest.as_deref())
            .await
    }
}
