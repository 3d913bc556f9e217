//! Matching the source of an `INSERT` to the table's columns.

use alluvium_exec::external;
use alluvium_spark::{Binder, StructMatch, has_subquery, output_partitions_hint};
use alluvium_sql::ast::{self, SetExpr};
use alluvium_sql::{SourceExpr, is_default_keyword, parse_expr};

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use itertools::Itertools;

use super::{Insert, InsertMode};
use crate::bind::{Context, LoadedRelations};
use crate::command::binder_with;
use crate::error::Error;
use crate::table::{Condition, NewValues, Target, check_distinct, column_index, require_column};

pub(in crate::command) async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    mut sql: alluvium_sql::Insert,
) -> Result<Insert> {
    let name = alluvium_sql::Target {
        name: sql.table.clone(),
        alias: None,
    };
    let mut target = Target::open(context, &name).await?;
    let binder = binder_with(context, relations, sql.with.as_ref())?;
    let files_per_partition = output_partitions_hint(&sql.source)?;

    let fixed = target.table.partition_values(context, &sql.partition)?;
    let mode = match &sql.mode {
        alluvium_sql::InsertMode::Append => InsertMode::Append,
        alluvium_sql::InsertMode::Overwrite => overwrite_mode(context, &target, &fixed),
        alluvium_sql::InsertMode::ReplaceWhere(predicate) => {
            InsertMode::ReplaceWhere(replace_where(&binder, &mut target, predicate)?)
        }
    };
    Ok(Insert {
        rows: bind_rows(&binder, &target, &mut sql, fixed)?,
        target,
        mode,
        files_per_partition,
    })
}

fn overwrite_mode(context: &Context, target: &Target, fixed: &NewValues) -> InsertMode {
    let is_partitioned = !target.descriptor().partition_columns().is_empty();
    if is_partitioned && context.settings.overwrites_partitions_dynamically() {
        return InsertMode::OverwritePartitions;
    }
    match target.table.partition_condition(fixed) {
        Some(condition) => InsertMode::ReplaceWhere(condition),
        None => InsertMode::Overwrite,
    }
}

fn replace_where(
    binder: &Binder,
    target: &mut Target,
    predicate: &SourceExpr,
) -> Result<Condition> {
    let expr = binder.condition(&predicate.expr, &target.scope()?)?;
    let is_stored = |column: &Column| column_index(target.descriptor(), &column.name).is_some();
    if !expr.column_refs().into_iter().all(is_stored) {
        return Err(Error::unsupported("`_metadata` in REPLACE WHERE"));
    }
    if has_subquery(&expr) || expr.is_volatile() {
        return Err(Error::unsupported(
            "A subquery or a random value in REPLACE WHERE",
        ));
    }
    target.rules.require(
        "DELTA_REPLACE_WHERE_MISMATCH",
        format!("REPLACE WHERE {}", predicate.sql),
        unnormalize_col(expr.clone()),
    );
    Ok(Condition {
        expr,
        sql: predicate.sql.clone(),
    })
}

fn bind_rows(
    binder: &Binder,
    target: &Target,
    sql: &mut alluvium_sql::Insert,
    mut values: NewValues,
) -> Result<LogicalPlan> {
    let (source, columns, structs) = if sql.by_name {
        let source = binder.query(&sql.source)?;
        let names: Vec<_> = source
            .schema()
            .fields()
            .iter()
            .map(|f| f.name().clone())
            .collect();
        (
            source,
            named_columns(target, &names, &values)?,
            StructMatch::ByName,
        )
    } else {
        let columns = if sql.columns.is_empty() {
            let all = 0..target.rules.fields().len();
            all.filter(|index| !values.contains_key(index)).collect()
        } else {
            named_columns(target, &sql.columns, &values)?
        };
        let source = bind_source(binder, target, &mut sql.source, &columns)?;
        (source, columns, StructMatch::ByPosition)
    };

    values.extend(target.rules.store_columns(&source, columns, structs)?);
    target.rules.project_rows(source, values)
}

fn named_columns(target: &Target, names: &[String], fixed: &NewValues) -> Result<Vec<usize>> {
    let fixed = fixed
        .keys()
        .map(|&index| target.rules.fields()[index].name());
    check_distinct(names.iter().chain(fixed).map(String::as_str))?;
    names
        .iter()
        .map(|name| require_column(target.descriptor(), name))
        .collect()
}

/// The source, with one column for each of `columns`.
fn bind_source(
    binder: &Binder,
    target: &Target,
    source: &mut ast::Query,
    columns: &[usize],
) -> Result<LogicalPlan> {
    let fields: Vec<_> = columns
        .iter()
        .map(|&index| target.rules.fields()[index].clone())
        .collect();
    let check_width = |given: usize| match given == fields.len() {
        true => Ok(()),
        false => Err(Error::InsertArity {
            table: target.table.id.to_string(),
            columns: fields.iter().map(|field| field.name()).join(", "),
            given,
        }),
    };
    let Some(values) = plain_values(source) else {
        let plan = binder.query(source)?;
        check_width(plan.schema().fields().len())?;
        return Ok(plan);
    };
    for row in &mut values.rows {
        check_width(row.content.len())?;
        for (cell, &index) in row.content.iter_mut().zip(columns) {
            if is_default_keyword(cell) {
                let default = target.descriptor().schema().fields[index].default_expression();
                *cell = parse_expr(default.unwrap_or("NULL")).map_err(external)?;
            }
        }
    }
    binder.insert_values(values, &fields)
}

/// The rows of a query that is `VALUES` and nothing more.
fn plain_values(query: &mut ast::Query) -> Option<&mut ast::Values> {
    let is_plain = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    match query.body.as_mut() {
        SetExpr::Values(values) if is_plain => Some(values),
        _ => None,
    }
}
