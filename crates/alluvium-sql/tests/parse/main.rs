//! Text in, statements or errors out.

mod errors;
mod limits;
mod queries;
mod statements;

use alluvium_sql::{Error, Statement, parse_statement};

#[track_caller]
fn parsed(sql: &str) -> Statement {
    parse_statement(sql).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn refused(sql: &str) -> Error {
    match parse_statement(sql) {
        Ok(_) => panic!("accepted: {sql}"),
        Err(error) => error,
    }
}
