//! The names in `FROM` that only the crates above this one can resolve.

use std::sync::Arc;

use alluvium_spark::Relation;
use alluvium_sql::{Properties, TableName, ast};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::Context;
use crate::{Work, errors};

pub trait Resolver: Send + Sync {
    /// The rows of a relation that tells about tables, such as `information_schema.columns`, or
    /// with `args` of such a function, such as `table_files`. `None` for any other name.
    fn report<'a>(
        &self,
        context: &'a Context<'a>,
        name: &'a TableName,
        args: Option<&'a ast::TableFunctionArgs>,
    ) -> Work<'a, Option<LogicalPlan>>;

    /// A table that the host has registered itself.
    fn host_table<'a>(
        &self,
        state: &'a SessionState,
        name: TableReference,
    ) -> Work<'a, Option<Arc<dyn TableProvider>>>;
}

/// The extension of a session's configuration that holds its [`Resolver`].
pub struct OuterNames(pub Box<dyn Resolver>);

impl OuterNames {
    pub(super) fn of(state: &SessionState) -> Result<Arc<Self>> {
        Ok(state
            .config()
            .get_extension()
            .ok_or_else(errors::not_installed)?)
    }
}

/// Gives each `STREAM` in the query of a streaming table the rows of its next batch.
pub trait Streams: Send + Sync {
    fn relation<'a>(
        &'a self,
        context: &'a Context<'a>,
        name: &'a TableName,
        args: Option<&'a ast::TableFunctionArgs>,
        options: &'a Properties,
    ) -> Work<'a, Relation>;
}
