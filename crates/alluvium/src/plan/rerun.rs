//! Running a statement again, on the newest versions, after it lost to another writer.

use std::sync::Arc;
use std::time::Duration;

use alluvium_error::Classified;
use alluvium_exec::scan::{ChangeFeedScan, DeltaScan};
use alluvium_spark::Shared;
use arrow::array::ArrayRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::error::Result;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::LogicalPlan;

use super::{Command, Driver, Work};
use crate::host::LiveTable;
use crate::settings::MAX_RETRIES;
use crate::table::Table;

/// The longest pause doubles from the one to the other.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_secs(2);

/// Runs `first`, and after each conflict the command that `bind_again` gives.
pub(crate) async fn run_until_committed<'a>(
    first: &dyn Command,
    bind_again: impl Fn() -> Work<'a, Box<dyn Command>>,
    driver: &Driver,
) -> Result<Vec<ArrayRef>> {
    let (mut outcome, mut pause) = (first.run(driver).await, FIRST_PAUSE);
    for _ in 0..driver.settings.count(MAX_RETRIES).unwrap_or(0) {
        let Some(version) = outcome.as_ref().err().and_then(Classified::winning_version) else {
            break;
        };
        tracing::debug!(version, "running the statement again after a conflict");
        tokio::time::sleep(driver.session.warehouse.clock.jitter(pause)).await;
        pause = LAST_PAUSE.min(2 * pause);
        let command = bind_again().await?;
        if let Some(old) = first.target()
            && was_replaced(old, command.target()).await?
        {
            return Err(alluvium_log::errors::table_replaced(old.log.location()).into());
        }
        outcome = command.run(driver).await;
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
    // `REPLACE TABLE` keeps the id.
    let since = new
        .log
        .commit_infos(old.snapshot.version() + 1..=new.snapshot.version())
        .await?;
    let mut operations = since
        .iter()
        .filter_map(|commit| commit.operation.as_deref());
    Ok(operations.any(|name| name.contains("REPLACE TABLE") || name == "CLONE"))
}

/// Whether a host's plan is known to give its rows a second time. A stream may not.
pub(crate) fn can_be_read_again(plan: &LogicalPlan) -> Result<bool> {
    let end = plan.apply_with_subqueries(|node| {
        let is_repeatable = match node {
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| {
                table.is::<DeltaScan>()
                    || table.is::<ChangeFeedScan>()
                    || table.is::<LiveTable>()
                    || table.is::<MemTable>()
                    || table.is::<ListingTable>()
                    || table.is::<EmptyTable>()
                    || table.is::<GenerateSeriesTable>()
            }),
            LogicalPlan::Extension(_) => Shared::is_at(node),
            _ => true,
        };
        Ok(if is_repeatable {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    })?;
    Ok(end != TreeNodeRecursion::Stop)
}
