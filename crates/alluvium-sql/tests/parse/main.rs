//! Text in, statements or errors out.

mod errors;
mod limits;
mod queries;
mod statements;

use std::ops::ControlFlow;

use alluvium_error::Error;
use alluvium_sql::ast::{self, Visitor};
use alluvium_sql::{Statement, parse_statement};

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

struct TableFactors<'a>(&'a mut dyn FnMut(&ast::TableFactor));

impl Visitor for TableFactors<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        (self.0)(factor);
        ControlFlow::Continue(())
    }
}
