//! The statements that Alluvium runs. Each holds only the clauses that are honoured.

mod annotations;
mod blocks;
mod catalog;
mod jobs;
mod maintenance;
mod pipelines;
mod routines;
mod rows;
mod tables;
mod variables;

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use sqlparser::ast::{self, Visit, Visitor};

pub use self::annotations::*;
pub use self::blocks::*;
pub use self::catalog::*;
pub use self::jobs::*;
pub use self::maintenance::*;
pub use self::pipelines::*;
pub use self::routines::*;
pub use self::rows::*;
pub use self::tables::*;
pub use self::variables::*;

/// Keys with their values. No key occurs twice.
pub type Properties = Vec<(String, String)>;

/// A column, then the fields to enter, as written.
pub type ColumnPath = Vec<String>;

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Query(Box<ast::Query>),
    Insert(Box<Insert>),
    Delete(Box<Delete>),
    Update(Box<Update>),
    Merge(Box<Merge>),
    Truncate(TableName),
    /// Every entry has a value.
    TruncatePartitions(TableName, Vec<PartitionValue>),
    CreateTable(Box<CreateTable>),
    AlterTable(Box<AlterTable>),
    CreateView(Box<CreateView>),
    Catalog(CatalogChange),
    Annotate(Box<Annotate>),
    Volume(TableName, VolumeChange),
    Mount(String, MountChange),
    Widget(String, WidgetChange),
    Tune(Tune),
    Use(Use),
    Show(Show),
    Describe(Describe),
    Maintain(TableName, Box<Maintenance>),
    Pipeline(Box<Pipeline>),
    Export(Box<Export>),
    Set(Set),
    Reset(Reset),
    SetTimeZone(SetTimeZone),
    CreateRoutine(Box<CreateRoutine>),
    DropRoutine(DropRoutine),
    Variable(VariableChange),
    ExecuteImmediate(Box<ExecuteImmediate>),
    /// `BEGIN ... END`. A `CALL` outside a block is a block of that one statement.
    Block(Arc<Block>),
    Transaction(TransactionControl),
    Explain {
        analyze: bool,
        verbose: bool,
        statement: Box<Statement>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionControl {
    Begin,
    Commit,
    Rollback,
}

/// The parts of a name as written, without backticks. ``delta.`/a/b` `` has two.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName(pub Vec<String>);

impl From<&ast::ObjectName> for TableName {
    fn from(name: &ast::ObjectName) -> Self {
        let text = |part: &ast::ObjectNamePart| match part.as_ident() {
            Some(ident) => ident.value.clone(),
            None => part.to_string(),
        };
        Self(name.0.iter().map(text).collect())
    }
}

impl TableName {
    /// For text that is parsed again: see [`backticked`].
    pub fn to_sql(&self) -> String {
        let parts: Vec<_> = self.0.iter().map(|part| backticked(part)).collect();
        parts.join(".")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(|part| quote_identifier(part)).collect();
        f.write_str(&parts.join("."))
    }
}

/// Spells a string for SQL text.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

/// Spells a name for people to read: in backticks unless it is a plain word.
pub fn quote_identifier(name: &str) -> String {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain {
        name.to_owned()
    } else {
        backticked(name)
    }
}

/// Spells a name so that it is never taken for a keyword, such as `null` or `table`.
pub fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

#[derive(Debug, Clone, PartialEq)]
pub enum TimeTravel {
    Version(ast::Expr),
    Timestamp(ast::Expr),
}

impl TimeTravel {
    /// The time travel that a table reference asks for, in any of its spellings.
    pub fn of(factor: &ast::TableFactor) -> Option<Self> {
        let ast::TableFactor::Table { version, .. } = factor else {
            return None;
        };
        version.as_ref().map(Self::from_version)
    }

    pub(crate) fn from_version(version: &ast::TableVersion) -> Self {
        match version {
            ast::TableVersion::VersionAsOf(version) => Self::Version(version.clone()),
            ast::TableVersion::TimestampAsOf(time)
            | ast::TableVersion::ForSystemTimeAsOf(time)
            | ast::TableVersion::Function(time)
            | ast::TableVersion::Changes { at: time, .. } => Self::Timestamp(time.clone()),
        }
    }
}

/// An expression with its text as written, for what is stored or shown again.
#[derive(Debug, Clone, PartialEq)]
pub struct SourceExpr {
    pub expr: ast::Expr,
    pub sql: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Set {
    /// `SET`
    List,
    /// `SET key`
    Show { key: String },
    /// `SET key = value`. The value is the raw text, trimmed; quotes are part of it.
    Assign { key: String, value: String },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reset {
    /// `None` resets every setting.
    pub key: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SetTimeZone {
    Local,
    /// A region or an offset; an interval arrives as an offset such as `-08:00`.
    Zone(String),
}

impl Statement {
    /// Shows `visitor` every query, and every expression that may hold one.
    pub fn walk<V: Visitor>(&self, visitor: &mut V) {
        let _ = self.try_walk(visitor);
    }

    pub(crate) fn try_walk<V: Visitor>(&self, visitor: &mut V) -> ControlFlow<V::Break> {
        match self {
            Self::Query(query) => query.visit(visitor),
            Self::CreateTable(create) => {
                for column in &create.columns {
                    column
                        .expression()
                        .map(|stored| &stored.expr)
                        .into_iter()
                        .try_for_each(|expr| expr.visit(visitor))?;
                }
                match &create.source {
                    Some(TableSource::Query(query)) => query.visit(visitor),
                    _ => ControlFlow::Continue(()),
                }
            }
            Self::Insert(insert) => {
                insert.with.visit(visitor)?;
                if let InsertMode::ReplaceWhere(predicate)
                | InsertMode::Replace(Matching::On {
                    condition: predicate,
                    ..
                }) = &insert.mode
                {
                    predicate.expr.visit(visitor)?;
                }
                walk_partition(&insert.partition, visitor)?;
                insert.source.visit(visitor)
            }
            Self::Delete(delete) => {
                delete.with.visit(visitor)?;
                delete.predicate.visit(visitor)
            }
            Self::Update(update) => {
                update.with.visit(visitor)?;
                walk_assignments(&update.assignments, visitor)?;
                update.predicate.visit(visitor)
            }
            Self::Merge(merge) => merge.try_walk(visitor),
            Self::CreateView(view) => view.query.visit(visitor),
            Self::Describe(Describe::Query(query)) => query.visit(visitor),
            Self::Widget(_, WidgetChange::Create { choices, .. }) => choices.visit(visitor),
            Self::TruncatePartitions(_, values) => walk_partition(values, visitor),
            Self::Export(export) => export.query.visit(visitor),
            Self::Explain { statement, .. } => statement.try_walk(visitor),
            Self::Variable(change) => change.try_walk(visitor),
            Self::ExecuteImmediate(execute) => execute.try_walk(visitor),
            Self::Truncate(_)
            | Self::Annotate(_)
            | Self::Volume(..)
            | Self::Mount(..)
            | Self::Widget(..)
            | Self::Tune(_)
            | Self::CreateRoutine(_)
            | Self::DropRoutine(_)
            | Self::Block(_)
            | Self::Transaction(_)
            | Self::AlterTable(_)
            | Self::Catalog(_)
            | Self::Use(_)
            | Self::Show(_)
            | Self::Describe(_)
            | Self::Maintain(..)
            | Self::Pipeline(_)
            | Self::Set(_)
            | Self::Reset(_)
            | Self::SetTimeZone(_) => ControlFlow::Continue(()),
        }
    }
}

impl Merge {
    fn try_walk<V: Visitor>(&self, visitor: &mut V) -> ControlFlow<V::Break> {
        self.with.visit(visitor)?;
        self.source.visit(visitor)?;
        self.on.visit(visitor)?;
        let lists = [
            &self.matched,
            &self.not_matched,
            &self.not_matched_by_source,
        ];
        for clause in lists.into_iter().flatten() {
            clause.condition.visit(visitor)?;
            if let MergeAction::Update(values) | MergeAction::Insert(values) = &clause.action {
                walk_assignments(values, visitor)?;
            }
        }
        ControlFlow::Continue(())
    }
}

fn walk_assignments<V: Visitor>(list: &[Assignment], visitor: &mut V) -> ControlFlow<V::Break> {
    list.iter().try_for_each(|entry| entry.value.visit(visitor))
}

fn walk_partition<V: Visitor>(list: &[PartitionValue], visitor: &mut V) -> ControlFlow<V::Break> {
    list.iter().try_for_each(|entry| entry.value.visit(visitor))
}
