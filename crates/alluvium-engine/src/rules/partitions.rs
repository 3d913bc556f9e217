//! Partition values as typed scalars. They are not compared as text, since the log can spell one
//! value in several ways (PROTOCOL.md, "Partition Value Serialization").

use std::sync::Arc;

use alluvium_error::err;
use alluvium_exec::scan::{ChangeFeedScan, DeltaScan};
use alluvium_exec::{Source, source_as};
use alluvium_log::{FileBatch, StructField, TableDescriptor};
use alluvium_spark::{Tz, cast};
use alluvium_sql::{PartitionValue, ast};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, binary_expr, ident, lit};
use itertools::Itertools;

use super::NewValues;
use crate::bind::Context;
use crate::table::char_varchar::fit_length;
use crate::table::declared::declared_type;
use crate::table::{Condition, column_index};

/// The partition values of each entry of `files`, in partitioning order.
pub fn partitions_of(
    table: &TableDescriptor,
    files: &FileBatch,
    zone: Tz,
) -> Result<Vec<Vec<ScalarValue>>> {
    let columns = table.partition_columns().iter();
    let columns = columns.map(|&index| alluvium_exec::partition_values(files, table, index, zone));
    let columns: Vec<_> = columns.try_collect()?;
    let row = |row| {
        columns
            .iter()
            .map(|values| ScalarValue::try_from_array(values, row))
            .collect()
    };
    (0..files.len()).map(row).collect()
}

/// Makes the Delta scans in `plan` read timestamp partition values that have no offset in `zone`,
/// whichever session runs the plan.
pub fn in_time_zone(plan: LogicalPlan, zone: Tz) -> Result<LogicalPlan> {
    let fix = |mut node: LogicalPlan| {
        let LogicalPlan::TableScan(scan) = &mut node else {
            return Ok(Transformed::no(node));
        };
        if let Some(rows) = source_as::<DeltaScan>(&scan.source) {
            scan.source = provider_as_source(
                Arc::unwrap_or_clone(rows)
                    .in_time_zone(zone)
                    .into_provider(),
            );
        } else if let Some(changes) = source_as::<ChangeFeedScan>(&scan.source) {
            scan.source = provider_as_source(
                Arc::unwrap_or_clone(changes)
                    .in_time_zone(zone)
                    .into_provider(),
            );
        }
        Ok(Transformed::yes(node))
    };
    plan.transform_up_with_subqueries(fix).data()
}

/// The values of `PARTITION (column = value, ...)` for the table `name`.
pub fn partition_values(
    context: &Context,
    table: &TableDescriptor,
    name: &str,
    entries: &[PartitionValue],
) -> Result<NewValues> {
    let mut values = NewValues::new();
    for PartitionValue { column, value } in entries {
        let index =
            column_index(table, column).filter(|index| table.partition_columns().contains(index));
        let index = index.ok_or_else(|| {
            err!(
                NON_PARTITION_COLUMN,
                "{column} is not a partition column of {name}"
            )
        })?;
        if let Some(value) = value {
            values.insert(
                index,
                partition_value(context, &table.schema().fields[index], value)?,
            );
        }
    }
    Ok(values)
}

/// Casts one value of a `PARTITION` clause to its column's type. Unlike in `VALUES`, a string
/// converts to any type.
fn partition_value(context: &Context, field: &StructField, value: &ast::Expr) -> Result<Expr> {
    let value = match context.constant(value)? {
        // The log cannot tell an empty partition value from null.
        empty if empty.try_as_str() == Some(Some("")) => ScalarValue::Null,
        value => value,
    };
    let (from, to) = (value.data_type(), field.data_type.to_arrow());
    let typed = cast(lit(value), &from, &to, context.env.time_zone)?;
    Ok(match declared_type(field)? {
        Some(declared) => fit_length(typed, &field.name, declared),
        None => typed,
    })
}

/// The predicate that selects the partitions with all of `values`. `None` if there are no values.
pub fn partition_condition(table: &TableDescriptor, values: &NewValues) -> Option<Condition> {
    let equals = |(&index, value): (&usize, &Expr)| {
        binary_expr(
            ident(&table.schema().fields[index].name),
            Operator::IsNotDistinctFrom,
            value.clone(),
        )
    };
    let expr = values.iter().map(equals).reduce(Expr::and)?;
    let sql = expr.human_display().to_string();
    Some(Condition { expr, sql })
}
