//! Distinct aggregates as two groupings, as Spark plans them.
//!
//! Each row is repeated: once for the ordinary calls (part 0), and once for each distinct argument.
//! The first grouping, by the keys, the part and its argument, removes the repeats. The second, by
//! the keys alone, aggregates what is left.

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, lit, when};
use itertools::Itertools;

use super::{Groups, add_columns, call, only_where};
use crate::plan::{columns_of, plain_join, projection, rename};

/// A call that lists its values needs the memory for them anyway.
pub(super) fn applies(call: &AggregateFunction) -> bool {
    call.params.distinct
        && call.params.args.len() == 1
        && call.params.order_by.is_empty()
        && !is_list(call)
}

fn is_list(call: &AggregateFunction) -> bool {
    let result = call.func.return_type(&[DataType::Int64]);
    result.is_ok_and(|result| result.is_nested() || result.is_string())
}

pub(super) fn by_grouping_twice(
    mut first: Groups,
    calls: Vec<AggregateFunction>,
) -> Result<(Groups, Vec<Expr>)> {
    let operand =
        |call: &AggregateFunction| (call.params.args[0].clone(), call.params.filter.clone());
    let operands = calls
        .iter()
        .filter(|call| applies(call))
        .map(operand)
        .unique()
        .collect_vec();
    let types = calls
        .iter()
        .map(|call| Expr::AggregateFunction(call.clone()).get_type(first.rows.schema()));
    let types = types.collect::<Result<Vec<_>>>()?;

    let first_part = i32::from(calls.iter().all(applies));
    let parts = (first_part..=operands.len() as i32).map(|part| vec![lit(part)]);
    let parts = LogicalPlanBuilder::values(parts.collect())?.build()?;
    let (renamed, mut part) = rename("part", columns_of(&parts));
    first.rows = plain_join(
        projection(parts, renamed)?,
        first.rows,
        JoinType::Inner,
        Vec::new(),
    )?;
    let mut part = part.remove(0);
    // A row that a call's FILTER rejects belongs to no part, but still makes its group exist.
    let rejections = (1_i32..).zip(&operands).filter_map(|(own, (_, filter))| {
        Some(part.clone().eq(lit(own)).and(filter.clone()?.is_not_true()))
    });
    if let Some(is_rejected) = disjunction(rejections) {
        let kept = when(is_rejected, lit(-1)).otherwise(part)?;
        part = add_columns(&mut first.rows, [kept])?.remove(0);
    }
    let is_in = |own: usize| part.clone().eq(lit(own as i32));
    let values = (1..)
        .zip(&operands)
        .map(|(own, (value, _))| when(is_in(own), value.clone()).end());
    let values = add_columns(&mut first.rows, values.collect::<Result<Vec<_>>>()?)?;

    let mut second = Groups {
        rows: Default::default(),
        keys: first.keys.clone(),
        calls: Vec::new(),
    };
    let mut results = Vec::new();
    for (mut own, data_type) in calls.into_iter().zip(types) {
        let place = applies(&own).then(|| operands.iter().position(|one| *one == operand(&own)));
        if let Some(place) = place.flatten() {
            (own.params.args, own.params.distinct) = (vec![values[place].clone()], false);
            own.params.filter = None;
            results.push(second.add(only_where(own, is_in(place + 1))));
            continue;
        }
        // Without keys and rows, the first grouping gives no row, but a count must be 0.
        let of_no_rows = own.func.default_value(&data_type)?;
        let result = call(first_value_udaf(), first.add(only_where(own, is_in(0))));
        let result = second.add(only_where(result, is_in(0)));
        results.push(match of_no_rows.is_null() {
            true => result,
            false => when(result.clone().is_not_null(), result).otherwise(lit(of_no_rows))?,
        });
    }
    first.keys.extend(values.into_iter().chain([part]));
    second.rows = first.build()?;
    Ok((second, results))
}
