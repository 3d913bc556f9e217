//! Answering `min` and `max` from the file statistics in the log.
//!
//! This is safe only if nothing is computed between the scan and the aggregate: DataFusion casts a
//! column's bounds along with it, which is wrong for a cast that changes the order.

use std::sync::Arc;

use alluvium_exec::scan::DeltaScan;
use alluvium_exec::{Source, source_as};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Makes the Delta scans below each eligible ungrouped aggregate report exact bounds.
pub(crate) fn offer(plan: LogicalPlan) -> Result<LogicalPlan> {
    let offered = plan.transform_down_with_subqueries(|node| match &node {
        LogicalPlan::Aggregate(all) if all.group_expr.is_empty() && is_plain(&node) => {
            node.transform_up(with_exact_bounds)
        }
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(offered.data)
}

fn is_plain(plan: &LogicalPlan) -> bool {
    let computes = |part: &Expr| {
        Ok(!matches!(
            part,
            Expr::Alias(_) | Expr::Column(_) | Expr::Literal(..) | Expr::AggregateFunction(_)
        ))
    };
    let is_other = |node: &LogicalPlan| {
        Ok(match node {
            LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_) => false,
            LogicalPlan::Aggregate(_) | LogicalPlan::Projection(_) => node
                .expressions()
                .iter()
                .any(|expr| expr.exists(computes).unwrap_or(true)),
            _ => true,
        })
    };
    !plan.exists(is_other).unwrap_or(true)
}

fn with_exact_bounds(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &mut node
        && let Some(table) = source_as::<DeltaScan>(&scan.source)
    {
        scan.source = provider_as_source(
            Arc::unwrap_or_clone(table)
                .with_exact_bounds()
                .into_provider(),
        );
        return Ok(Transformed::yes(node));
    }
    Ok(Transformed::no(node))
}
