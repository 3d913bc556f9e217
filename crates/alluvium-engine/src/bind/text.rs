//! Parsing a user's SQL: `${key}` variables are substituted first, and no error shows a secret.

use std::borrow::Cow;

use alluvium_error::{Place, bail, err};
use alluvium_sql::Statement;
use alluvium_warehouse::stores;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;

use crate::session::Session;

const MAX_SUBSTITUTED_BYTES: usize = 16 << 20;

pub fn parse(state: &SessionState, sql: &str) -> Result<Statement> {
    parse_with(state, sql, alluvium_sql::parse_statement)
}

pub fn parameter_markers(state: &SessionState, sql: &str) -> Result<Vec<String>> {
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
        // Leave out the excerpt, as the line may hold the secret itself.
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

/// A parse error quotes the offending line, so it is replaced if `sql` may hold a secret.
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
