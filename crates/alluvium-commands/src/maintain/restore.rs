//! `RESTORE`: one new commit that returns the table to the files and the definition of an earlier
//! version. History is kept. The statement fails if a needed file is gone, or a running VACUUM may
//! delete it.

use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::{Context, time_travel};
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::results::{counts, schema_of};
use alluvium_engine::table::Table;
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_log::{CommitInfo, Feature, Snapshot};
use alluvium_sql::TimeTravel;
use arrow::datatypes::{DataType, Schema};
use chrono::{DateTime, SecondsFormat};
use datafusion::error::Result;

use super::{
    Borrower, Difference, check_files_exist, check_no_vacuum, clustering_change, while_holding,
    without_row_ids,
};

const RESULT: [&str; 6] = [
    "table_size_after_restore",
    "num_of_files_after_restore",
    "num_removed_files",
    "num_restored_files",
    "removed_files_size",
    "restored_files_size",
];
const METRICS: [Metric; 6] = [
    Metric::TableSizeAfterRestore,
    Metric::NumOfFilesAfterRestore,
    Metric::NumRemovedFiles,
    Metric::NumRestoredFiles,
    Metric::RemovedFilesSize,
    Metric::RestoredFilesSize,
];

pub(super) async fn bind(
    context: &Context<'_>,
    table: Table,
    travel: &TimeTravel,
) -> Result<Restore> {
    let wanted = time_travel::snapshot(context, &table.log, Some(travel)).await?;
    let timestamp = match travel {
        TimeTravel::Timestamp(expr) => {
            let instant =
                DateTime::from_timestamp_millis(time_travel::epoch_millis(context, expr)?);
            instant.map(|instant| instant.to_rfc3339_opts(SecondsFormat::Millis, true))
        }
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

impl Restore {
    /// Whether the restored files can keep their row ids. They cannot if row tracking was dropped
    /// since: that discards the high-water mark, so the same ids may have been assigned again.
    async fn keeps_row_ids(&self) -> Result<bool> {
        let (now, feature) = (&self.table.snapshot, Feature::ROW_TRACKING);
        if !self.wanted.table().protocol().supports(feature) {
            return Ok(true);
        } else if !now.table().protocol().supports(feature) {
            return Ok(false);
        }
        let drops_feature = |commit: &CommitInfo| {
            let name = commit.operation_parameters.get("featureName");
            Operation::of(commit) == Some(Operation::DropFeature)
                && name.and_then(|name| Feature::named(name)) == Some(feature)
        };
        let since = self.wanted.version() + 1..=now.version();
        let commits = self.table.log.commit_infos(since).await?;
        Ok(!commits.iter().any(drops_feature))
    }

    async fn commit(&self, driver: &Driver) -> Result<Outcome> {
        let (table, wanted) = (&self.table, &self.wanted);
        let mut commit = Commit::to(table, Operation::Restore);
        commit.parameter("version", wanted.version());
        if let Some(timestamp) = &self.timestamp {
            commit.parameter("timestamp", timestamp);
        }
        // The check below sees a VACUUM that has already started. One that starts later commits
        // `VACUUM START`, which conflicts with this exclusive commit.
        commit.exclude_others();
        check_no_vacuum(&table.log, Some((&table.log, wanted.version())), driver).await?;
        check_files_exist(wanted).await?;
        let keeps_row_ids = self.keeps_row_ids().await?;
        let definition = table.descriptor().restored(wanted.table(), keeps_row_ids);
        commit.set_table(definition?);
        commit.extend(clustering_change(Some(&table.snapshot), wanted));
        let mut difference = Difference::of(Some(&table.snapshot)).await?;
        let take = |file| match keeps_row_ids {
            true => Ok(file),
            false => Ok(without_row_ids(file)),
        };
        let (all, added) = difference.add_wanted(&mut commit, wanted, take).await?;
        let now = table.log.clock().now_millis();
        let removed = difference.remove_rest(&mut commit, now).await?;
        let values = [
            all.bytes,
            all.files,
            removed.files,
            added.files,
            removed.bytes,
            added.bytes,
        ];
        commit.metrics(METRICS.into_iter().zip(values));
        driver.publish(commit).await?;
        Ok(counts(&values).into())
    }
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

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        let borrower = Borrower {
            folder: self.table.log.location().url(),
            table_id: &self.wanted.table().metadata().id,
            version: self.table.snapshot.version() + 1,
        };
        Box::pin(while_holding(
            &self.wanted,
            borrower,
            driver,
            self.commit(driver),
        ))
    }
}
