//! `OPTIMIZE`, `VACUUM`, `RESTORE`, `CLONE` and `CONVERT TO DELTA`.

use std::time::{Duration, SystemTime};

use alluvium_engine::bind::time_travel::instant;
use alluvium_engine::transaction::Metric;
use alluvium_sql::{
    CloneSource, ColumnDefinition, CreateMode, CreateTable, FileFormat, Maintenance, Statement,
    TableName, TableSource, parse_data_type,
};
use alluvium_warehouse::PATH_SCHEMA;
use datafusion::error::Result;
use itertools::Itertools;

use super::arguments::{all_of, column_paths, owned, partition_column};
use super::call::{Built, Call, Done, operation};
use super::{DeltaTable, Pin};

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

fn maintain(call: Call, work: Maintenance) -> Result<Built> {
    let table = call.table.target()?;
    Ok(call.with(Statement::Maintain(table, Box::new(work))))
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

    async fn build(self) -> Result<Built> {
        let optimize = alluvium_sql::Optimize {
            full: self.is_full,
            predicate: all_of(&self.partitions)?,
            zorder_by: column_paths(&self.zorder_by)?,
        };
        maintain(self.call, Maintenance::Optimize(optimize))
    }
}

operation!(Optimize -> OptimizeMetrics, |done: Done| OptimizeMetrics {
    version: done.commits.last().map(|commit| commit.version),
    added_files: done.total(Metric::NumAddedFiles),
    removed_files: done.total(Metric::NumRemovedFiles),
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

    async fn build(self) -> Result<Built> {
        let vacuum = alluvium_sql::Vacuum {
            lite: self.is_lite,
            retain_hours: self.retention.map(|kept| kept.as_secs_f64() / 3600.0),
            dry_run: self.is_dry_run,
        };
        maintain(self.call, Maintenance::Vacuum(vacuum))
    }
}

operation!(Vacuum -> VacuumMetrics, |done: Done| VacuumMetrics {
    deleted_files: done.total(Metric::NumDeletedFiles),
    deletable_files: done.deletable.map(|files| files.0).unwrap_or_default(),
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
    async fn build(self) -> Result<Built> {
        maintain(self.call, Maintenance::Restore(self.pin.travel()))
    }
}

operation!(Restore -> RestoreMetrics, |done: Done| RestoreMetrics {
    version: done.version(),
    restored_files: done.metric(Metric::NumRestoredFiles),
    removed_files: done.metric(Metric::NumRemovedFiles),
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

    async fn build(self) -> Result<Built> {
        let source = CloneSource {
            table: self.call.table.name.clone(),
            travel: self.call.table.pin.map(Pin::travel),
            shallow: self.is_shallow,
        };
        let mode = match self.replaces {
            true => CreateMode::CreateOrReplace,
            false => CreateMode::Create,
        };
        let name = self.target.target_of(&self.call.table)?;
        let create = CreateTable::from_source(mode, name, TableSource::Clone(Box::new(source)));
        Ok(self.call.with(Statement::CreateTable(Box::new(create))))
    }
}

operation!(CloneTo -> CloneMetrics, |done: Done| CloneMetrics {
    version: done.version(),
    source_files: done.metric(Metric::SourceNumOfFiles),
    copied_files: done.metric(Metric::NumCopiedFiles),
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

    async fn build(self) -> Result<Built> {
        let name = match self.call.table.target()?.0.as_slice() {
            [schema, path] if schema.eq_ignore_ascii_case(PATH_SCHEMA) => {
                vec![FileFormat::Parquet.name().to_owned(), path.clone()]
            }
            name => name.to_vec(),
        };
        let column = |(name, sql_type): &(String, String)| -> Result<_> {
            Ok(ColumnDefinition {
                name: partition_column(name)?,
                data_type: parse_data_type(sql_type)?,
                nullable: true,
                comment: None,
                filling: None,
            })
        };
        let columns: Vec<_> = self.partitioned_by.iter().map(column).try_collect()?;
        let convert = Maintenance::Convert {
            statistics: self.has_statistics,
            partitioned_by: Some(columns).filter(|columns| !columns.is_empty()),
        };
        Ok(self
            .call
            .with(Statement::Maintain(TableName(name), Box::new(convert))))
    }
}

operation!(Convert -> ConvertMetrics, |done: Done| ConvertMetrics {
    version: done.version(),
    converted_files: done.metric(Metric::NumConvertedFiles),
});
