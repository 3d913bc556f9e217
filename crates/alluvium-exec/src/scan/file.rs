//! A file that a scan will read, and what the log knows about it.

use alluvium_log::{
    Add, ChangeFile, ChangeKind, ChangedRows, FileBatch, TableDescriptor, TableLocation,
};
use alluvium_spark::Tz;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion_datasource::PartitionedFile;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use url::Url;

use super::read::Rows;
use super::schema::ScanColumn;
use crate::partition_values;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ScanFile {
    /// The value of [`FILE_ID`](super::FILE_ID).
    pub id: u32,

    pub add: Add,
    /// The number of rows in the file, deleted ones included, if the log has it.
    pub num_records: Option<u64>,
    pub change: Option<Box<Change>>,
}

/// The part that a file plays in the change feed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Change {
    pub version: i64,
    pub timestamp_ms: i64,
    pub file: ChangeFile,
}

impl Change {
    /// The `_change_type` of all rows; `None` if the file gives each row its own.
    pub fn change_type(&self) -> Option<&'static str> {
        match self.file.kind {
            ChangeKind::Cdc => None,
            ChangeKind::Insert => Some("insert"),
            ChangeKind::Delete => Some("delete"),
        }
    }
}

impl ScanFile {
    pub fn new(id: usize, add: Add) -> Result<Self> {
        let Ok(id) = u32::try_from(id) else {
            return internal_err!("a scan can number only {} files", u32::MAX);
        };
        let num_records = add.num_records().and_then(|rows| u64::try_from(rows).ok());
        Ok(Self {
            id,
            add,
            num_records,
            change: None,
        })
    }

    /// The number of rows that reading gives, if the log tells.
    pub fn live_rows(&self) -> Option<u64> {
        self.num_records?
            .checked_sub(u64::try_from(self.add.deleted_rows()).ok()?)
    }

    /// Loads the file's deletion vectors.
    pub async fn rows(&self, location: &TableLocation) -> Result<Rows> {
        let rows = match (&self.change, &self.add.deletion_vector) {
            (Some(change), _) => change.file.rows(location).await,
            (None, Some(vector)) => vector.load(location).await.map(ChangedRows::Except),
            (None, None) => Ok(ChangedRows::All),
        };
        Ok(match rows? {
            ChangedRows::All => Rows::Except(RoaringTreemap::new()),
            ChangedRows::Except(positions) => Rows::Except(positions),
            ChangedRows::Only(positions) => Rows::Only(positions),
        })
    }

    /// The file as DataFusion knows it, by its `index` among the planned files.
    pub fn partitioned(&self, index: usize) -> PartitionedFile {
        // DataFusion drops files without bytes, where reading them must fail.
        PartitionedFile::new(index.to_string(), self.add.size.max(1) as u64)
    }

    pub fn batch(&self) -> FileBatch {
        FileBatch::from_adds(std::slice::from_ref(&self.add))
    }

    /// The value of a `column` that is constant per file. `url` is where the file is.
    pub fn constant(
        &self,
        column: ScanColumn,
        table: &TableDescriptor,
        zone: Tz,
        url: &Url,
    ) -> Result<ScalarValue> {
        let timestamp = |milliseconds: i64| {
            ScalarValue::TimestampMicrosecond(milliseconds.checked_mul(1000), Some("UTC".into()))
        };
        Ok(match (column, &self.change) {
            (ScanColumn::Partition(index), _) => {
                let values = partition_values(&self.batch(), table, index, zone)?;
                ScalarValue::try_from_array(&values, 0)?
            }
            (ScanColumn::FileId, _) => self.id.into(),
            (ScanColumn::FilePath, _) => url.as_str().into(),
            (ScanColumn::FileName, _) => url.path().rsplit('/').next().into(),
            (ScanColumn::FileSize, _) => self.add.size.into(),
            (ScanColumn::FileModificationTime, _) => timestamp(self.add.modification_time),
            (ScanColumn::CommitVersion, Some(change)) => change.version.into(),
            (ScanColumn::CommitTimestamp, Some(change)) => timestamp(change.timestamp_ms),
            _ => return internal_err!("{column:?} is not a constant of this file"),
        })
    }
}
