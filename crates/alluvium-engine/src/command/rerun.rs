//! Retrying a statement on the latest snapshots after its commit conflicts with another writer's.

use std::sync::Arc;
use std::time::Duration;

use alluvium_error::Classified;
use alluvium_warehouse::settings::MAX_RETRIES;
use arrow::array::ArrayRef;
use datafusion::error::{DataFusionError, Result};

use super::{Command, Driver};
use crate::Work;
use crate::table::Table;
use crate::transaction::{Operation, Transaction};

/// The upper bound of the random pause before a retry starts here, and doubles up to `LAST_PAUSE`.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_secs(2);

/// The pauses between the runs of something that conflicts, up to `alluvium.transaction.maxRetries`.
pub struct Retries {
    left: i64,
    pause: Duration,
}

impl Retries {
    pub fn new(driver: &Driver) -> Self {
        Self {
            left: driver.settings.count(MAX_RETRIES).unwrap_or(0),
            pause: FIRST_PAUSE,
        }
    }

    /// If `error` is a conflict and a retry is left, pauses and returns true.
    pub async fn allow(&mut self, error: &DataFusionError, driver: &Driver) -> bool {
        let Some(version) = error.winning_version().filter(|_| self.left > 0) else {
            return false;
        };
        tracing::debug!(version, "running the statement again after a conflict");
        tokio::time::sleep(driver.session.warehouse.clock.jitter(self.pause)).await;
        (self.left, self.pause) = (self.left - 1, LAST_PAUSE.min(2 * self.pause));
        true
    }
}

/// Runs `first`. After each conflict, runs the command that `bind_again` binds in a new
/// transaction, up to `alluvium.transaction.maxRetries` times. Fails if the target table was
/// replaced meanwhile.
pub async fn run_until_committed<'a>(
    first: &dyn Command,
    bind_again: impl Fn(Arc<Transaction>) -> Work<'a, Box<dyn Command>>,
    driver: &Driver,
) -> Result<Vec<ArrayRef>> {
    let (mut outcome, mut retries) = (driver.run(first).await, Retries::new(driver));
    while let Err(error) = &outcome
        && driver.transaction.open().is_none()
        && retries.allow(error, driver).await
    {
        let transaction = Arc::<Transaction>::default();
        let command = bind_again(Arc::clone(&transaction)).await?;
        if let Some(old) = first.target()
            && was_replaced(old, command.target()).await?
        {
            return Err(alluvium_log::errors::table_replaced(old.log.location()).into());
        }
        outcome = driver
            .in_transaction(transaction)
            .run(command.as_ref())
            .await;
    }
    outcome
}

async fn was_replaced(old: &Table, new: Option<&Table>) -> Result<bool> {
    let identity = |table: &Table| {
        (
            table.log.location().url().clone(),
            table.descriptor().metadata().id.clone(),
        )
    };
    let Some(new) = new.filter(|new| identity(new) == identity(old)) else {
        return Ok(true);
    };
    if Arc::ptr_eq(old.descriptor(), new.descriptor()) {
        return Ok(false);
    }
    // `REPLACE TABLE` keeps the table id, so only the history shows it.
    let since = new
        .log
        .commit_infos(old.snapshot.version() + 1..=new.snapshot.version())
        .await?;
    Ok(since.iter().any(Operation::has_replaced_table))
}
