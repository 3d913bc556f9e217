//! The transaction of a statement. It fixes one snapshot of each table that the statement reads,
//! and publishes the commits that its command stages. Inside an [`OpenTransaction`], it takes the
//! snapshots from that, and leaves the commits to it.

mod commit;
mod file_counts;
mod metric;
mod open;
mod operation;
mod reads;
mod scratch;
mod written;

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_log::{DeltaLog, Snapshot};
use alluvium_warehouse::settings::Settings;
use datafusion::error::Result;
use parking_lot::Mutex;
use url::Url;

pub(crate) use self::commit::user_name;
pub use self::commit::{Commit, Receipt, Staged};
pub use self::file_counts::FileCounts;
pub use self::metric::Metric;
pub use self::open::{Ending, OpenTransaction};
pub use self::operation::Operation;
pub(crate) use self::reads::{Reads, TableReads};
pub(crate) use self::scratch::CONCURRENT_REQUESTS;
pub use self::written::Written;

#[derive(Debug, Default)]
pub struct Transaction {
    snapshots: Mutex<HashMap<Url, Arc<Snapshot>>>,
    open: Option<Arc<OpenTransaction>>,
}

impl Transaction {
    pub(crate) fn within(open: Option<Arc<OpenTransaction>>) -> Self {
        let snapshots = Mutex::default();
        Self { snapshots, open }
    }

    /// The transaction over several statements that this is a part of.
    pub fn open(&self) -> Option<&Arc<OpenTransaction>> {
        self.open.as_ref()
    }

    pub(crate) fn based_on(snapshot: &Arc<Snapshot>) -> Self {
        let url = snapshot.location().url().clone();
        Self {
            snapshots: Mutex::new([(url, Arc::clone(snapshot))].into()),
            open: None,
        }
    }

    /// The table's snapshot in this transaction: the latest on the first call, and the same one
    /// until the transaction commits to that table.
    pub async fn snapshot(&self, log: &DeltaLog) -> Result<Arc<Snapshot>> {
        let url = log.location().url();
        if let Some(snapshot) = self.snapshots.lock().get(url) {
            return Ok(Arc::clone(snapshot));
        }
        let newest = match &self.open {
            Some(open) => open.snapshot(log).await?,
            None => log.latest().await?,
        };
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
