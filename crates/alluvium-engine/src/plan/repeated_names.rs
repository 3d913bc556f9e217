//! DataFusion moves a physical filter down a plan by the names of its columns. Where a join gives
//! two columns of one name, as `s.id` and `t.id` are, the filter can land on the wrong one.
//!
//! The binder's own columns all have different names. This protects MERGE, whose clauses name
//! both sides, and the host's SQL.

use datafusion::common::config::OptimizerOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{LogicalPlan, lit, when};
use itertools::Itertools;

/// Keeps filters from passing such joins.
pub(crate) fn protect(plan: LogicalPlan, options: &mut OptimizerOptions) -> Result<LogicalPlan> {
    let protected = plan.transform_up_with_subqueries(|mut node| {
        let pushes_filter = matches!(
            node,
            LogicalPlan::Filter(_)
                | LogicalPlan::Join(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Aggregate(_)
        );
        if !pushes_filter || !node.inputs().into_iter().any(repeats_a_name) {
            return Ok(Transformed::no(node));
        }
        match &mut node {
            LogicalPlan::Filter(filter) => {
                // A volatile filter stays where it is.
                let always = random().gt_eq(lit(0.0));
                filter.predicate = when(always, std::mem::take(&mut filter.predicate)).end()?;
                return Ok(Transformed::yes(node));
            }
            LogicalPlan::Join(_) => options.enable_join_dynamic_filter_pushdown = false,
            LogicalPlan::Sort(_) => options.enable_topk_dynamic_filter_pushdown = false,
            _ => options.enable_aggregate_dynamic_filter_pushdown = false,
        }
        Ok(Transformed::no(node))
    })?;
    Ok(protected.data)
}

fn repeats_a_name(plan: &LogicalPlan) -> bool {
    let repeats = |node: &LogicalPlan| {
        let mut names = node.schema().fields().iter().map(|field| field.name());
        Ok(matches!(node, LogicalPlan::Join(_)) && !names.all_unique())
    };
    plan.exists(repeats).unwrap_or(true)
}
