//! The physical optimizations that give wrong rows for some shapes of plan, and are off for those.

use datafusion::common::config::OptimizerOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

pub(super) fn turn_off_unsound(plan: &LogicalPlan, options: &mut OptimizerOptions) -> Result<()> {
    let mut windows = 0;
    plan.apply_with_subqueries(|node| {
        windows += usize::from(matches!(node, LogicalPlan::Window(_)));
        options.enable_topk_aggregation &= bears_top_k_aggregation(node);
        match node {
            // `DISTINCT ... LIMIT` fails if its input turns out to be sorted
            // (apache/datafusion#25349).
            LogicalPlan::Sort(_) | LogicalPlan::Window(_) => {
                options.enable_distinct_aggregation_soft_limit = false;
            }
            // The filter of `max(a), max(b)` skips the rows with a small `a` until it has seen
            // a `b` (apache/datafusion#25579).
            LogicalPlan::Aggregate(totals) if totals.group_expr.is_empty() => {
                options.enable_aggregate_dynamic_filter_pushdown &= totals.aggr_expr.len() < 2;
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    // A limit that moves below two windows must grow by what both look ahead, but DataFusion
    // grows it only by the larger (apache/datafusion#26773).
    options.enable_window_limits &= windows < 2;
    Ok(())
}

/// For `ORDER BY max(x) LIMIT n`, DataFusion keeps only n groups, even if a node between needs
/// them all. Its table of groups also never finds a NaN again (apache/datafusion#26445).
fn bears_top_k_aggregation(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Window(_) | LogicalPlan::Unnest(_) | LogicalPlan::Union(_) => false,
        LogicalPlan::Aggregate(groups) => {
            let mut columns = groups.schema.fields().iter();
            !columns.any(|column| column.data_type().is_floating())
        }
        _ => true,
    }
}
