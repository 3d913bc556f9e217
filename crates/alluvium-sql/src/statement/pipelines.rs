//! Statements that load or derive a table step by step.

use sqlparser::ast;
use std::time::Duration;

use super::{
    ColumnDefinition, ColumnPath, CreateMode, FileFormat, Properties, SourceExpr, TableName,
};

/// In the query of a `COPY INTO`, the name that stands for its files.
pub const COPIED_FILES: &str = "copied files";

#[derive(Debug, Clone, PartialEq)]
pub enum Pipeline {
    Create(CreateDerived),
    CreateFlow {
        table: TableName,
        /// Without one, the flow has the name of its table.
        name: Option<String>,
        flow: Flow,
    },
    DropFlow {
        table: TableName,
        name: String,
        if_exists: bool,
    },
    /// Sets or drops the clause that [`parse_schedule`](crate::parse_schedule) reads.
    Schedule(TableName, Option<String>),
    Refresh {
        kind: DerivedKind,
        name: TableName,
        full: bool,
    },
    Drop {
        kind: DerivedKind,
        name: TableName,
        if_exists: bool,
    },
    CopyInto(CopyInto),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DerivedKind {
    StreamingTable,
    MaterializedView,
}

impl DerivedKind {
    pub fn keywords(self) -> &'static str {
        match self {
            Self::StreamingTable => "STREAMING TABLE",
            Self::MaterializedView => "MATERIALIZED VIEW",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct CreateDerived {
    pub kind: DerivedKind,
    pub mode: CreateMode,
    /// `OR REFRESH`, which unlike `OR REPLACE` keeps the rows and the progress.
    pub keeps_rows: bool,
    pub name: TableName,
    pub columns: Vec<ColumnDefinition>,
    pub expectations: Vec<Expectation>,
    pub partitioned_by: Vec<String>,
    pub clustered_by: Vec<ColumnPath>,
    pub comment: Option<String>,
    pub properties: Properties,
    /// Whether lists of tables leave it out.
    pub is_private: bool,
    /// The clause as written, for [`parse_schedule`](crate::parse_schedule).
    pub schedule: Option<String>,
    pub body: Body,
}

/// Where a derived table gets its rows.
#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    /// `AS query`, as written.
    Query(String),
    /// A `FLOW` clause, which defines a flow with the name of the table.
    Flow(Flow),
    /// Later statements give it flows.
    None,
}

/// One of the queries that write to a streaming table.
#[derive(Debug, Clone, PartialEq)]
pub struct Flow {
    /// Whether it runs only until it has caught up once, and again after a full refresh.
    pub once: bool,
    pub sql: String,
    /// For `AUTO CDC`, the clauses from `KEYS` on as written, for
    /// [`parse_change_rules`](crate::parse_change_rules). Without them, rows are appended.
    pub changes: Option<String>,
}

/// How `AUTO CDC` takes each row for a change of its table.
#[derive(Debug, Clone, PartialEq)]
pub struct ChangeRules {
    pub keys: Vec<String>,
    pub filter: Option<ast::Expr>,
    /// The columns in which a null leaves the value as it was.
    pub ignored_nulls: ColumnChoice,
    pub deletes: Option<ast::Expr>,
    pub truncates: Option<ast::Expr>,
    pub sequence: ast::Expr,
    pub columns: ColumnChoice,
    /// For type 2, the columns in which a change starts a new version of the row.
    pub tracked: Option<ColumnChoice>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ColumnChoice {
    Only(Vec<String>),
    AllExcept(Vec<String>),
}

/// When a watch refreshes a table.
#[derive(Debug, Clone, PartialEq)]
pub enum Schedule {
    Every(Duration),
    /// A pattern of Quartz, and its time zone.
    Cron(String, Option<String>),
    /// After a source has changed, but no sooner than this interval after the last refresh.
    OnUpdate(Option<Box<ast::Expr>>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Expectation {
    pub name: String,
    pub predicate: SourceExpr,
    pub on_violation: OnViolation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnViolation {
    Warn,
    Drop,
    Fail,
    Quarantine,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CopyInto {
    pub table: TableName,
    pub by_position: bool,
    /// Empty without a column list.
    pub columns: Vec<String>,
    pub path: String,
    /// Reads [`COPIED_FILES`].
    pub query: Option<Box<ast::Query>>,
    pub format: FileFormat,
    /// With `VALIDATE`, how many rows to check, if not all.
    pub validate: Option<Option<usize>>,
    pub files: Option<Vec<String>>,
    pub pattern: Option<String>,
    pub format_options: Properties,
    pub copy_options: Properties,
}

/// The options of a table reference that `STREAM` comes before, or `None` for any other.
pub fn stream_options(factor: &ast::TableFactor) -> Option<Properties> {
    let ast::TableFactor::Table { with_hints, .. } = factor else {
        return None;
    };
    let text = |hint: &ast::Expr| match hint {
        ast::Expr::Value(value) => value.clone().into_string(),
        _ => None,
    };
    with_hints
        .split_first()?
        .1
        .chunks(2)
        .map(|pair| text(&pair[0]).zip(text(pair.get(1)?)))
        .collect()
}
