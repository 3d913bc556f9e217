//! Exact percentiles by sorting. A window gives each value its rank and the size of its group, and
//! the aggregate then keeps only the values at the ranks that are needed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::expr_fn;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Window, WindowFrame, cast, lit, when};

use super::{Groups, add_columns, call, only_where};
use crate::functions::{Ranks, ranks_of};
use crate::operators::float::normalize_key;
use crate::plan::rename;
use crate::types::{Arg, array_of};

pub(super) fn applies(call: &AggregateFunction) -> bool {
    !call.params.distinct && ranks_of(&call.func).is_some()
}

/// Columns of the rows, but for `count`, which is one of the groups.
struct Ranked {
    value: Expr,
    /// From 1, with nulls last.
    rank: Expr,
    group_size: Expr,
    count: Expr,
}

pub(super) fn by_sorting(
    mut groups: Groups,
    calls: Vec<AggregateFunction>,
) -> Result<(Groups, Vec<Expr>)> {
    let (mut sorted, mut results) = (HashMap::new(), Vec::new());
    for own in calls {
        let Some(ranks) = ranks_of(&own.func).filter(|_| applies(&own)) else {
            results.push(groups.add(Expr::AggregateFunction(own)));
            continue;
        };
        let mut value = own.params.args[0].clone();
        if let Some(filter) = own.params.filter {
            value = when(*filter, value).end()?;
        }
        if !sorted.contains_key(&value) {
            sorted.insert(value.clone(), Ranked::new(&mut groups, value.clone())?);
        }
        let ranked = &sorted[&value];
        let list =
            (ranks.fractions.iter()).map(|fraction| ranked.at(*fraction, &ranks, &mut groups));
        let list = cast(
            make_array(list.collect::<Result<_>>()?),
            array_of(&DataType::Float64),
        );
        results.push(when(ranked.count.clone().gt(lit(0_i64)), list).end()?);
    }
    Ok((groups, results))
}

impl Ranked {
    fn new(groups: &mut Groups, value: Expr) -> Result<Self> {
        let value = normalize_key(Arg::new(value, DataType::Float64)).expr;
        let value = add_columns(&mut groups.rows, [value])?.remove(0);
        let over = |mut function: WindowFunction, frame| {
            function.params.partition_by.clone_from(&groups.keys);
            function.params.order_by = vec![value.clone().sort(true, false)];
            function.params.window_frame = WindowFrame::new(frame);
            Expr::from(function)
        };
        let rank = over(
            WindowFunction::new(row_number_udwf(), Vec::new()),
            Some(true),
        );
        let size = over(WindowFunction::new(count_udaf(), vec![value.clone()]), None);
        let (functions, columns) = rename("rank", [rank, size]);
        let rows = Arc::new(std::mem::take(&mut groups.rows));
        groups.rows = LogicalPlan::Window(Window::try_new(functions, rows)?);
        Ok(Self {
            rank: cast(columns[0].clone(), DataType::Int64),
            group_size: columns[1].clone(),
            count: groups.add(count_udaf().call(vec![value.clone()])),
            value,
        })
    }

    fn at(&self, fraction: f64, ranks: &Ranks, groups: &mut Groups) -> Result<Expr> {
        // The value that has `index` others before it, in the order that was asked for.
        let mut value_at = |index: Expr| {
            let rank = match ranks.descending {
                true => self.group_size.clone() - index,
                false => index + lit(1_i64),
            };
            let only = call(sum_udaf(), self.value.clone());
            groups.add(only_where(only, self.rank.clone().eq(rank)))
        };
        if !ranks.interpolates {
            let rank = ceiling(double(self.group_size.clone()) * lit(fraction));
            let index =
                when(rank.clone().gt(lit(0_i64)), rank - lit(1_i64)).otherwise(lit(0_i64))?;
            return Ok(value_at(index));
        }
        let position_in = |size: &Expr| double(size.clone() - lit(1_i64)) * lit(fraction);
        let low = value_at(floor(position_in(&self.group_size)));
        let high = value_at(ceiling(position_in(&self.group_size)));
        let position = position_in(&self.count);
        let between = (double(ceiling(position.clone())) - position.clone()) * low.clone()
            + (position.clone() - double(floor(position))) * high.clone();
        when(high.not_eq(low.clone()), between).otherwise(low)
    }
}

fn double(number: Expr) -> Expr {
    cast(number, DataType::Float64)
}

fn floor(number: Expr) -> Expr {
    cast(expr_fn::floor(number), DataType::Int64)
}

fn ceiling(number: Expr) -> Expr {
    cast(expr_fn::ceil(number), DataType::Int64)
}
