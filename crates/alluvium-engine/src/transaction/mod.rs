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
    pub(crate) fn based_on(snapshot: &Arc<Snapshot>) -> Self {
        let url = snapshot.location().url().clone();
        Self {
            snapshots: Mutex::new([(url, Arc::clone(snapshot))].into()),
        }
    }

    /// The table's snapshot in this transaction: the latest on the first call, and the same one
    /// until the transaction commits to that table.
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

    /// The snapshots taken so far, by table URL.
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
