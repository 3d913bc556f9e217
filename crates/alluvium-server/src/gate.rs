//! The limits that every statement passes through.

use std::sync::Arc;
use std::time::Duration;

use alluvium_error::err;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Limits;
use crate::status::{Result, status};

/// How long a statement waits for a free place. Clients that hold places may be waiting for it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Gate {
    pub limits: Limits,
    places: Arc<Semaphore>,
    shutdown: CancellationToken,
}

impl Gate {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            places: Arc::new(Semaphore::new(limits.running_statements)),
            shutdown: CancellationToken::new(),
        }
    }

    pub fn check_size(&self, sql: &str) -> Result<()> {
        let (size, limit) = (sql.len(), self.limits.statement_bytes);
        if size <= limit {
            return Ok(());
        }
        Err(status(err!(
            STATEMENT_TOO_LARGE,
            "The statement has {size} bytes, and the server takes {limit}"
        )))
    }

    /// Waits for a place, and drops `work` when its time is up or the server stops.
    pub async fn pass<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let in_place = async {
            let Ok(Ok(_place)) = timeout(PATIENCE, self.places.acquire()).await else {
                return Err(status(err!(
                    TOO_MANY_STATEMENTS,
                    "The server runs {} statements at once, and none ended in {PATIENCE:?}",
                    self.limits.running_statements
                )));
            };
            work.await
        };
        let limit = self.limits.statement_time;
        tokio::select! {
            biased;
            () = self.shutdown.cancelled() => {
                Err(status(err!(CANCELLED, "The server is shutting down")))
            }
            outcome = in_place => outcome,
            () = sleep(limit.unwrap_or_default()), if limit.is_some() => {
                Err(status(err!(STATEMENT_TIMEOUT, "The statement was cancelled at the server's limit of {:?}",
                    limit.unwrap_or_default())))
            }
        }
    }

    /// Ends when no statement runs.
    pub async fn drain(&self) {
        let all = u32::try_from(self.limits.running_statements).unwrap_or(u32::MAX);
        drop(self.places.acquire_many(all).await);
    }

    pub fn cancel_all(&self) {
        self.shutdown.cancel();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn a_statement_waits_for_a_free_place() {
        let gate = Gate::new(Limits {
            statement_bytes: 1,
            statement_time: None,
            running_statements: 1,
            read_only: false,
        });
        let mut first = Box::pin(gate.pass(pending::<Result<()>>()));
        let mut second = Box::pin(gate.pass(ready(Ok(2))));
        assert!((&mut first).now_or_never().is_none());
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert_eq!(second.await.unwrap(), 2);
    }
}
