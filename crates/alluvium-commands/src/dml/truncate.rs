//! `TRUNCATE TABLE`: removes every file from the log, and reads none.

use std::fmt;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::rules::{Target, partition_condition, partition_values};
use alluvium_engine::table::Table;
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_sql::{PartitionValue, TableName};
use datafusion::error::Result;

use super::delete::Delete;

pub async fn bind(context: &Context<'_>, table: &TableName) -> Result<Truncate> {
    context.open_target(table).await.map(Truncate)
}

pub struct Truncate(Table);

impl fmt::Display for Truncate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TRUNCATE TABLE {}", self.0.id)
    }
}

impl Command for Truncate {
    fn target(&self) -> Option<&Table> {
        Some(&self.0)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            self.0.check_removable()?;
            let mut commit = Commit::to(&self.0, Operation::Truncate);
            if !driver.claim_version(&mut commit)? {
                return Ok(Outcome::default());
            }
            commit.remove_all().await?;
            commit.metrics([
                (Metric::NumRemovedFiles, commit.files().removed),
                (Metric::ExecutionTimeMs, commit.elapsed_ms()),
            ]);
            Ok(Outcome::staged(commit, Vec::new()))
        })
    }
}

/// Some partitions are emptied as `DELETE` would, which reads none of their files.
pub async fn bind_partitions(
    context: &Context<'_>,
    table: &TableName,
    partitions: &[PartitionValue],
) -> Result<Delete> {
    let target = Target::open(
        context,
        &alluvium_sql::Target {
            name: table.clone(),
            alias: None,
        },
    )
    .await?;
    let values = partition_values(context, target.descriptor(), &table.to_string(), partitions)?;
    Ok(Delete {
        condition: partition_condition(target.descriptor(), &values),
        target,
    })
}
