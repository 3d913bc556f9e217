//! The actions that commits and checkpoints are made of (PROTOCOL.md, "Actions").
//!
//! Deserialization ignores unknown fields, as PROTOCOL.md, "Protocol Evolution" requires.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::DeletionVectorDescriptor;

/// Partition values by physical column name. Null and the empty string both mean NULL.
pub type PartitionValues = BTreeMap<String, Option<String>>;
pub type Tags = BTreeMap<String, Option<String>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Protocol(Protocol),
    #[serde(rename = "metaData")]
    Metadata(Metadata),
    Add(Add),
    Remove(Remove),
    Cdc(Cdc),
    Txn(Txn),
    DomainMetadata(DomainMetadata),
    CommitInfo(CommitInfo),
}

/// The versions and table features that a client needs to read or write the table (PROTOCOL.md,
/// "Protocol Evolution").
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

/// The table's id, schema, partition columns and properties (PROTOCOL.md, "Change Metadata").
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub format: Format,
    #[serde(default, deserialize_with = "null_as_default")]
    pub schema_string: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_columns: Vec<String>,
    #[serde(default, deserialize_with = "without_null_values")]
    pub configuration: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_time: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    pub provider: String,
    #[serde(default, deserialize_with = "without_null_values")]
    pub options: BTreeMap<String, String>,
}

impl Default for Format {
    fn default() -> Self {
        Self {
            provider: "parquet".to_owned(),
            options: BTreeMap::new(),
        }
    }
}

/// Adds a logical file: a data file, less the rows in its deletion vector (PROTOCOL.md,
/// "Add File and Remove File").
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// A URI, relative to the table's root or absolute.
    pub path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_values: PartitionValues,
    pub size: i64,
    #[serde(default, deserialize_with = "null_as_default")]
    pub modification_time: i64,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Tags>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVectorDescriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_row_commit_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clustering_provider: Option<String>,
}

impl Add {
    /// The number of rows in the data file, deleted ones included, if the statistics record it.
    pub fn num_records(&self) -> Option<i64> {
        crate::stats::num_records(self.stats.as_deref()?)
    }

    /// The number of rows that the deletion vector marks as deleted.
    pub fn deleted_rows(&self) -> i64 {
        self.deletion_vector
            .as_ref()
            .map_or(0, |vector| vector.cardinality)
    }

    pub fn to_remove(&self, timestamp: i64, data_change: bool) -> Remove {
        Remove {
            path: self.path.clone(),
            deletion_timestamp: Some(timestamp),
            data_change,
            extended_file_metadata: Some(true),
            partition_values: Some(self.partition_values.clone()),
            size: Some(self.size),
            stats: self
                .num_records()
                .map(|rows| format!(r#"{{"numRecords":{rows}}}"#)),
            tags: self.tags.clone(),
            deletion_vector: self.deletion_vector.clone(),
            base_row_id: self.base_row_id,
            default_row_commit_version: self.default_row_commit_version,
        }
    }

    /// The same data file with `vector` as its deletion vector, marked as a data change. Its
    /// statistics get `tightBounds: false`, since the bounds may come from rows that are now
    /// deleted.
    ///
    /// Such a file must have `numRecords` (PROTOCOL.md, "Writer Requirement for Deletion Vectors"):
    /// see [`Self::with_num_records`].
    pub fn with_deletion_vector(&self, vector: DeletionVectorDescriptor) -> Self {
        Self {
            data_change: true,
            deletion_vector: Some(vector),
            stats: Some(crate::stats::with_member(
                self.stats.as_deref(),
                "tightBounds",
                "false",
            )),
            ..self.clone()
        }
    }

    /// The same file, with its physical row count recorded in the statistics.
    pub fn with_num_records(&self, rows: i64) -> Self {
        let stats =
            crate::stats::with_member(self.stats.as_deref(), "numRecords", &rows.to_string());
        Self {
            stats: Some(stats),
            ..self.clone()
        }
    }

    pub fn tag(&self, name: &str) -> Option<&str> {
        self.tags.as_ref()?.get(name)?.as_deref()
    }

    /// The file's primary key in log replay: its path and the id of its deletion vector.
    pub fn key(&self) -> Cow<'_, str> {
        file_key(&self.path, self.deletion_vector.as_ref())
    }
}

/// Removes a logical file, and stays in the snapshot as a tombstone until it expires (PROTOCOL.md,
/// "Add File and Remove File").
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_values: Option<PartitionValues>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Tags>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVectorDescriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_row_commit_version: Option<i64>,
}

impl Remove {
    /// Rebuilds the `add` action of the removed file. Fields that the `remove` lacks get defaults.
    pub fn into_add(self) -> Add {
        Add {
            path: self.path,
            partition_values: self.partition_values.unwrap_or_default(),
            size: self.size.unwrap_or_default(),
            stats: self.stats,
            deletion_vector: self.deletion_vector,
            base_row_id: self.base_row_id,
            default_row_commit_version: self.default_row_commit_version,
            ..Add::default()
        }
    }

    pub(crate) fn key(&self) -> Cow<'_, str> {
        file_key(&self.path, self.deletion_vector.as_ref())
    }
}

/// The primary key of a logical file, `(path, deletionVector.uniqueId)` (PROTOCOL.md,
/// "Action Reconciliation"). The path is normalized, as writers escape it differently.
pub(crate) fn file_key<'a>(
    path: &'a str,
    vector: Option<&DeletionVectorDescriptor>,
) -> Cow<'a, str> {
    let path = crate::storage::canonical_path(path);
    match vector {
        Some(vector) => format!("{path}\0{}", vector.unique_id()).into(),
        None => path,
    }
}

/// Adds a change data file (PROTOCOL.md, "Add CDC File").
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cdc {
    pub path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_values: PartitionValues,
    pub size: i64,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Tags>,
}

/// The progress that an application has committed, which lets it make its writes idempotent
/// (PROTOCOL.md, "Transaction Identifiers").
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Txn {
    pub app_id: String,
    pub version: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

/// The configuration of a named domain, such as `delta.clustering` (PROTOCOL.md,
/// "Domain Metadata").
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DomainMetadata {
    pub domain: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub configuration: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub removed: bool,
}

/// Which operation made a commit, and who ran it (PROTOCOL.md, "Commit Provenance Information").
///
/// The protocol allows any JSON here, so a field of an unexpected type is never an error.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "Value")]
pub struct CommitInfo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_commit_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// Values that are not strings are kept as their JSON text, as in `operation_metrics`.
    pub operation_parameters: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation_level: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_blind_append: Option<bool>,
    pub operation_metrics: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_metadata: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_info: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn_id: Option<String>,
    /// The remaining members, such as `job`, `notebook` and `clusterId`.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl From<Value> for CommitInfo {
    fn from(json: Value) -> Self {
        let mut info = Self::default();
        let Value::Object(members) = json else {
            return info;
        };
        for (key, value) in members {
            match key.as_str() {
                "inCommitTimestamp" => info.in_commit_timestamp = value.as_i64(),
                "timestamp" => info.timestamp = value.as_i64(),
                "userId" => info.user_id = text(value),
                "userName" => info.user_name = text(value),
                "operation" => info.operation = text(value),
                "operationParameters" => info.operation_parameters = texts(value),
                "readVersion" => info.read_version = value.as_i64(),
                "isolationLevel" => info.isolation_level = text(value),
                "isBlindAppend" => info.is_blind_append = value.as_bool(),
                "operationMetrics" => info.operation_metrics = texts(value),
                "userMetadata" => info.user_metadata = text(value),
                "engineInfo" => info.engine_info = text(value),
                "txnId" => info.txn_id = text(value),
                _ => _ = info.other.insert(key, value),
            }
        }
        info
    }
}

fn text(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

fn texts(value: Value) -> BTreeMap<String, String> {
    let Value::Object(members) = value else {
        return BTreeMap::new();
    };
    members
        .into_iter()
        .filter_map(|(key, value)| Some((key, text(value)?)))
        .collect()
}

fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn without_null_values<'de, D>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error>
where
    D: Deserializer<'de>,
{
    let entries: Tags = null_as_default(deserializer)?;
    Ok(entries
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect())
}
