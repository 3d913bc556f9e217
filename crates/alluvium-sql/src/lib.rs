//! SQL text to statements, in the dialect of Spark and Databricks.
//!
//! This crate is internal to Alluvium and has no stable API.
//!
//! Commands become the plain structs of [`Statement`]. Queries and expressions become
//! [`ast`] nodes, of which only the forms that Spark has are ever produced. Their `Display`
//! is for messages: it does not escape backslashes, so stored SQL comes from [`SourceExpr`].

pub mod errors;
mod keywords;
mod lexer;
mod nesting;
mod notebook;
mod parameters;
mod parser;
mod pieces;
mod printable;
mod row_insert;
mod script;
mod statement;
pub mod trees;
mod types;
mod variables;

use alluvium_error::Result;
pub use keywords::quote_name;
pub use notebook::foreign_cell;
pub use parameters::with_parameters;
use parser::Parser;
pub use parser::{IdentifierClause, MAX_DEPTH, RESERVED, identifier_clauses, with_names};
pub use pieces::{Piece, pieces};
pub use printable::{is_unprintable, printable};
pub use row_insert::RowInsert;
pub use script::{Cell, ScriptSplitter, ScriptStatement, single_statement, split_script};
pub use sqlparser::ast;
pub use statement::*;
pub use types::{IntervalUnit, SqlField, SqlType};
pub use variables::{escape_variables, substitute_variables};

/// Parses one statement, which semicolons may follow.
pub fn parse_statement(sql: &str) -> Result<Statement> {
    Parser::parse_statement(sql)
}

/// Parses one statement of a block, where `SET` assigns to variables.
pub fn parse_statement_in_block(sql: &str) -> Result<Statement> {
    Parser::parse_all(sql, Parser::statement_in_block)
}

/// Parses what follows `CALL`.
pub fn parse_call(sql: &str) -> Result<Call> {
    Parser::parse_all(sql, Parser::procedure_call)
}

/// Parses what follows a function's `RETURN`. A query comes as a subquery.
pub fn parse_function_body(sql: &str) -> Result<ast::Expr> {
    Parser::parse_all(sql, Parser::function_body)
}

/// The parameters of one statement in the order of its text: `?1`, `?2`, or each `:name` once.
pub fn parameter_markers(sql: &str) -> Result<Vec<String>> {
    Parser::markers(sql, |p| p.terminated_statement().map(drop))
}

/// As [`parameter_markers`], for a query in which `STREAM` may come before a table.
pub fn streaming_query_markers(sql: &str) -> Result<Vec<String>> {
    Parser::markers(sql, |p| p.streaming_query().map(drop))
}

/// Parses one query, such as the stored text of a view.
pub fn parse_query(sql: &str) -> Result<Box<ast::Query>> {
    Parser::parse_all(sql, Parser::query)
}

/// Parses the query of a streaming table, in which `STREAM` may come before a table.
pub fn parse_streaming_query(sql: &str) -> Result<Box<ast::Query>> {
    Parser::parse_all(sql, Parser::streaming_query)
}

/// Parses the clauses of `AUTO CDC`, from `KEYS` on.
pub fn parse_change_rules(sql: &str) -> Result<ChangeRules> {
    Parser::parse_all(sql, Parser::change_rules)
}

/// Parses a `SCHEDULE` or a `TRIGGER ON UPDATE`.
pub fn parse_schedule(sql: &str) -> Result<Schedule> {
    Parser::parse_all(sql, Parser::schedule)
}

/// Parses `CONSTRAINT name EXPECT ...`.
pub fn parse_expectation(sql: &str) -> Result<Expectation> {
    Parser::parse_all(sql, Parser::expectation)
}

pub fn parse_table_name(sql: &str) -> Result<TableName> {
    Parser::parse_all(sql, Parser::table_name)
}

/// Parses one expression, such as a constraint stored in a table's log.
pub fn parse_expr(sql: &str) -> Result<ast::Expr> {
    Parser::parse_all(sql, Parser::expr)
}

/// Parses what follows the `@` in `t@v3` or `t@yyyyMMddHHmmssSSS`.
pub fn parse_version_suffix(suffix: &str) -> Option<TimeTravel> {
    let version = Parser::parse_all(suffix, Parser::at_suffix).ok()?;
    Some(TimeTravel::from_version(&version))
}

/// Parses a type such as `MAP<STRING, DECIMAL(10, 2)>`.
pub fn parse_data_type(sql: &str) -> Result<SqlType> {
    Parser::parse_all(sql, Parser::data_type)
}

/// Parses a type, or a list of fields such as `a INT, b STRING` as a struct.
pub fn parse_schema(sql: &str) -> Result<SqlType> {
    parse_data_type(sql).or_else(|type_error| {
        Parser::parse_all(sql, |parser| parser.list(Parser::field))
            .map(SqlType::Struct)
            .map_err(|list_error| errors::further(type_error, list_error))
    })
}
