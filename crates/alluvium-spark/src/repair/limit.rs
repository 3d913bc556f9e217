//! DataFusion moves a sort down a plan, and takes along the number of rows that a limit on the
//! way keeps. It forgets that limit's `OFFSET`, or sorts below one that has no number, and rows go
//! missing (apache/datafusion#24958). A sort cannot pass columns that are computed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Limit, LogicalPlan};

use super::constants::hide_all;
use crate::plan::max_rows;

/// Hides the columns of each limit below `node`, if `node` may ask for sorted rows.
pub(super) fn shield_from_sorts(node: LogicalPlan) -> Result<LogicalPlan> {
    if !may_sort(&node) {
        return Ok(node);
    }
    let shield = |below: LogicalPlan| match &below {
        LogicalPlan::Limit(limit) if max_rows(&limit.input).is_none_or(|rows| rows > 1) => {
            let hidden = hide_all(below)?.data;
            Ok(Transformed::new(hidden, true, TreeNodeRecursion::Jump))
        }
        // It has shielded the limits below it.
        _ if may_sort(&below) => Ok(Transformed::new(below, false, TreeNodeRecursion::Jump)),
        _ => Ok(Transformed::no(below)),
    };
    node.map_children(|input| input.transform_down(shield))
        .data()
}

/// DataFusion also drops the sort below an `OFFSET` once a projection between the two has dropped
/// the sort's key (apache/datafusion#26763). So that projection moves above the limit.
pub(super) fn keep_next_to_sort(limit: Limit) -> Result<LogicalPlan> {
    let mut inputs = std::iter::successors(Some(limit.input.as_ref()), |node| match node {
        LogicalPlan::Projection(step) => Some(step.input.as_ref()),
        _ => None,
    });
    let is_sorted = inputs.any(|node| matches!(node, LogicalPlan::Sort(_)));
    match limit.input.as_ref() {
        LogicalPlan::Projection(step) if is_sorted => {
            let mut step = step.clone();
            let input = step.input;
            step.input = Arc::new(keep_next_to_sort(Limit { input, ..limit })?);
            Ok(LogicalPlan::Projection(step))
        }
        _ => Ok(LogicalPlan::Limit(limit)),
    }
}

fn may_sort(node: &LogicalPlan) -> bool {
    matches!(
        node,
        LogicalPlan::Sort(_) | LogicalPlan::Window(_) | LogicalPlan::Join(_)
    )
}
