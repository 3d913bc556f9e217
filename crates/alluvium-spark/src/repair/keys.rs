//! DataFusion tracks which columns determine others, and drops a `DISTINCT`, a join, or a key of a
//! sort or a `GROUP BY` on those grounds. It tracks them wrongly through a second aggregate, an
//! outer join and a generator, so they are forgotten before each rule that would use them.

use std::sync::Arc;

use datafusion::common::FunctionalDependencies;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

/// The same plan, without functional dependencies in any schema.
pub fn forget_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let forget = |mut node: LogicalPlan| {
        let schema = match &mut node {
            LogicalPlan::Aggregate(node) => &mut node.schema,
            LogicalPlan::EmptyRelation(node) => &mut node.schema,
            LogicalPlan::Join(node) => &mut node.schema,
            LogicalPlan::Projection(node) => &mut node.schema,
            LogicalPlan::SubqueryAlias(node) => &mut node.schema,
            LogicalPlan::Union(node) => &mut node.schema,
            LogicalPlan::Unnest(node) => &mut node.schema,
            LogicalPlan::Window(node) => &mut node.schema,
            _ => return Ok(Transformed::no(node)),
        };
        if !schema.functional_dependencies().is_empty() {
            let keyless = FunctionalDependencies::empty();
            *schema = Arc::new(
                schema
                    .as_ref()
                    .clone()
                    .with_functional_dependencies(keyless)?,
            );
        }
        Ok(Transformed::no(node))
    };
    plan.transform_up_with_subqueries(forget).data()
}
