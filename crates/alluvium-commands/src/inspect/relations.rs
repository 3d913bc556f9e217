//! The metadata relations that can appear in `FROM`: the information schema, `table_files`, and
//! `DESCRIBE HISTORY` or `DESCRIBE DETAIL` used as a subquery.

use alluvium_engine::bind::Context;
use alluvium_engine::bind::table_functions::{table_name, unnamed_arguments, wrong_arguments};
use alluvium_engine::bind::time_travel::version;
use alluvium_sql::{DESCRIBE_DETAIL, DESCRIBE_HISTORY, TableName, ast};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::{history, information_schema};

const TABLE_FILES: &str = "table_files(table [, version])";

/// Resolves `name`, or the call `name(args)`, as a metadata relation. `None` if it is not one.
pub async fn relation(
    context: &Context<'_>,
    name: &TableName,
    args: Option<&ast::TableFunctionArgs>,
) -> Result<Option<LogicalPlan>> {
    let Some(args) = args else {
        return information_schema::find(context, name).await;
    };
    let function = name.0.join(".").to_ascii_uppercase();
    match (function.as_str(), unnamed_arguments(args).as_slice()) {
        ("TABLE_FILES", [table, at @ ..]) if at.len() <= 1 => {
            let mut table = context
                .open(&table_name(context, table).ok_or_else(|| wrong_arguments(TABLE_FILES))?)
                .await?;
            if let [at] = at {
                table.snapshot = table.log.at_version(version(context, at)?).await?;
            }
            history::files(&table).await.map(Some)
        }
        ("TABLE_FILES", _) => Err(wrong_arguments(TABLE_FILES).into()),
        (DESCRIBE_HISTORY, [table, limit @ ..]) if let Some(table) = table_name(context, table) => {
            let limit = limit
                .first()
                .map(|limit| version(context, limit))
                .transpose()?;
            history::commits(
                &context.open(&table).await?,
                limit.map(|limit| limit as usize),
            )
            .await
            .map(Some)
        }
        (DESCRIBE_DETAIL, [table]) if let Some(table) = table_name(context, table) => {
            history::detail(context, &table).await.map(Some)
        }
        _ => Ok(None),
    }
}
