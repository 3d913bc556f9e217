//! The functions in `FROM` that read tables or files.

use std::sync::Arc;

use alluvium_exec::external;
use alluvium_exec::scan::ChangeFeedScan;
use alluvium_spark::Relation;
use alluvium_sql::ast::{self, FunctionArg, FunctionArgExpr};
use alluvium_sql::{DESCRIBE_DETAIL, DESCRIBE_HISTORY, TableName};
use datafusion::error::Result;

use super::relations::{plain, scan};
use super::time_travel::version;
use super::{Context, files};
use crate::error::Error;
use crate::inspect::history;

const READ_FILES: Error = Error::Arguments("read_files('path', option => value, ...)");
const TABLE_CHANGES: Error =
    Error::Arguments("table_changes(table, first version [, last version])");
const TABLE_FILES: Error = Error::Arguments("table_files(table [, version])");

pub(super) async fn call(
    context: &Context<'_>,
    name: &TableName,
    args: &ast::TableFunctionArgs,
) -> Result<Relation> {
    let unnamed = args.args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    let unnamed = unnamed.collect::<Option<Vec<_>>>().unwrap_or_default();
    let function = name.0.join(".").to_ascii_uppercase();
    match (function.as_str(), unnamed.as_slice()) {
        ("READ_FILES", _) => read_files(context, &args.args).await,
        ("TABLE_CHANGES", [table, from, to @ ..]) if to.len() <= 1 => {
            let table = context
                .open(&table_name(context, table).ok_or(TABLE_CHANGES)?)
                .await?;
            let from = version(context, from)?;
            // The statement's snapshot ends an open range, so that all its parts agree.
            let to = to
                .first()
                .map_or(Ok(table.snapshot.version().max(from)), |to| {
                    version(context, to)
                })?;
            let feed = ChangeFeedScan::new(table.log, from, Some(to)).await?;
            scan(
                format!("table_changes({}, {from}, {to})", table.id),
                Arc::new(feed),
            )
        }
        ("TABLE_CHANGES", _) => Err(TABLE_CHANGES.into()),
        ("TABLE_FILES", [table, at @ ..]) if at.len() <= 1 => {
            let mut table = context
                .open(&table_name(context, table).ok_or(TABLE_FILES)?)
                .await?;
            if let [at] = at {
                table.snapshot = table
                    .log
                    .at_version(version(context, at)?)
                    .await
                    .map_err(external)?;
            }
            history::files(&table).await.map(plain)
        }
        ("TABLE_FILES", _) => Err(TABLE_FILES.into()),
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
            .map(plain)
        }
        (DESCRIBE_DETAIL, [table]) if let Some(table) = table_name(context, table) => {
            history::detail(context, &table).await.map(plain)
        }
        _ => Err(Error::UnknownTableFunction(name.to_string()).into()),
    }
}

async fn read_files(context: &Context<'_>, args: &[FunctionArg]) -> Result<Relation> {
    let text = |arg: &FunctionArgExpr| -> Result<String> {
        let FunctionArgExpr::Expr(expr) = arg else {
            return Err(READ_FILES.into());
        };
        Ok(Some(context.constant(expr)?)
            .filter(|value| !value.is_null())
            .ok_or(READ_FILES)?
            .to_string())
    };
    let [FunctionArg::Unnamed(path), options @ ..] = args else {
        return Err(READ_FILES.into());
    };
    let option = |arg: &FunctionArg| match arg {
        FunctionArg::Named { name, arg, .. } => Ok((name.value.clone(), text(arg)?)),
        _ => Err(READ_FILES.into()),
    };
    let options = options.iter().map(option).collect::<Result<_>>()?;
    files::read_files(context, &text(path)?, options).await
}

/// A name, bare or in a string.
fn table_name(context: &Context, expr: &ast::Expr) -> Option<TableName> {
    identifier(expr).or_else(|| {
        identifier(&alluvium_sql::parse_expr(context.constant(expr).ok()?.try_as_str()??).ok()?)
    })
}

fn identifier(expr: &ast::Expr) -> Option<TableName> {
    let parts = match expr {
        ast::Expr::Identifier(part) => std::slice::from_ref(part),
        ast::Expr::CompoundIdentifier(parts) => parts,
        _ => return None,
    };
    Some(TableName(
        parts.iter().map(|part| part.value.clone()).collect(),
    ))
}
