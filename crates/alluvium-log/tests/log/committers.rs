//! A transaction asks its log's committer for each version.

use std::sync::Arc;

use alluvium_error::{Result, bail};
use alluvium_log::{
    Committer, DeltaLog, Proposal, PutIfAbsent, TableLocation, Transaction, Verdict,
};
use async_trait::async_trait;
use parking_lot::Mutex;

use crate::support::{Table, add, assert_fails, commit};

/// Gives its first proposal's version to a rival, and refuses versions past a last one.
#[derive(Debug)]
struct Arbiter {
    rival: Arc<DeltaLog>,
    last_version: i64,
    asked: Mutex<Vec<i64>>,
}

#[async_trait]
impl Committer for Arbiter {
    async fn propose(&self, table: &TableLocation, proposal: Proposal<'_>) -> Result<Verdict> {
        self.asked.lock().push(proposal.version);
        if proposal.version > self.last_version {
            bail!(ALLUVIUM_READ_ONLY, "the table is closed");
        }
        if self.asked.lock().len() == 1 {
            append(&self.rival, "rival").await?;
        }
        PutIfAbsent.propose(table, proposal).await
    }
}

async fn append(log: &Arc<DeltaLog>, path: &str) -> Result<i64> {
    let mut transaction = Transaction::new(Arc::clone(log), Some(log.latest().await?));
    transaction.extend([add(path)]);
    Box::pin(commit(transaction)).await
}

#[tokio::test]
async fn a_lost_version_is_proposed_again_and_a_refusal_commits_nothing() {
    let table = Table::new(&[]).await;
    let arbiter = Arc::new(Arbiter {
        rival: Arc::clone(&table.log),
        last_version: 2,
        asked: Mutex::default(),
    });
    let (location, clock) = (table.location().clone(), Arc::clone(table.log.clock()));
    let log = DeltaLog::with_committer(location, clock, Arc::clone(&arbiter) as _);

    assert_eq!(append(&log, "ours").await.unwrap(), 2);
    assert_fails(append(&log, "late").await, "ALLUVIUM_READ_ONLY", "closed");
    assert_eq!(*arbiter.asked.lock(), [1, 2, 3]);
    assert_eq!(table.paths().await.unwrap(), ["ours", "rival"]);
}
