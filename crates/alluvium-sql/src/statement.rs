//! The statements that Alluvium runs. Each holds only the clauses that are honoured.

use std::fmt;
use std::ops::ControlFlow;

use sqlparser::ast::{self, Visit, Visitor};

use crate::SqlType;

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Query(Box<ast::Query>),
    CreateTable(Box<CreateTable>),
    DropTable(DropTable),
    Insert(Box<Insert>),
    Delete(Box<Delete>),
    Update(Box<Update>),
    Merge(Box<Merge>),
    Truncate(Truncate),
    DescribeHistory(DescribeHistory),
    DescribeTable(DescribeTable),
    DescribeDetail(DescribeDetail),
    ShowPartitions(ShowPartitions),
    ShowTables(ShowTables),
    ShowTableProperties(ShowTableProperties),
    AlterTableProperties(AlterTableProperties),
    CreateTempView(CreateTempView),
    DropView(DropView),
    Set(Set),
    Reset(Reset),
    SetTimeZone(SetTimeZone),
    Explain {
        analyze: bool,
        verbose: bool,
        statement: Box<Statement>,
    },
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

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(|part| quote_identifier(part)).collect();
        f.write_str(&parts.join("."))
    }
}

/// Spells a name for SQL text: in backticks unless it is a plain word.
pub fn quote_identifier(name: &str) -> String {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain {
        name.to_owned()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CreateMode {
    Create,
    CreateIfNotExists,
    CreateOrReplace,
    /// `REPLACE TABLE`: the table must exist.
    Replace,
}

/// `CREATE TABLE` of a Delta table; other formats are refused by the parser.
#[derive(Debug, Clone, PartialEq)]
pub struct CreateTable {
    pub mode: CreateMode,
    pub name: TableName,
    /// Ends with the columns that `PARTITIONED BY` declares with a type. Empty beside `query`.
    pub columns: Vec<ColumnDefinition>,
    pub partitioned_by: Vec<String>,
    pub location: Option<String>,
    pub comment: Option<String>,
    /// No key occurs twice.
    pub properties: Vec<(String, String)>,
    pub query: Option<Box<ast::Query>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: SqlType,
    pub nullable: bool,
    pub comment: Option<String>,
    pub default: Option<SourceExpr>,
    pub generated: Option<SourceExpr>,
}

/// An expression with its text as written, for what is stored or shown again.
#[derive(Debug, Clone, PartialEq)]
pub struct SourceExpr {
    pub expr: ast::Expr,
    pub sql: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DropTable {
    pub name: TableName,
    pub if_exists: bool,
    pub purge: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Insert {
    /// A `WITH` before `INSERT`; one after the table's name is part of `source`.
    pub with: Option<ast::With>,
    pub table: TableName,
    pub mode: InsertMode,
    pub partition: Vec<PartitionValue>,
    /// Empty without a column list.
    pub columns: Vec<String>,
    pub by_name: bool,
    pub source: Box<ast::Query>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum InsertMode {
    Append,
    Overwrite,
    ReplaceWhere(Box<SourceExpr>),
}

/// An entry of `PARTITION (a = 1, b)`. No column occurs twice.
#[derive(Debug, Clone, PartialEq)]
pub struct PartitionValue {
    pub column: String,
    /// `None` for a dynamic partition column.
    pub value: Option<ast::Expr>,
}

/// The table that a row-level command changes.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub name: TableName,
    pub alias: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Delete {
    pub with: Option<ast::With>,
    pub target: Target,
    pub predicate: Option<ast::Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Update {
    pub with: Option<ast::With>,
    pub target: Target,
    pub assignments: Vec<Assignment>,
    pub predicate: Option<ast::Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    /// As written: maybe a qualifier, then the column, then nested fields.
    pub path: Vec<String>,
    pub value: ast::Expr,
}

/// Whether a value of `VALUES` or `SET` is the keyword `DEFAULT`.
pub fn is_default_keyword(value: &ast::Expr) -> bool {
    matches!(value, ast::Expr::Identifier(name)
        if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("default"))
}

/// Has at least one clause, and in each list only the last may lack a condition.
#[derive(Debug, Clone, PartialEq)]
pub struct Merge {
    pub with: Option<ast::With>,
    pub target: Target,
    pub source: ast::TableFactor,
    pub on: ast::Expr,
    pub matched: Vec<MergeClause>,
    pub not_matched: Vec<MergeClause>,
    pub not_matched_by_source: Vec<MergeClause>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MergeClause {
    pub condition: Option<ast::Expr>,
    pub action: MergeAction,
}

#[derive(Debug, Clone, PartialEq)]
pub enum MergeAction {
    /// When matched, or not matched by source.
    Delete,
    /// When matched, or not matched by source.
    Update(Vec<Assignment>),
    /// `UPDATE SET *`, when matched.
    UpdateAll,
    /// When not matched: each listed column with its value.
    Insert(Vec<Assignment>),
    /// `INSERT *`, when not matched.
    InsertAll,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Truncate {
    pub table: TableName,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DescribeHistory {
    pub table: TableName,
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DescribeTable {
    pub table: TableName,
    pub extended: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DescribeDetail {
    pub table: TableName,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ShowPartitions {
    pub table: TableName,
    /// A filter; every entry has a value.
    pub partition: Vec<PartitionValue>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ShowTables {
    /// `FROM schema` or `FROM catalog.schema`.
    pub schema: Option<TableName>,
    /// `*` stands for any text and `|` separates alternatives, ignoring case.
    pub pattern: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ShowTableProperties {
    pub table: TableName,
    pub key: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AlterTableProperties {
    pub table: TableName,
    pub change: PropertyChange,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PropertyChange {
    Set(Vec<(String, String)>),
    Unset { keys: Vec<String>, if_exists: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub struct CreateTempView {
    pub name: String,
    pub or_replace: bool,
    /// New names for the query's columns, or empty.
    pub columns: Vec<String>,
    pub query: Box<ast::Query>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DropView {
    pub name: TableName,
    pub if_exists: bool,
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
    /// Calls `f` with every table factor, those of subqueries and `WITH` included.
    /// The table that a command changes or describes is not one.
    pub fn visit_table_factors(&self, f: &mut dyn FnMut(&ast::TableFactor)) {
        self.walk(&mut TableFactors(f));
    }

    /// Shows `visitor` every query and expression of the statement.
    pub fn walk<V: Visitor>(&self, visitor: &mut V) {
        let _ = self.try_walk(visitor);
    }

    pub(crate) fn try_walk<V: Visitor>(&self, visitor: &mut V) -> ControlFlow<V::Break> {
        match self {
            Self::Query(query) => query.visit(visitor),
            Self::CreateTable(create) => {
                for column in &create.columns {
                    for stored in column.default.iter().chain(&column.generated) {
                        stored.expr.visit(visitor)?;
                    }
                }
                create.query.visit(visitor)
            }
            Self::Insert(insert) => {
                insert.with.visit(visitor)?;
                if let InsertMode::ReplaceWhere(predicate) = &insert.mode {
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
            Self::ShowPartitions(show) => walk_partition(&show.partition, visitor),
            Self::CreateTempView(view) => view.query.visit(visitor),
            Self::Explain { statement, .. } => statement.try_walk(visitor),
            Self::DropTable(_)
            | Self::Truncate(_)
            | Self::DescribeHistory(_)
            | Self::DescribeTable(_)
            | Self::DescribeDetail(_)
            | Self::ShowTables(_)
            | Self::ShowTableProperties(_)
            | Self::AlterTableProperties(_)
            | Self::DropView(_)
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

struct TableFactors<'a>(&'a mut dyn FnMut(&ast::TableFactor));

impl Visitor for TableFactors<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        (self.0)(factor);
        ControlFlow::Continue(())
    }
}
