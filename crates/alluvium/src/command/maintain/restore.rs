//! `RESTORE`: one new commit that makes the table what it was at an earlier version.

use std::fmt;
use std::sync::Arc;

use alluvium_exec::external;
use alluvium_log::{Action, FileBatch, Snapshot};
use alluvium_sql::TimeTravel;
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use futures::{StreamExt, stream};

use super::{Difference, check_files_exist, check_no_vacuum, domain_changes};
use crate::bind::{Context, time_travel};
use crate::command::commit::Commit;
use crate::command::results::{counts, schema_of};
use crate::plan::{Command, Driver, Work};
use crate::table::Table;

const RESULT: [&str; 6] = [
    "table_size_after_restore",
    "num_of_files_after_restore",
    "num_removed_files",
    "num_restored_files",
    "removed_files_size",
    "restored_files_size",
];
const METRICS: [&str; 6] = [
    "tableSizeAfterRestore",
    "numOfFilesAfterRestore",
    "numRemovedFiles",
    "numRestoredFiles",
    "removedFilesSize",
    "restoredFilesSize",
];
const FILES_PER_CHECK: usize = 8192;

pub(super) async fn bind(
    context: &Context<'_>,
    table: Table,
    travel: &TimeTravel,
) -> Result<Restore> {
    let wanted = time_travel::snapshot(context, &table.log, Some(travel)).await?;
    let timestamp = match travel {
        TimeTravel::Timestamp(expr) => Some(context.constant(expr)?.to_string()),
        TimeTravel::Version(_) => None,
    };
    Ok(Restore {
        table,
        wanted,
        timestamp,
    })
}

pub(super) struct Restore {
    table: Table,
    wanted: Arc<Snapshot>,
    timestamp: Option<String>,
}

impl fmt::Display for Restore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "RESTORE {} TO VERSION AS OF {}",
            self.table.id,
            self.wanted.version()
        )
    }
}

impl Command for Restore {
    fn target(&self) -> Option<&Table> {
        Some(&self.table)
    }

    fn result_schema(&self) -> Schema {
        schema_of(DataType::Int64, &RESULT)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let (table, wanted) = (&self.table, &self.wanted);
            let mut commit = Commit::to(table, "RESTORE");
            commit.parameter("version", wanted.version());
            self.timestamp
                .iter()
                .for_each(|timestamp| commit.parameter("timestamp", timestamp));
            // So a VACUUM that begins after the next line makes this commit fail.
            commit.exclude_others();
            check_no_vacuum(&table.log, &table.log, wanted.version(), driver).await?;
            let difference = Difference::between(Some(&table.snapshot), wanted, Ok).await?;
            let restored = difference
                .added
                .chunks(FILES_PER_CHECK)
                .map(FileBatch::from_adds);
            check_files_exist(wanted, stream::iter(restored).map(Ok).boxed()).await?;
            let restored_bytes = difference
                .added
                .iter()
                .map(|file| file.size.unsigned_abs())
                .sum();
            let values = [
                difference.total_bytes,
                difference.total_files,
                difference.removed.len() as u64,
                difference.added.len() as u64,
                difference.removed_bytes(),
                restored_bytes,
            ];
            commit.metrics(METRICS.into_iter().zip(values));
            commit.remove(&difference.removed);
            commit.extend(difference.added.into_iter().map(Action::Add));
            commit.extend(domain_changes(Some(&table.snapshot), wanted));
            commit.set_table(
                table
                    .descriptor()
                    .restored(wanted.table())
                    .map_err(external)?,
            );
            commit.finish(driver).await?;
            Ok(counts(&values))
        })
    }
}
