//! From text to a logical plan: parse, load each table once, then bind.

mod context;
pub(crate) mod files;
mod relations;
mod request;
pub(crate) mod table_functions;
pub(crate) mod time_travel;
pub(crate) mod views;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use alluvium_error::{Place, bail, err};
use alluvium_sql::Statement;
use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use self::context::Meaning;
pub(crate) use self::context::{Context, Found, user_name};
pub(crate) use self::relations::{LoadedRelations, delta_relation, plain, relation_of};
pub(crate) use self::request::{GIVEN_ROWS, Request};
use crate::command::{self, Bound};
use crate::plan::{Command, Driver, Work, command_plan, run_until_committed};
use crate::session::Session;
use crate::stores;

const MAX_SUBSTITUTED_BYTES: usize = 16 << 20;

pub(crate) fn parse(state: &SessionState, sql: &str) -> Result<Statement> {
    parse_with(state, sql, alluvium_sql::parse_statement)
}

pub(crate) fn parameter_markers(state: &SessionState, sql: &str) -> Result<Vec<String>> {
    parse_with(state, sql, alluvium_sql::parameter_markers)
}

fn parse_with<T>(
    state: &SessionState,
    sql: &str,
    parser: fn(&str) -> alluvium_error::Result<T>,
) -> Result<T> {
    let sql = alluvium_sql::single_statement(sql)?;
    let sql = substitute(&*Session::of(state)?, &sql)?;
    parser(&sql).map_err(|error| parse_error(&sql, error))
}

/// `sql` with each `${key}` replaced by the setting's value.
fn substitute<'a>(session: &Session, sql: &'a str) -> Result<Cow<'a, str>> {
    let (settings, mut added, mut names_secret) = (session.settings(), 0, false);
    let substituted = alluvium_sql::substitute_variables(sql, |key| {
        let value = settings
            .variable(key)
            .inspect_err(|_| names_secret = settings.get(key).is_some())?;
        session.note_read(key);
        added += value.len();
        Ok(if added > MAX_SUBSTITUTED_BYTES {
            ""
        } else {
            value
        })
    });
    if added > MAX_SUBSTITUTED_BYTES {
        bail!(
            STATEMENT_TOO_LARGE,
            "the values of the statement's variables have more than {} MiB in all",
            MAX_SUBSTITUTED_BYTES >> 20
        );
    }
    substituted.map_err(|error| match error.place() {
        // The line may hold the secret itself.
        Some(place) if names_secret => {
            let place = Place {
                excerpt: None,
                ..place.clone()
            };
            error.at(place).into()
        }
        _ => parse_error(sql, error),
    })
}

pub(crate) async fn plan(
    state: &SessionState,
    statement: Statement,
    request: Request,
) -> Result<LogicalPlan> {
    let meaning = Meaning::of(&*Session::of(state)?, request)?;
    let context = Context::new(state, meaning.clone())?;
    match statement {
        Statement::Explain {
            analyze,
            verbose,
            statement,
        } => LogicalPlanBuilder::from(plan_statement(&context, meaning, *statement).await?)
            .explain(verbose, analyze)?
            .build(),
        statement => plan_statement(&context, meaning, statement).await,
    }
}

/// A parser's error quotes the line, which must not happen to a secret.
fn parse_error(sql: &str, error: alluvium_error::Error) -> DataFusionError {
    match stores::secret_in(sql) {
        Some(key) => err!(
            PARSE_SYNTAX_ERROR,
            "the statement is not understood, and not shown as it may hold a secret ({key}); \
             write SET key = 'value'"
        )
        .into(),
        None => error.into(),
    }
}

async fn plan_statement(
    context: &Context<'_>,
    meaning: Meaning,
    statement: Statement,
) -> Result<LogicalPlan> {
    stores::check_records_no_secret(&statement)?;
    match bind(context, &statement).await? {
        Bound::Rows(plan) => Ok(plan),
        Bound::Command(first) => {
            let can_run_again = !context.has_one_shot_input();
            command_plan(BoundStatement {
                first,
                statement,
                meaning,
                can_run_again,
            })
        }
    }
}

fn bind<'a>(context: &'a Context<'a>, statement: &'a Statement) -> Work<'a, Bound> {
    Box::pin(async move {
        let relations = LoadedRelations::of_statement(context, statement).await;
        command::bind(context, &relations, statement).await
    })
}

/// A command that keeps its statement, so that it can be bound again after a conflict.
struct BoundStatement {
    first: Box<dyn Command>,
    statement: Statement,
    meaning: Meaning,
    can_run_again: bool,
}

impl BoundStatement {
    fn bind_again<'a>(&'a self, state: &'a SessionState) -> Work<'a, Box<dyn Command>> {
        Box::pin(async move {
            match bind(&Context::new(state, self.meaning.clone())?, &self.statement).await? {
                Bound::Command(command) => Ok(command),
                Bound::Rows(_) => internal_err!("{self} is no longer a command"),
            }
        })
    }
}

impl fmt::Display for BoundStatement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.fmt(f)
    }
}

impl Command for BoundStatement {
    fn result_schema(&self) -> Schema {
        self.first.result_schema()
    }

    fn writes(&self) -> bool {
        self.first.writes()
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        self.first.preview(state)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let settings = self.meaning.request.over(Arc::clone(&driver.settings))?;
            let driver = &driver.with_settings(settings);
            if !self.can_run_again {
                return self.first.run(driver).await;
            }
            let bind_again = || self.bind_again(&driver.state);
            run_until_committed(self.first.as_ref(), bind_again, driver).await
        })
    }
}
