//! Traits for the names in `FROM` that this crate cannot resolve. The crates that depend on it
//! implement them.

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

/// Resolves metadata relations and the host application's tables.
pub trait Resolver: Send + Sync {
    /// The plan of a metadata relation such as `information_schema.columns`, or, with `args`, of a
    /// function such as `table_files` or `read_kafka`. `None` for any other name.
    fn report<'a>(
        &self,
        context: &'a Context<'a>,
        name: &'a TableName,
        args: Option<&'a ast::TableFunctionArgs>,
    ) -> Work<'a, Option<LogicalPlan>>;

    /// Looks up a table that the host application registered with DataFusion.
    fn host_table<'a>(
        &self,
        state: &'a SessionState,
        name: TableReference,
    ) -> Work<'a, Option<Arc<dyn TableProvider>>>;
}

/// The `SessionConfig` extension that holds the session's [`Resolver`].
pub struct OuterNames(pub Box<dyn Resolver>);

impl OuterNames {
    pub(super) fn resolver(&self) -> &dyn Resolver {
        self.0.as_ref()
    }

    pub(super) fn of(state: &SessionState) -> Result<Arc<Self>> {
        Ok(state
            .config()
            .get_extension()
            .ok_or_else(errors::not_installed)?)
    }
}

/// Resolves each `STREAM` in a streaming table's query to the rows of its next batch.
pub trait Streams: Send + Sync {
    fn relation<'a>(
        &'a self,
        context: &'a Context<'a>,
        name: &'a TableName,
        args: Option<&'a ast::TableFunctionArgs>,
        options: &'a Properties,
        open_views: &'a [String],
    ) -> Work<'a, Relation>;
}
