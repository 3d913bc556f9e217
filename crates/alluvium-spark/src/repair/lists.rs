//! DataFusion tests whether the items of `IN` are constants by computing them for no rows. A `CASE`
//! then gives one of its constants, which stands in for it from there on (apache/datafusion#26083).

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

use crate::plan::any_part;

/// Takes the items with a `CASE` out of their lists, and compares each by itself.
pub(super) fn compare_cases_apart(node: LogicalPlan) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&node);
    let rewritten = node.map_expressions(|expr| {
        if !any_part(&expr, is_at_risk) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let compared = expr.transform_up(|part| Ok(compare_apart(part)))?;
        Ok(compared.update_data(|expr| name.restore(expr)))
    })?;
    Ok(rewritten.data)
}

fn has_case(item: &Expr) -> bool {
    any_part(item, |part| matches!(part, Expr::Case(_)))
}

fn is_at_risk(expr: &Expr) -> bool {
    matches!(expr, Expr::InList(test) if test.list.iter().any(has_case))
}

fn compare_apart(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::InList(test) if test.list.iter().any(has_case) => {
            let (cases, rest): (Vec<_>, Vec<_>) = test.list.into_iter().partition(has_case);
            let value = || test.expr.as_ref().clone();
            let listed = (!rest.is_empty()).then(|| value().in_list(rest, false));
            let terms = listed
                .into_iter()
                .chain(cases.into_iter().map(|item| value().eq(item)));
            let found = terms.tree_reduce(Expr::or).unwrap_or_default();
            Transformed::yes(if test.negated { !found } else { found })
        }
        other => Transformed::no(other),
    }
}
