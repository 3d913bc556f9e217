//! The order that a subquery's or a view's `ORDER BY` gives to the query around it.
//!
//! Spark keeps that order through filters, projections and generators, so the result, a `LIMIT`
//! and functions such as `first` and `collect_list` see it. DataFusion drops such a sort, or
//! shuffles its batches among threads. So the sort keys are carried up as extra columns, and
//! whatever depends on the order asks for it by those.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr, Unnest, WindowFrameUnits,
    WindowFunctionDefinition,
};

use super::{any_part, columns_of, named, number_rows, projection, rename};
use crate::names::fresh_name;
use crate::operators::access::element_positions;

/// The same rows, with a sort on top if one further down has ordered them.
pub(crate) fn restore_order(plan: LogicalPlan) -> Result<LogicalPlan> {
    if ends_in_sort(&plan) {
        return Ok(plan);
    }
    Ok(carry_keys(&plan)?.map_or(plan, |(input, keys)| sorted_by(input, keys)))
}

pub(super) fn sorted_by(input: LogicalPlan, keys: Vec<SortExpr>) -> LogicalPlan {
    LogicalPlan::Sort(Sort {
        expr: keys,
        input: Arc::new(input),
        fetch: None,
    })
}

/// Makes the aggregates in `exprs` that depend on the order of their rows follow that of `input`.
pub(crate) fn order_aggregates(input: LogicalPlan, exprs: Vec<&mut Expr>) -> Result<LogicalPlan> {
    let Some((sorted, keys)) = carry_keys_for(&input, &exprs, aggregate_follows_order)? else {
        return Ok(input);
    };
    // With the keys themselves, `first(a)` and `first(b)` could pick different rows of a tie.
    let (numbered, position) = number_rows(sorted, Vec::new(), keys)?;
    extend_order(exprs, aggregate_follows_order, &[position.sort(true, true)])?;
    Ok(numbered)
}

/// Makes the window functions in `exprs` break their ties by the order of `input`.
pub(crate) fn order_windows(input: LogicalPlan, exprs: Vec<&mut Expr>) -> Result<LogicalPlan> {
    let Some((sorted, keys)) = carry_keys_for(&input, &exprs, window_follows_order)? else {
        return Ok(input);
    };
    extend_order(exprs, window_follows_order, &keys)?;
    Ok(sorted)
}

/// Whether `expr` is an aggregate whose result depends on the order of its rows, such as `first`.
pub fn aggregate_follows_order(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(call)
        if !call.params.distinct && call.func.order_sensitivity().is_beneficial())
}

/// Ranks and `RANGE` frames treat the rows of a tie alike, so more keys would change them.
pub(super) fn window_follows_order(expr: &Expr) -> bool {
    const RANKS: [&str; 4] = ["cume_dist", "dense_rank", "percent_rank", "rank"];
    let Expr::WindowFunction(call) = expr else {
        return false;
    };
    let WindowFunction { fun, params } = call.as_ref();
    let frame = &params.window_frame;
    frame.units == WindowFrameUnits::Rows
        && match fun {
            WindowFunctionDefinition::WindowUDF(function) => !RANKS.contains(&function.name()),
            WindowFunctionDefinition::AggregateUDF(function) => {
                function.order_sensitivity().is_beneficial()
                    || !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
            }
        }
}

pub(super) type Carried = Option<(LogicalPlan, Vec<SortExpr>)>;

fn carry_keys_for(
    input: &LogicalPlan,
    exprs: &[&mut Expr],
    follows_order: fn(&Expr) -> bool,
) -> Result<Carried> {
    match exprs.iter().any(|expr| any_part(expr, follows_order)) {
        true => carry_keys(input),
        false => Ok(None),
    }
}

fn extend_order(
    exprs: Vec<&mut Expr>,
    follows_order: fn(&Expr) -> bool,
    keys: &[SortExpr],
) -> Result<()> {
    for expr in exprs {
        let extended = std::mem::take(expr).transform_up(|mut part| {
            let is_extended = follows_order(&part);
            match &mut part {
                _ if !is_extended => {}
                Expr::AggregateFunction(call) => call.params.order_by.extend_from_slice(keys),
                Expr::WindowFunction(call) => call.params.order_by.extend_from_slice(keys),
                _ => {}
            }
            Ok(Transformed::new_transformed(part, is_extended))
        })?;
        *expr = extended.data;
    }
    Ok(())
}

fn ends_in_sort(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Limit(limit) => matches!(limit.input.as_ref(), LogicalPlan::Sort(_)),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

/// `plan` with more columns, and the keys among those by which its rows are ordered. `None` if
/// the rows have no order.
#[recursive::recursive]
pub(super) fn carry_keys(plan: &LogicalPlan) -> Result<Carried> {
    let keeps_order = match plan {
        LogicalPlan::Sort(sort) => return expose_keys(plan, sort),
        LogicalPlan::Limit(limit) => match limit.input.as_ref() {
            // The two stay together, which makes them a top-k.
            LogicalPlan::Sort(sort) => return expose_keys(plan, sort),
            _ => true,
        },
        // These joins stand for the subqueries in a filter or a select list.
        LogicalPlan::Join(join) => matches!(
            join.join_type,
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
        ),
        LogicalPlan::Window(window) => !window.window_expr.iter().any(|expr| any_part(expr, sorts)),
        LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => true,
        _ => false,
    };
    if !keeps_order {
        return Ok(None);
    }
    let Some((input, mut keys)) = carry_keys(plan.inputs()[0])? else {
        return Ok(None);
    };
    let carried = match plan {
        LogicalPlan::Projection(step) => {
            let keys = keys.iter().map(|key| key.expr.clone());
            projection(input, step.expr.iter().cloned().chain(keys).collect())?
        }
        LogicalPlan::Unnest(unnest) => return unnest_in_order(unnest, input, keys),
        LogicalPlan::SubqueryAlias(alias) => {
            for key in &mut keys {
                if let Expr::Column(column) = &mut key.expr {
                    column.relation = Some(alias.alias.clone());
                }
            }
            with_first_input(plan, input)?
        }
        _ => with_first_input(plan, input)?,
    };
    Ok(Some((carried, keys)))
}

fn sorts(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(call) if !call.params.order_by.is_empty())
}

fn expose_keys(sorted: &LogicalPlan, sort: &Sort) -> Result<Carried> {
    let values = sort.expr.iter().map(|key| key.expr.clone());
    if values.clone().any(|value| value.is_volatile()) {
        return Ok(None);
    }
    let (values, columns) = rename("order", values);
    let plan = projection(sorted.clone(), [columns_of(sorted), values].concat())?;
    let keys = sort.expr.iter().zip(columns);
    let keys = keys.map(|(key, column)| key.with_expr(column));
    Ok(Some((plan, keys.collect())))
}

/// The elements of one row follow each other by their position.
fn unnest_in_order(
    unnest: &Unnest,
    input: LogicalPlan,
    mut keys: Vec<SortExpr>,
) -> Result<Carried> {
    let mut arrays = unnest.exec_columns.clone();
    let first = Expr::Column(arrays[0].clone());
    if !matches!(first.get_type(input.schema())?, DataType::List(_)) {
        return Ok(None);
    }
    let position = fresh_name("position");
    let mut columns = columns_of(&input);
    columns.push(element_positions(first).expr.alias(&position));
    arrays.push(Column::new_unqualified(&position));
    keys.push(named(position).sort(true, true));
    let plan = LogicalPlanBuilder::from(projection(input, columns)?)
        .unnest_columns_with_options(arrays, unnest.options.clone())?
        .build()?;
    Ok(Some((plan, keys)))
}

fn with_first_input(node: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    let mut first = Some(input);
    let replace = |own| Ok(first.take().map_or(Transformed::no(own), Transformed::yes));
    node.clone().map_children(replace)?.data.recompute_schema()
}
