//! The transaction of a statement. It fixes one snapshot of each table that the statement reads,
//! and publishes the commits that its command stages.

mod commit;
mod file_counts;
mod metric;
mod operation;

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_log::{DeltaLog, Snapshot};
use alluvium_warehouse::settings::Settings;
use datafusion::error::Result;
use parking_lot::Mutex;
use url::Url;

pub use self::commit::{Commit, Receipt};
pub use self::file_counts::FileCounts;
pub use self::metric::Metric;
pub use self::operation::Operation;

#[derive(Debug, Default)]
pub struct Transaction {
    snapshots: Mutex<HashMap<Url, Arc<Snapshot>>>,
}

impl Transaction {
    /// The table's newest snapshot when it is first asked for, and from then on the same one.
    pub async fn snapshot(&self, log: &DeltaLog) -> Result<Arc<Snapshot>> {
        let url = log.location().url();
        if let Some(snapshot) = self.snapshots.lock().get(url) {
            return Ok(Arc::clone(snapshot));
        }
        let newest = log.latest().await?;
        Ok(Arc::clone(
            self.snapshots.lock().entry(url.clone()).or_insert(newest),
        ))
    }

    /// The snapshots that were asked for, by the location of their table.
    pub fn snapshots(&self) -> HashMap<Url, Arc<Snapshot>> {
        self.snapshots.lock().clone()
    }

    /// Makes `commit` the next version of its table, unless it conflicts with another writer's.
    pub(crate) async fn publish(&self, commit: Commit, settings: &Settings) -> Result<Receipt> {
        let url = commit.log().location().url().clone();
        let receipt = commit.publish(settings).await?;
        // A later read must see what the transaction itself has written.
        self.snapshots.lock().remove(&url);
        Ok(receipt)
    }
}
