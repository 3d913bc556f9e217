//! What the catalog holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use crate::QualifiedName;
use crate::format::Text;

/// A table or a view.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Stays the same when the entry is renamed.
    pub id: Uuid,
    pub name: QualifiedName,
    pub content: Content,
    pub created_ms: u64,
    pub dropped_ms: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Delta(Folder),
    Files(Folder, Box<FileTable>),
    View(Box<View>),
}

impl Content {
    pub fn folder(&self) -> Option<&Folder> {
        match self {
            Self::Delta(folder) | Self::Files(folder, _) => Some(folder),
            Self::View(_) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folder {
    pub location: Url,
    /// Whether the warehouse owns the files, and deletes them when the table is purged.
    pub managed: bool,
}

/// The comment and properties of a namespace, view or file table. A Delta table keeps these in its
/// own log instead.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notes {
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
    /// The URL of the folder for a namespace's new managed tables and volumes. Requires catalog format 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

/// A named folder of plain files.
#[derive(Debug, Clone, PartialEq)]
pub struct Volume {
    /// Stays the same when the volume is renamed.
    pub id: Uuid,
    pub name: QualifiedName,
    pub folder: Folder,
    pub comment: Option<String>,
    pub created_ms: u64,
}

/// A table of plain files, such as CSV or Parquet, without a Delta log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileTable {
    pub format: String,
    pub options: Vec<(String, String)>,
    /// The schema, in the JSON form of Delta's `schemaString`.
    pub schema: String,
    pub partition_columns: Vec<String>,
    pub notes: Notes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub sql: String,
    /// With `schema`, the namespace in which the query's unqualified names are resolved.
    pub catalog: String,
    pub schema: String,
    /// The time zone in which the query is evaluated.
    pub time_zone: String,
    /// The URL against which the query's relative paths are resolved, if it has any. Requires
    /// catalog format 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// Whether the query is evaluated outside ANSI mode. Requires catalog format 3, as do the next two.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub legacy: bool,
    /// The words after `WITH SCHEMA`, unless they are the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptation: Option<String>,
    /// The collation of the query's string literals and casts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// Set for a view that was written for a pipeline. Requires catalog format 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<PipelineView>,
    /// For a temporary view, the temporary views and tables that it can see: those that were there before it.
    #[serde(skip)]
    pub temporaries: Vec<String>,
    pub columns: Vec<ViewColumn>,
    pub notes: Notes,
}

/// What only the views of a pipeline have. Their queries may read a `STREAM`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineView {
    /// Whether `live.name` in the query stands for `name`.
    pub live: bool,
    /// Each as written, from `CONSTRAINT` on.
    pub expectations: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ViewColumn {
    pub name: String,
    /// The column's name in the query's result.
    pub source: String,
    /// The column's SQL type when the view was created.
    pub data_type: String,
    pub comment: Option<String>,
}

/// Records that the table at `borrower`, a shallow clone, may read data files in the folder
/// `lender`, so that VACUUM and DROP TABLE keep those files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loan {
    #[serde(with = "Text")]
    pub id: Uuid,
    #[serde(with = "Text")]
    pub borrower: Url,
    #[serde(with = "Text")]
    pub lender: Url,
    /// Set while the clone is being created, until its own log references the files.
    pub pin: Option<Pin>,
}

/// The version of the source table that is being cloned, whose files must be kept meanwhile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    #[serde(with = "Text")]
    pub table: Url,
    pub version: i64,
    pub since_ms: u64,
}
