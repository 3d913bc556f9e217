//! A workaround for DataFusion's physical filter pushdown, which matches columns by name. If a join
//! outputs two columns of one name, such as `s.id` and `t.id`, a filter can land on the wrong one.
//!
//! The binder gives all its columns distinct names. This protects MERGE, whose clauses name both
//! sides, and the host's SQL.

use datafusion::common::config::OptimizerOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{LogicalPlan, lit, when};
use itertools::Itertools;

/// Keeps static and dynamic filters from being pushed into a join with repeated column names.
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
                // DataFusion does not push down a volatile filter, so make the predicate volatile.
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
