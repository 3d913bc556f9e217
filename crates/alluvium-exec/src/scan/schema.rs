//! The columns that a scan offers: the table's own, and those that say where a row came from.

use std::sync::Arc;

use alluvium_error::bail;
use alluvium_log::{CHANGE_TYPE, TableDescriptor};
use alluvium_spark::Tz;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::{FILE_ID, METADATA_COLUMN, ROW_INDEX};

/// Where the values of a column come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ScanColumn {
    /// A column of the data files, by its index in the table's schema.
    Data(usize),
    /// A partition column, by its index in the table's schema.
    Partition(usize),
    /// The struct of [`METADATA_FIELDS`].
    Metadata,
    FileId,
    FilePath,
    FileName,
    FileSize,
    FileModificationTime,
    RowIndex,
    RowId,
    RowCommitVersion,
    ChangeType,
    CommitVersion,
    CommitTimestamp,
}

/// The fields of `_metadata`. The last two exist only with row tracking.
pub(super) const METADATA_FIELDS: [(&str, ScanColumn); 7] = [
    ("file_path", ScanColumn::FilePath),
    ("file_name", ScanColumn::FileName),
    ("file_size", ScanColumn::FileSize),
    ("file_modification_time", ScanColumn::FileModificationTime),
    ("row_index", ScanColumn::RowIndex),
    ("row_id", ScanColumn::RowId),
    ("row_commit_version", ScanColumn::RowCommitVersion),
];

impl ScanColumn {
    /// The column at `index` of the table's schema.
    pub fn of_table(table: &TableDescriptor, index: usize) -> Self {
        if table.partition_columns().contains(&index) {
            Self::Partition(index)
        } else {
            Self::Data(index)
        }
    }

    /// Whether all rows of a file share one value, which the log gives.
    pub fn is_constant_per_file(self) -> bool {
        !matches!(
            self,
            Self::Data(_)
                | Self::Metadata
                | Self::RowIndex
                | Self::RowId
                | Self::RowCommitVersion
                | Self::ChangeType
        )
    }

    pub fn data_type(self, table: &TableDescriptor) -> DataType {
        match self {
            Self::Data(index) | Self::Partition(index) => {
                table.arrow_schema().field(index).data_type().clone()
            }
            Self::Metadata => DataType::Struct(metadata_fields(table)),
            Self::FileId => DataType::UInt32,
            Self::FilePath | Self::FileName => DataType::Utf8,
            Self::ChangeType => DataType::Utf8View,
            Self::FileModificationTime | Self::CommitTimestamp => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            Self::FileSize
            | Self::RowIndex
            | Self::RowId
            | Self::RowCommitVersion
            | Self::CommitVersion => DataType::Int64,
        }
    }
}

pub(super) fn metadata_fields(table: &TableDescriptor) -> Fields {
    let tracked = table.config().row_tracking;
    METADATA_FIELDS
        .iter()
        .filter(|(_, column)| {
            tracked || !matches!(column, ScanColumn::RowId | ScanColumn::RowCommitVersion)
        })
        .map(|(name, column)| Field::new(*name, column.data_type(table), true))
        .collect()
}

/// The table's columns, followed by those that the scan adds.
#[derive(Debug, Clone)]
pub(super) struct ScanSchema {
    table: Arc<TableDescriptor>,
    columns: Vec<ScanColumn>,
    arrow: SchemaRef,
    time_zone: Tz,
}

impl ScanSchema {
    pub fn new(table: &Arc<TableDescriptor>) -> Self {
        let arrow = table.arrow_schema();
        let columns = (0..arrow.fields().len()).map(|index| ScanColumn::of_table(table, index));
        Self {
            table: Arc::clone(table),
            columns: columns.collect(),
            arrow: Arc::clone(&arrow),
            time_zone: Tz::UTC,
        }
    }

    /// Sets the [zone of times that have none](crate::time_zone).
    pub fn in_time_zone(self, time_zone: Tz) -> Self {
        Self { time_zone, ..self }
    }

    pub fn time_zone(&self) -> Tz {
        self.time_zone
    }

    /// Appends `_metadata`, unless a column of that name hides it.
    pub fn with_metadata_column(self) -> Self {
        if self.has_column(METADATA_COLUMN) {
            return self;
        }
        self.append(METADATA_COLUMN, ScanColumn::Metadata)
    }

    pub fn with_row_address(self) -> Self {
        self.append(FILE_ID, ScanColumn::FileId)
            .append(ROW_INDEX, ScanColumn::RowIndex)
    }

    pub fn with_row_tracking(self) -> Self {
        self.append("__alluvium_row_id", ScanColumn::RowId).append(
            "__alluvium_row_commit_version",
            ScanColumn::RowCommitVersion,
        )
    }

    pub fn with_change_columns(self) -> Result<Self> {
        let columns = [
            (CHANGE_TYPE, ScanColumn::ChangeType),
            ("_commit_version", ScanColumn::CommitVersion),
            ("_commit_timestamp", ScanColumn::CommitTimestamp),
        ];
        columns
            .into_iter()
            .try_fold(self, |schema, (name, column)| {
                if schema.has_column(name) {
                    bail!(
                        DELTA_RESERVED_COLUMN_NAME,
                        "The table has a column named `{name}`, which this read needs for itself; \
                         rename the column"
                    );
                }
                Ok(schema.append(name, column))
            })
    }

    /// The columns after the table's, from which [`with_added`](Self::with_added) restores this.
    pub fn added(&self) -> Vec<(String, ScanColumn)> {
        let names = self.arrow.fields().iter().map(|field| field.name().clone());
        let columns = names.zip(self.columns.iter().copied());
        columns.skip(self.table.schema().fields.len()).collect()
    }

    pub fn with_added(self, added: &[(String, ScanColumn)]) -> Self {
        (added.iter()).fold(self, |schema, (name, column)| schema.append(name, *column))
    }

    fn has_column(&self, name: &str) -> bool {
        let mut fields = self.arrow.fields().iter();
        fields.any(|field| field.name().eq_ignore_ascii_case(name))
    }

    fn append(mut self, name: &str, column: ScanColumn) -> Self {
        let field = Arc::new(Field::new(name, column.data_type(&self.table), true));
        let fields: Fields = self.arrow.fields().iter().cloned().chain([field]).collect();
        self.arrow = Arc::new(Schema::new(fields));
        self.columns.push(column);
        self
    }

    pub fn table(&self) -> &Arc<TableDescriptor> {
        &self.table
    }

    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    pub fn column(&self, index: usize) -> ScanColumn {
        self.columns[index]
    }

    pub fn column_named(&self, name: &str) -> Option<ScanColumn> {
        self.arrow
            .index_of(name)
            .ok()
            .map(|index| self.column(index))
    }
}
