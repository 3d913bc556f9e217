//! `OPTIMIZE`, `VACUUM`, `RESTORE`, `CLONE` and `CONVERT TO DELTA`.

use std::time::{Duration, SystemTime};

use alluvium_sql::{TableName, parse_data_type};
use arrow::array::AsArray;
use datafusion::error::Result;
use itertools::Itertools;

use super::call::{Call, Outcome, Spelt, column_list, conditions, operation, owned};
use super::{DeltaTable, Pin, instant};
use crate::warehouse::PATH_SCHEMA;

impl DeltaTable {
    /// Compacts small files, or clusters the table if it has clustering keys.
    pub fn optimize(&self) -> Optimize {
        Optimize {
            call: Call::new(self),
            is_full: false,
            partitions: Vec::new(),
            zorder_by: Vec::new(),
        }
    }

    /// Deletes the files that no version within the retention needs.
    pub fn vacuum(&self) -> Vacuum {
        Vacuum {
            call: Call::new(self),
            is_lite: false,
            retention: None,
            is_dry_run: false,
        }
    }

    /// Brings back the rows, columns and properties of `version`, in a new commit.
    pub fn restore_to_version(&self, version: i64) -> Restore {
        Restore {
            call: Call::new(self),
            pin: Pin::Version(version),
        }
    }

    /// Like [`restore_to_version`](Self::restore_to_version), for the version of
    /// [`at_time`](Self::at_time).
    pub fn restore_to_time(&self, time: impl Into<SystemTime>) -> Restore {
        Restore {
            call: Call::new(self),
            pin: Pin::Time(instant(time.into())),
        }
    }

    /// Copies the version that this handle reads to `target`, a handle of the same session.
    pub fn clone_to(&self, target: &Self) -> CloneTo {
        CloneTo {
            call: Call::new(self),
            target: target.clone(),
            is_shallow: false,
            replaces: false,
        }
    }

    /// Makes a Delta table of the Parquet files in this folder or table, in place.
    pub fn convert(&self) -> Convert {
        Convert {
            call: Call::new(self),
            partitioned_by: Vec::new(),
            has_statistics: true,
        }
    }
}

/// See [`DeltaTable::optimize`].
#[must_use = "it runs when it is awaited"]
pub struct Optimize {
    call: Call,
    is_full: bool,
    partitions: Vec<String>,
    zorder_by: Vec<String>,
}

/// What an `OPTIMIZE` did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct OptimizeMetrics {
    /// Of its last commit; `None` if there was nothing to do.
    pub version: Option<i64>,
    /// The number of new files.
    pub added_files: u64,
    /// The number of files that they replace.
    pub removed_files: u64,
}

impl Optimize {
    /// Only the partitions for which `condition` holds, and those of earlier calls.
    pub fn partitions(mut self, condition: impl Into<String>) -> Self {
        self.partitions.push(condition.into());
        self
    }

    /// `ZORDER BY`
    pub fn zorder_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.zorder_by = owned(columns);
        self
    }

    /// `FULL`: rewrites every file of a clustered table.
    pub fn full(mut self) -> Self {
        self.is_full = true;
        self
    }

    async fn spell(self) -> Result<Spelt> {
        let mut sql = format!("OPTIMIZE {}", self.call.table.target()?);
        sql += if self.is_full { " FULL" } else { "" };
        sql += &conditions("WHERE", &self.partitions)?;
        if !self.zorder_by.is_empty() {
            sql += &format!(" ZORDER BY ({})", column_list(&self.zorder_by)?);
        }
        self.call.with_sql(&sql)
    }
}

operation!(Optimize -> OptimizeMetrics, |outcome: Outcome| OptimizeMetrics {
    version: outcome.commits.last().map(|commit| commit.version),
    added_files: outcome.metric("numAddedFiles"),
    removed_files: outcome.metric("numRemovedFiles"),
});

/// See [`DeltaTable::vacuum`].
#[must_use = "it runs when it is awaited"]
pub struct Vacuum {
    call: Call,
    is_lite: bool,
    retention: Option<Duration>,
    is_dry_run: bool,
}

/// What a `VACUUM` did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct VacuumMetrics {
    /// The number of files that are gone.
    pub deleted_files: u64,
    /// After a dry run, the URLs of the files that would go.
    pub deletable_files: Vec<String>,
}

impl Vacuum {
    /// Keeps what the versions of this long ago need, in place of the table's own retention.
    pub fn retain(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// `LITE`: finds the files in the log, and lists no folder.
    pub fn lite(mut self) -> Self {
        self.is_lite = true;
        self
    }

    /// Deletes nothing.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    async fn spell(self) -> Result<Spelt> {
        let mut sql = format!("VACUUM {}", self.call.table.target()?);
        sql += if self.is_lite { " LITE" } else { "" };
        if let Some(retention) = self.retention {
            sql += &format!(" RETAIN {} HOURS", retention.as_secs_f64() / 3600.0);
        }
        sql += if self.is_dry_run { " DRY RUN" } else { "" };
        self.call.with_sql(&sql)
    }
}

operation!(Vacuum -> VacuumMetrics, |outcome: Outcome| {
    // A real run always commits, and its one row names the table.
    let listed = outcome.rows.iter().filter(|_| outcome.commits.is_empty());
    let paths = listed.filter_map(|rows| rows.column(0).as_string_opt::<i32>());
    VacuumMetrics {
        deleted_files: outcome.metric("numDeletedFiles"),
        deletable_files: owned(paths.flatten().flatten()),
    }
});

/// See [`DeltaTable::restore_to_version`].
#[must_use = "it runs when it is awaited"]
pub struct Restore {
    call: Call,
    pin: Pin,
}

/// What a `RESTORE` did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RestoreMetrics {
    /// The new version.
    pub version: Option<i64>,
    /// The number of files that are back.
    pub restored_files: u64,
    /// The number of files that the table no longer has.
    pub removed_files: u64,
}

impl Restore {
    async fn spell(self) -> Result<Spelt> {
        let sql = format!(
            "RESTORE TABLE {} TO {}",
            self.call.table.target()?,
            self.pin
        );
        self.call.with_sql(&sql)
    }
}

operation!(Restore -> RestoreMetrics, |outcome: Outcome| RestoreMetrics {
    version: outcome.version(),
    restored_files: outcome.count("num_restored_files"),
    removed_files: outcome.count("num_removed_files"),
});

/// See [`DeltaTable::clone_to`].
#[must_use = "it runs when it is awaited"]
pub struct CloneTo {
    call: Call,
    target: DeltaTable,
    is_shallow: bool,
    replaces: bool,
}

/// What a `CLONE` did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct CloneMetrics {
    /// The clone's new version.
    pub version: Option<i64>,
    /// The number of the source's data files.
    pub source_files: u64,
    /// How many of them were copied.
    pub copied_files: u64,
}

impl CloneTo {
    /// Refers to the source's files, and copies none.
    pub fn shallow(mut self) -> Self {
        self.is_shallow = true;
        self
    }

    /// Replaces a table that exists, in place of failing.
    pub fn or_replace(mut self) -> Self {
        self.replaces = true;
        self
    }

    async fn spell(self) -> Result<Spelt> {
        let sql = format!(
            "CREATE {}TABLE {} {} CLONE {} {}",
            if self.replaces { "OR REPLACE " } else { "" },
            self.target.target_of(&self.call.table)?,
            if self.is_shallow { "SHALLOW" } else { "DEEP" },
            self.call.table.name.to_sql(),
            self.call.table.pin.iter().format(""),
        );
        self.call.with_sql(&sql)
    }
}

operation!(CloneTo -> CloneMetrics, |outcome: Outcome| CloneMetrics {
    version: outcome.version(),
    source_files: outcome.count("source_num_of_files"),
    copied_files: outcome.count("num_copied_files"),
});

/// See [`DeltaTable::convert`].
#[must_use = "it runs when it is awaited"]
pub struct Convert {
    call: Call,
    partitioned_by: Vec<(String, String)>,
    has_statistics: bool,
}

/// What a `CONVERT TO DELTA` did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ConvertMetrics {
    /// `None` if it was a Delta table already.
    pub version: Option<i64>,
    /// The number of files in the new table.
    pub converted_files: u64,
}

impl Convert {
    /// Adds a partition column with its type in SQL, such as `DATE`; the outermost comes first.
    pub fn partition_column(
        mut self,
        name: impl Into<String>,
        sql_type: impl Into<String>,
    ) -> Self {
        self.partitioned_by.push((name.into(), sql_type.into()));
        self
    }

    /// `NO STATISTICS`
    pub fn without_statistics(mut self) -> Self {
        self.has_statistics = false;
        self
    }

    async fn spell(self) -> Result<Spelt> {
        let name = match self.call.table.unpinned()?.name.0.as_slice() {
            [schema, path] if schema.eq_ignore_ascii_case(PATH_SCHEMA) => {
                vec!["parquet".to_owned(), path.clone()]
            }
            name => name.to_vec(),
        };
        let mut sql = format!("CONVERT TO DELTA {}", TableName(name).to_sql());
        sql += if self.has_statistics {
            ""
        } else {
            " NO STATISTICS"
        };
        let column = |(name, sql_type): &(String, String)| -> Result<String> {
            parse_data_type(sql_type)?;
            Ok(format!("{} {sql_type}\n", column_list([name])?))
        };
        let columns: Vec<_> = self.partitioned_by.iter().map(column).try_collect()?;
        if !columns.is_empty() {
            sql += &format!(" PARTITIONED BY ({})", columns.join(", "));
        }
        self.call.with_sql(&sql)
    }
}

operation!(Convert -> ConvertMetrics, |outcome: Outcome| ConvertMetrics {
    version: outcome.version(),
    converted_files: outcome.metric("numConvertedFiles"),
});
