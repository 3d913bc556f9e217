//! Spark stops at the first term of `AND` or `OR` that decides, so `b <> 0 AND a / b > 1` never
//! divides by zero. DataFusion computes all terms for all rows, unless a `CASE` holds one back.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{Case, Expr, LogicalPlan, Operator, binary_expr};
use itertools::Itertools;

use crate::plan::any_part;

/// So many terms before one that can fail are repeated as its guard.
const MAX_GUARDS: usize = 32;

/// The optimizer merges filters, and turns a boolean `CASE` into `AND` and `OR`, so a guard that
/// came before it would be lost.
pub(super) fn guard_failing_terms(node: LogicalPlan) -> Result<LogicalPlan> {
    let is_filter = match node {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => true,
        LogicalPlan::Projection(_) => false,
        _ => return Ok(node),
    };
    let names = NamePreserver::new(&node);
    let guarded = node.map_expressions(|expr| {
        if !can_fail(&expr) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(guard(expr, is_filter)?)))
    })?;
    Ok(guarded.data)
}

pub(super) fn can_fail(expr: &Expr) -> bool {
    any_part(
        expr,
        |part| matches!(part, Expr::ScalarFunction(f) if f.name().starts_with("checked_")),
    )
}

/// In a filter, a null term of `AND` decides as a false one does.
#[recursive::recursive]
fn guard(expr: Expr, is_filter: bool) -> Result<Expr> {
    let op = match &expr {
        Expr::BinaryExpr(run) if matches!(run.op, Operator::And | Operator::Or) => run.op,
        _ => {
            return Ok(expr
                .map_children(|part| guard(part, false).map(Transformed::yes))?
                .data);
        }
    };
    let terms = split_binary_owned(expr, op);
    let whole = |terms: Vec<Expr>| {
        terms
            .into_iter()
            .tree_reduce(|left, right| binary_expr(left, op, right))
    };
    let (mut safe, mut failing) = (Vec::new(), Vec::new());
    for term in terms {
        match can_fail(&term) {
            true => failing.push(guard(term, is_filter)?),
            false => safe.push(term),
        }
    }
    // The optimizer may have moved terms, so each safe one guards, wherever it stands.
    let repeatable = safe.iter().filter(|term| !term.is_volatile());
    let guards = whole(repeatable.take(MAX_GUARDS).cloned().collect());
    let is_open = |term: Expr| match op {
        Operator::And if is_filter => term,
        Operator::And => term.is_not_false(),
        _ => term.is_not_true(),
    };
    let (mut earlier, mut terms) = (Vec::from_iter(guards), safe);
    for term in failing {
        let held =
            earlier
                .iter()
                .rev()
                .take(MAX_GUARDS)
                .fold(term.clone(), |held, guard: &Expr| {
                    let branch = (Box::new(is_open(guard.clone())), Box::new(held));
                    Expr::Case(Case::new(None, vec![branch], None))
                });
        if earlier.len() < MAX_GUARDS && !term.is_volatile() {
            earlier.push(term);
        }
        terms.push(held);
    }
    Ok(whole(terms).unwrap_or_default())
}
