//! Statements that define tables and views.

use sqlparser::ast;

use super::{ColumnPath, Key, Properties, SourceExpr, TableName, TimeTravel};
use crate::SqlType;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CreateMode {
    Create,
    CreateIfNotExists,
    CreateOrReplace,
    /// `REPLACE TABLE` or `ALTER VIEW ... AS`: it must exist.
    Replace,
}

/// A format of plain files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Parquet,
    Csv,
    Json,
    Text,
    BinaryFile,
    Xml,
    Avro,
    Orc,
    Excel,
}

impl FileFormat {
    pub fn named(name: &str) -> Option<Self> {
        let mut all = [
            Self::Parquet,
            Self::Csv,
            Self::Json,
            Self::Text,
            Self::BinaryFile,
            Self::Xml,
            Self::Avro,
            Self::Orc,
            Self::Excel,
        ]
        .into_iter();
        all.find(|format| format.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Text => "text",
            Self::BinaryFile => "binaryFile",
            Self::Xml => "xml",
            Self::Avro => "avro",
            Self::Orc => "orc",
            Self::Excel => "excel",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct CreateTable {
    pub mode: CreateMode,
    pub name: TableName,
    /// If so, the name has one part, and it is a Delta table without a location or keys.
    pub temporary: bool,
    /// `None` for Delta.
    pub format: Option<FileFormat>,
    /// Ends with the columns that `PARTITIONED BY` declares with a type. Empty beside `source`.
    pub columns: Vec<ColumnDefinition>,
    pub constraints: Vec<CheckConstraint>,
    pub keys: Vec<Key>,
    pub partitioned_by: Vec<String>,
    pub clustered_by: Vec<ColumnPath>,
    pub location: Option<String>,
    pub comment: Option<String>,
    pub properties: Properties,
    /// Without `path`, which becomes the location.
    pub options: Properties,
    pub source: Option<TableSource>,
}

impl CreateTable {
    /// A Delta table with no clause but its source.
    pub fn from_source(mode: CreateMode, name: TableName, source: TableSource) -> Self {
        Self {
            mode,
            name,
            format: None,
            columns: Vec::new(),
            constraints: Vec::new(),
            keys: Vec::new(),
            temporary: false,
            partitioned_by: Vec::new(),
            clustered_by: Vec::new(),
            location: None,
            comment: None,
            properties: Vec::new(),
            options: Vec::new(),
            source: Some(source),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum TableSource {
    Query(Box<ast::Query>),
    Like(TableName),
    Clone(Box<CloneSource>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct CloneSource {
    pub table: TableName,
    pub travel: Option<TimeTravel>,
    pub shallow: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: SqlType,
    pub nullable: bool,
    pub comment: Option<String>,
    pub filling: Option<Filling>,
}

impl ColumnDefinition {
    pub fn expression(&self) -> Option<&SourceExpr> {
        match self.filling.as_ref()? {
            Filling::Default(value) | Filling::Generated(value) => Some(value),
            Filling::Identity { .. } => None,
        }
    }
}

/// Where a column's value comes from when a statement gives none.
#[derive(Debug, Clone, PartialEq)]
pub enum Filling {
    Default(SourceExpr),
    Generated(SourceExpr),
    Identity { start: i64, step: i64, always: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub struct CheckConstraint {
    pub name: String,
    pub predicate: SourceExpr,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AlterTable {
    pub table: TableName,
    pub change: Alteration,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Alteration {
    SetProperties(Properties),
    UnsetProperties {
        keys: Vec<String>,
        if_exists: bool,
    },
    Comment(Option<String>),
    /// Of an external table. No file is moved.
    Location(String),
    /// Of a view.
    Adaptation(Adaptation),
    AddColumns(Vec<NewColumn>),
    ChangeColumns(Vec<(ColumnPath, ColumnChange)>),
    RenameColumn(ColumnPath, String),
    DropColumns {
        columns: Vec<ColumnPath>,
        if_exists: bool,
    },
    ReplaceColumns(Vec<ColumnDefinition>),
    AddConstraint(Box<CheckConstraint>),
    DropConstraint {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    /// Empty for `NONE`.
    ClusterBy(Vec<ColumnPath>),
    DropFeature {
        name: String,
        truncate_history: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct NewColumn {
    /// The struct that gets the column; empty for the table itself.
    pub parent: ColumnPath,
    pub column: ColumnDefinition,
    pub position: Option<Position>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Position {
    First,
    After(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum ColumnChange {
    Type(SqlType),
    Position(Position),
    Comment(Option<String>),
    Nullable(bool),
    Default(Option<Box<SourceExpr>>),
    SyncIdentity,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CreateView {
    pub mode: CreateMode,
    /// If the view is temporary, this has one part, or [`GLOBAL_TEMP`] and one.
    pub name: TableName,
    pub temporary: bool,
    /// New names for the query's columns, each maybe with a comment; or empty.
    pub columns: Vec<(String, Option<String>)>,
    pub comment: Option<String>,
    pub properties: Properties,
    /// `None` leaves the default, or under `ALTER VIEW` what the view has.
    pub adaptation: Option<Adaptation>,
    /// The collation of the query's string literals and casts.
    pub collation: Option<String>,
    /// Whether it is a `LIVE VIEW`, or a temporary view that reads a `STREAM`.
    pub is_for_pipelines: bool,
    /// Each as written, for [`parse_expectation`](crate::parse_expectation).
    pub expectations: Vec<String>,
    pub query: Box<ast::Query>,
    /// The query as written.
    pub sql: String,
}

/// `WITH SCHEMA ...`: what a view does when the columns of its query change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Adaptation {
    /// It keeps its types, if they still hold every value.
    Binding,
    /// It casts to its types.
    Compensation,
    /// It takes the new types.
    TypeEvolution,
    /// It takes the new columns.
    Evolution,
}

impl Adaptation {
    pub const ALL: [Self; 4] = [
        Self::Binding,
        Self::Compensation,
        Self::TypeEvolution,
        Self::Evolution,
    ];

    pub fn keywords(self) -> &'static str {
        match self {
            Self::Binding => "BINDING",
            Self::Compensation => "COMPENSATION",
            Self::TypeEvolution => "TYPE EVOLUTION",
            Self::Evolution => "EVOLUTION",
        }
    }
}

/// The table property that records `CLUSTER BY AUTO`.
pub const CLUSTER_BY_AUTO: &str = "clusterByAuto";

/// The schema of the temporary views that all sessions of a process share.
pub const GLOBAL_TEMP: &str = "global_temp";

/// `COPY ... TO` or `INSERT OVERWRITE DIRECTORY`.
#[derive(Debug, Clone, PartialEq)]
pub struct Export {
    pub query: Box<ast::Query>,
    pub path: String,
    /// Whether the folder's old files go.
    pub overwrites_folder: bool,
    /// `None` leaves it to the path's extension.
    pub format: Option<FileFormat>,
    pub partitioned_by: Vec<String>,
    pub options: Properties,
}
