//! From `AS OF` clauses and the arguments of `table_changes` to versions.

use std::sync::Arc;

use alluvium_exec::external;
use alluvium_log::{DeltaLog, Snapshot};
use alluvium_sql::ast::{self, FunctionArg, FunctionArgExpr};
use alluvium_sql::{TableName, TimeTravel, parse_version_suffix};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use super::Context;
use crate::error::Error;
use crate::warehouse::folder_url;

pub(super) async fn snapshot(
    context: &Context<'_>,
    log: &DeltaLog,
    travel: Option<&TimeTravel>,
) -> Result<Arc<Snapshot>> {
    let version = match travel {
        None => return context.latest(log).await,
        Some(TimeTravel::Version(expr)) => version(context, expr)?,
        Some(TimeTravel::Timestamp(expr)) => {
            let instant = epoch_millis(context, expr)?;
            log.version_at(instant).await.map_err(external)?
        }
    };
    log.at_version(version).await.map_err(external)
}

/// ``delta.`path@v3` `` or ``delta.`path@yyyyMMddHHmmssSSS` ``, where no table has that path.
pub(super) async fn by_path_suffix(
    context: &Context<'_>,
    name: &TableName,
) -> Result<Option<Arc<Snapshot>>> {
    let split = name.0.get(1).and_then(|path| path.rsplit_once('@'));
    let travel = split.and_then(|(path, suffix)| Some((path, parse_version_suffix(suffix)?)));
    let Some((path, travel)) = travel else {
        return Ok(None);
    };
    let log = context.session.warehouse.log(&folder_url(path)?)?;
    snapshot(context, &log, Some(&travel)).await.map(Some)
}

fn version(context: &Context<'_>, expr: &ast::Expr) -> Result<i64> {
    let value = context.constant(expr)?;
    let version = match value.try_as_str() {
        Some(text) => text.and_then(|text| text.trim().parse().ok()),
        None if value.data_type().is_integer() => value.cast_to(&DataType::Int64)?.try_into().ok(),
        None => None,
    };
    Ok(version.ok_or_else(|| Error::InvalidVersion(expr.to_string()))?)
}

fn epoch_millis(context: &Context<'_>, expr: &ast::Expr) -> Result<i64> {
    let invalid = || Error::InvalidTimestamp(expr.to_string());
    if context.constant(expr)?.data_type().is_numeric() {
        return Err(invalid().into());
    }
    let as_timestamp = ast::Expr::Cast {
        kind: ast::CastKind::TryCast,
        expr: Box::new(expr.clone()),
        data_type: ast::DataType::Timestamp(None, ast::TimezoneInfo::None),
        array: false,
        format: None,
    };
    match context.constant(&as_timestamp)? {
        ScalarValue::TimestampMicrosecond(Some(micros), _) => Ok(micros.div_euclid(1000)),
        _ => Err(invalid().into()),
    }
}

/// The arguments of `table_changes(table, from [, to])`.
pub(super) fn change_range(
    context: &Context<'_>,
    args: &ast::TableFunctionArgs,
) -> Result<(TableName, i64, Option<i64>)> {
    let positional = args.args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    let (table, from, to) = match positional.collect::<Option<Vec<_>>>().as_deref() {
        Some(&[table, from]) => (table, from, None),
        Some(&[table, from, to]) => (table, from, Some(to)),
        _ => return Err(Error::TableChangesArguments.into()),
    };
    let table = match identifier(table) {
        Some(name) => name,
        None => {
            let text = context.constant(table)?;
            let text = text
                .try_as_str()
                .flatten()
                .ok_or(Error::TableChangesArguments)?;
            let parsed = alluvium_sql::parse_expr(text).ok();
            parsed
                .as_ref()
                .and_then(identifier)
                .ok_or(Error::TableChangesArguments)?
        }
    };
    let to = to.map(|to| version(context, to)).transpose()?;
    Ok((table, version(context, from)?, to))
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
