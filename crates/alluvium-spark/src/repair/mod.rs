//! Changes to an optimized plan, without which DataFusion's physical planning gives wrong rows or
//! needless errors. They come last, since the optimizer would undo them.

pub(crate) mod constants;
mod guard;
mod join;

use datafusion::common::config::OptimizerOptions;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

use crate::error::Result;

/// Repairs `plan`, and turns off those `options` that it cannot bear.
pub fn repair(plan: LogicalPlan, options: &mut OptimizerOptions) -> Result<LogicalPlan> {
    let mut has_top_k = false;
    plan.apply_with_subqueries(|node| {
        has_top_k |= matches!(node, LogicalPlan::Sort(sort) if sort.fetch.is_some());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let repaired = plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::Join(join) = &mut node {
            join::settle_keys(join, options)?;
        }
        node = guard::guard_failing_terms(node)?;
        if let LogicalPlan::Join(join) = &mut node {
            join::pin_filter(join)?;
        }
        constants::hide(node, has_top_k).map(Transformed::yes)
    })?;
    Ok(repaired.data)
}
