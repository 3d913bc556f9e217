//! Windows whose peers DataFusion miscounts, or whose results it wrongly takes for sorted.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, lit,
};

use super::constants::hide_columns;
use crate::names::fresh_name;
use crate::plan::{any_part, projection};

pub(super) fn settle(window: Window) -> Result<LogicalPlan> {
    // It takes a running `min` or `max` for sorted with its nulls last, though they come first.
    let results = window.input.schema().fields().len()..window.schema.fields().len();
    let has_aggregate = window.window_expr.iter().any(|function| {
        any_part(function, |part| {
            matches!(part, Expr::WindowFunction(call)
                if matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_)))
        })
    });
    let at_risk = if has_aggregate { results } else { 0..0 };
    hide_columns(settle_frames(window)?, at_risk)
}

fn settle_frames(window: Window) -> Result<LogicalPlan> {
    let (names, mut functions) = (NamePreserver::new_for_projection(), Vec::new());
    for function in &window.window_expr {
        let settled = (function.clone())
            .transform_up(|part| find_peers_by_equality(part, window.input.schema()))?;
        functions.push(names.save(function).restore(settled.data));
    }
    functions.extend(
        window
            .window_expr
            .iter()
            .find_map(call_over_whole_partition),
    );
    if functions == window.window_expr {
        return Ok(LogicalPlan::Window(window));
    }
    let columns = window.schema.columns().into_iter().map(Expr::Column);
    let settled = Window::try_new(functions, window.input)?;
    projection(LogicalPlan::Window(settled), columns.collect())
}

/// A `RANGE` frame orders the nulls inside an array or a struct unlike the sort does
/// (apache/datafusion#26067). Such keys take no distances, so `GROUPS` means the same.
fn find_peers_by_equality(mut part: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut part else {
        return Ok(Transformed::no(part));
    };
    let (keys, frame) = (&call.params.order_by, &mut call.params.window_frame);
    let mut types = keys.iter().map(|key| key.expr.get_type(schema));
    if frame.units != WindowFrameUnits::Range || !types.any(|t| t.is_ok_and(|t| t.is_nested())) {
        return Ok(Transformed::no(part));
    }
    let bound = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::Preceding(_) => WindowFrameBound::Preceding(ScalarValue::UInt64(None)),
        WindowFrameBound::Following(_) => WindowFrameBound::Following(ScalarValue::UInt64(None)),
        WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
    };
    let (start, end) = (bound(&frame.start_bound), bound(&frame.end_bound));
    *frame = WindowFrame::new_bounds(WindowFrameUnits::Groups, start, end);
    Ok(Transformed::yes(part))
}

/// Rows with a null key are each other's frame, also if that ends `n PRECEDING`, but DataFusion
/// answers before all of them have come (apache/datafusion#25860). This call beside such a frame
/// makes it wait for the whole partition. It may turn a frame around, so `n FOLLOWING` counts too.
fn call_over_whole_partition(function: &Expr) -> Option<Expr> {
    let Expr::WindowFunction(call) = function.clone().unalias() else {
        return None;
    };
    let frame = &call.params.window_frame;
    let lies_aside = matches!(frame.end_bound, WindowFrameBound::Preceding(_))
        || matches!(frame.start_bound, WindowFrameBound::Following(_));
    if frame.units != WindowFrameUnits::Range || !lies_aside {
        return None;
    }
    let mut count = WindowFunction::new(count_udaf(), vec![lit(1_i64)]);
    count.params = WindowFunctionParams {
        partition_by: call.params.partition_by,
        order_by: call.params.order_by,
        ..count.params
    };
    Some(Expr::from(count).alias(fresh_name("partition_size")))
}
