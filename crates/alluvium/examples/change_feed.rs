//! Follows a table's changes while another task makes them: `cargo run --example change_feed`.

use std::time::Duration;

use alluvium::datafusion::error::Result;
use alluvium::datafusion::prelude::{SessionContext, col};
use alluvium::stream::{StreamOptions, follow};
use alluvium::{DeltaTable, Options};
use futures::TryStreamExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let ctx = SessionContext::new();
    alluvium::install(&ctx, Options::new().with_warehouse(folder.path()))?;

    let accounts = DeltaTable::for_name(&ctx, "accounts")?;
    let rows = ctx
        .sql("SELECT value AS id, 100 AS balance FROM range(3)")
        .await?;
    accounts
        .write(rows)
        .property("delta.enableChangeDataFeed", "true")
        .await?;
    let writer = tokio::spawn(change(accounts.clone()));

    let options = StreamOptions::new()
        .with_changes(true)
        .with_starting_version(1)
        .with_poll_interval(Duration::from_millis(50));
    let (mut batches, mut seen) = (follow(&accounts, options), 0);
    // A real consumer stores `batch.offset` with its results, and never stops.
    while seen < 3
        && let Some(batch) = batches.try_next().await?
    {
        seen += batch.rows.clone().count().await?;
        let changes = batch.rows.drop_columns(&["_commit_timestamp"])?;
        changes
            .sort_by(vec![col("_commit_version")])?
            .show()
            .await?;
    }
    Ok(writer.await??)
}

async fn change(accounts: DeltaTable) -> Result<()> {
    accounts
        .update("id = 1")
        .set("balance", "balance - 30")
        .await?;
    accounts.delete("id = 2").await?;
    Ok(())
}
