//! Bounds on what a short text can expand to, through aliases and CTEs that use each other.

use alluvium_error::err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

const MAX_DEPTH: usize = 600;
const MAX_EXPR_NODES: usize = 500_000;
const MAX_PLAN_NODES: usize = 50_000;

pub(super) fn check_expr(expr: &Expr) -> Result<()> {
    check("An expression", expr, MAX_EXPR_NODES)
}

pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    let (what, mut nodes) = ("A common table expression or a function", 0);
    check(what, plan, MAX_PLAN_NODES)?;
    // Subqueries are no children of a node, but multiply like them.
    plan.apply_with_subqueries(|_| {
        nodes += 1;
        match nodes > MAX_PLAN_NODES {
            true => Err(too_complex(what, MAX_PLAN_NODES)),
            false => Ok(TreeNodeRecursion::Continue),
        }
    })
    .map(drop)
}

fn too_complex(what: &str, max_nodes: usize) -> DataFusionError {
    err!(
        QUERY_TOO_COMPLEX,
        "{what} expands to more than {MAX_DEPTH} levels or {max_nodes} parts. \
         Store a part of it in a table."
    )
    .into()
}

fn check<T: TreeNode>(what: &str, root: &T, max_nodes: usize) -> Result<()> {
    let (mut open, mut nodes) = (vec![(root, 1)], 0);
    while let Some((node, depth)) = open.pop() {
        nodes += 1;
        if depth > MAX_DEPTH || nodes > max_nodes {
            return Err(too_complex(what, max_nodes));
        }
        node.apply_children(|child| {
            open.push((child, depth + 1));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(())
}
