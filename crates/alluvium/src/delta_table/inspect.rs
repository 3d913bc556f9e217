//! `DESCRIBE HISTORY` and `DESCRIBE DETAIL`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use arrow::datatypes::SchemaRef;
use chrono::DateTime;
use datafusion::error::Result;

use super::DeltaTable;

/// One commit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The version that it made.
    pub version: i64,
    /// The time that [`DeltaTable::at_time`] goes by.
    pub timestamp: SystemTime,
    /// Such as `WRITE` or `MERGE`.
    pub operation: Option<String>,
    /// Under Delta's names, such as `predicate`.
    pub parameters: BTreeMap<String, String>,
    /// Under Delta's names, such as `numOutputRows`.
    pub metrics: BTreeMap<String, String>,
    /// Who made it.
    pub user_name: Option<String>,
    /// Their note.
    pub user_metadata: Option<String>,
}

/// A table at one version.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Detail {
    /// It stays when the table is renamed.
    pub id: String,
    /// The URL of its folder.
    pub location: String,
    /// The version that is described.
    pub version: i64,
    /// Its columns.
    pub schema: SchemaRef,
    /// Outermost first.
    pub partition_columns: Vec<String>,
    /// A field inside a struct has dots between its names.
    pub clustering_columns: Vec<String>,
    /// The number of data files.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Its `TBLPROPERTIES`.
    pub properties: BTreeMap<String, String>,
    /// What its protocol asks of readers and writers, such as `deletionVectors`.
    pub features: Vec<String>,
}

impl DeltaTable {
    /// The commits up to the version that the handle reads, newest first.
    pub async fn history(&self, limit: Option<usize>) -> Result<Vec<HistoryEntry>> {
        let table = self.open().await?;
        let last = self.pin.map(|_| table.snapshot.version());
        let entries = table.log.history(limit.filter(|_| last.is_none())).await;
        let entries = entries?.into_iter();
        let wanted = entries.filter(|entry| last.is_none_or(|last| entry.version <= last));
        let typed = wanted.map(|entry| HistoryEntry {
            version: entry.version,
            timestamp: DateTime::from_timestamp_millis(entry.timestamp)
                .unwrap_or_default()
                .into(),
            operation: entry.info.operation,
            parameters: entry.info.operation_parameters,
            metrics: entry.info.operation_metrics,
            user_name: entry.info.user_name,
            user_metadata: entry.info.user_metadata,
        });
        Ok(typed.take(limit.unwrap_or(usize::MAX)).collect())
    }

    /// The columns, layout, size and properties of the version that the handle reads.
    pub async fn detail(&self) -> Result<Detail> {
        let table = self.open().await?;
        let (snapshot, descriptor) = (&table.snapshot, table.descriptor());
        let totals = snapshot.totals().await?;
        let keys = snapshot.clustering_columns()?;
        let metadata = descriptor.metadata();
        let features = descriptor.protocol().feature_names();
        Ok(Detail {
            id: metadata.id.clone(),
            location: table.location(),
            version: snapshot.version(),
            schema: descriptor.arrow_schema().clone(),
            partition_columns: metadata.partition_columns.clone(),
            clustering_columns: keys.iter().map(|path| path.join(".")).collect(),
            files: totals.num_files.unsigned_abs(),
            bytes: totals.table_size_bytes.unsigned_abs(),
            properties: metadata.configuration.clone(),
            features: features.iter().map(ToString::to_string).collect(),
        })
    }
}
