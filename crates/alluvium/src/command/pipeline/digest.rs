//! Tells whether a stored query still means what it did at the last refresh.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use regex::{Captures, Regex};
use twox_hash::XxHash3_128;

/// Covers the views that `query` reads, its types, and the time where it asks for that.
pub(super) fn of(query: &LogicalPlan) -> String {
    // Versions of tables and numbers of columns differ each time that a query is bound.
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"@v\d+|#(\d+)").expect("a valid pattern"));
    let (shown, mut numbers) = (query.display_indent_schema().to_string(), HashMap::new());
    let renumber = |found: &Captures| {
        let next = numbers.len();
        numbers
            .entry(found.get(1).map(|number| number.as_str().to_owned()))
            .or_insert_with(|| format!("#{next}"))
            .clone()
    };
    let mut text = NUMBER.replace_all(&shown, renumber).into_owned();
    // A string may look like such a number.
    let _ = query.apply_with_subqueries(|node| {
        node.apply_expressions(|root| {
            root.apply(|expr| {
                if let Expr::Literal(value, _) = expr {
                    text += &format!("\n{value:?}");
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    format!("{:032x}", XxHash3_128::oneshot(text.as_bytes()))
}
