//! From text to a logical plan: parse, load each table once, then bind.

mod context;
mod parquet_files;
mod relations;
mod time_travel;

use alluvium_exec::external;
use alluvium_sql::Statement;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

pub(crate) use context::Context;
pub(crate) use relations::LoadedRelations;

use crate::command;

pub(crate) async fn plan_sql(
    state: &SessionState,
    sql: &str,
    params: ParamValues,
) -> Result<LogicalPlan> {
    let context = Context::new(state, params)?;
    let sql = context.settings.substitute(sql);
    let statement = alluvium_sql::parse_statement(&sql).map_err(external)?;
    match statement {
        Statement::Explain {
            analyze,
            verbose,
            statement,
        } => LogicalPlanBuilder::from(plan_statement(&context, *statement).await?)
            .explain(verbose, analyze)?
            .build(),
        statement => plan_statement(&context, statement).await,
    }
}

async fn plan_statement(context: &Context<'_>, statement: Statement) -> Result<LogicalPlan> {
    let relations = LoadedRelations::of_statement(context, &statement).await;
    command::bind(context, &relations, statement).await
}
