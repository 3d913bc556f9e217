//! Syntax trees for callers that build a statement rather than parse one. A name or a value that
//! is given here is never read as SQL.

use crate::TableName;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    BinaryOperator, Cte, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, GroupByExpr, Ident, ObjectName, Query, Select, SelectFlavor, SelectItem,
    SetExpr, TableAlias, TableFactor, TableFunctionArgs, TableWithJoins, Value,
    WildcardAdditionalOptions, With,
};
use sqlparser::ast::{MatchRecognizePattern, Measure, visit_relations};
use std::ops::ControlFlow;

pub fn integer(value: i64) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn string(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

/// A name of one or more parts.
pub fn name(parts: &[String]) -> Expr {
    match parts {
        [only] => Expr::Identifier(quoted(only)),
        _ => Expr::CompoundIdentifier(parts.iter().map(|part| quoted(part)).collect()),
    }
}

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

/// `name(arguments)`
pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = FunctionArgumentList {
        duplicate_treatment: None,
        args: unnamed(arguments).args,
        clauses: Vec::new(),
    };
    Expr::Function(Function {
        name: vec![quoted(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// That all `conditions` hold. `None` if there are none.
pub fn all(conditions: Vec<Expr>) -> Option<Expr> {
    // The parentheses are for the history, which shows the condition as text.
    let is_alone = conditions.len() == 1;
    let terms = conditions.into_iter().map(|term| match is_alone {
        true => term,
        false => Expr::Nested(Box::new(term)),
    });
    terms.reduce(|left, right| binary(left, BinaryOperator::And, right))
}

/// `name [AS alias]` in `FROM`.
pub fn table(name: &str, alias: Option<&str>) -> TableFactor {
    let alias = alias.map(|alias| TableAlias {
        explicit: true,
        name: quoted(alias),
        columns: Vec::new(),
        at: None,
    });
    reference(vec![quoted(name)].into(), None, alias)
}

/// `name(arguments)` in `FROM`.
pub fn table_function(name: &str, arguments: impl IntoIterator<Item = Expr>) -> TableFactor {
    reference(vec![quoted(name)].into(), Some(unnamed(arguments)), None)
}

/// `SELECT * FROM relation`
pub fn select_all(relation: TableFactor) -> Box<Query> {
    plain_query(all_of(relation))
}

/// `SELECT items`
pub fn select(items: Vec<SelectItem>) -> Box<Query> {
    let mut select = empty_select();
    select.projection = items;
    plain_query(Box::new(SetExpr::Select(select)))
}

/// A table reference with no other clause.
pub fn reference(
    name: ObjectName,
    args: Option<TableFunctionArgs>,
    alias: Option<TableAlias>,
) -> TableFactor {
    TableFactor::Table {
        name,
        alias,
        args,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

pub(crate) fn unnamed(arguments: impl IntoIterator<Item = Expr>) -> TableFunctionArgs {
    let unnamed = |value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value));
    TableFunctionArgs {
        args: arguments.into_iter().map(unnamed).collect(),
        settings: None,
    }
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

pub(crate) fn plain_query(body: Box<SetExpr>) -> Box<Query> {
    Box::new(Query {
        with: None,
        body,
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    })
}

/// `SELECT * FROM relation`
pub(crate) fn all_of(relation: TableFactor) -> Box<SetExpr> {
    let mut select = empty_select();
    let joins = Vec::new();
    select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
    select.from = vec![TableWithJoins { relation, joins }];
    Box::new(SetExpr::Select(select))
}

pub(crate) fn empty_select() -> Box<Select> {
    Box::new(Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection: Vec::new(),
        exclude: None,
        into: None,
        from: Vec::new(),
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: true,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    })
}

/// Starts the name of each step of a pipeline, which is a common table expression whose columns keep
/// their qualifiers. As the alias of a `*`, it marks the one by which a step passes all columns on.
pub const PIPE: &str = "|>";

/// The `n` of `MAX RECURSION LEVEL n`, for which sqlparser's tree has no field of its own.
pub fn max_recursion_level(cte: &Cte) -> Option<usize> {
    cte.from.as_ref()?.value.parse().ok()
}

pub(crate) fn cte(name: Ident, query: Box<Query>) -> Cte {
    Cte {
        alias: TableAlias {
            explicit: false,
            name,
            columns: Vec::new(),
            at: None,
        },
        query,
        from: None,
        materialized: None,
        closing_paren_token: AttachedToken::empty(),
    }
}

pub(crate) fn with(cte_tables: Vec<Cte>, recursive: bool) -> With {
    With {
        with_token: AttachedToken::empty(),
        recursive,
        cte_tables,
    }
}

/// The names in the `FROM` clauses of `query`, among them those of its common table expressions.
pub fn table_names(query: &Query) -> Vec<TableName> {
    let mut names = Vec::new();
    let _ = visit_relations(query, |name| {
        names.push(name.into());
        ControlFlow::<()>::Continue(())
    });
    names
}

/// `table WATERMARK time [AS name] DELAY OF delay [alias]`
pub struct Watermark<'a> {
    pub table: &'a TableFactor,
    pub time: &'a Expr,
    pub name: Option<&'a Ident>,
    pub delay: &'a Expr,
    pub alias: &'a Option<TableAlias>,
}

impl<'a> Watermark<'a> {
    pub fn of(factor: &'a TableFactor) -> Option<Self> {
        let TableFactor::MatchRecognize {
            table,
            partition_by,
            measures,
            alias,
            ..
        } = factor
        else {
            return None;
        };
        let [time, delay] = partition_by.as_slice() else {
            return None;
        };
        let name = measures.first().map(|named| &named.alias);
        Some(Self {
            table,
            time,
            name,
            delay,
            alias,
        })
    }
}

/// sqlparser's tree has no node for a [`Watermark`], so it takes that of `MATCH_RECOGNIZE`, which
/// Spark lacks.
pub(crate) fn watermarked(
    table: TableFactor,
    time: Expr,
    name: Option<Ident>,
    delay: Expr,
    alias: Option<TableAlias>,
) -> TableFactor {
    let named = |alias| Measure {
        expr: Expr::value(Value::Null),
        alias,
    };
    TableFactor::MatchRecognize {
        table: Box::new(table),
        partition_by: vec![time, delay],
        order_by: Vec::new(),
        measures: Vec::from_iter(name.map(named)),
        rows_per_match: None,
        after_match_skip: None,
        pattern: MatchRecognizePattern::Concat(Vec::new()),
        symbols: Vec::new(),
        alias,
    }
}
