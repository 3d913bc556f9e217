//! Which expressions Spark takes for the same, as it does `a + b` and `b + a`.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};

/// Whether the two differ at most in the order of operands that commute.
pub(super) fn is_equivalent(key: &Expr, other: &Expr) -> bool {
    if key == other {
        return true;
    }
    let parts = count_parts(key, usize::MAX);
    parts > 2
        && parts == count_parts(other, parts + 1)
        && matches!((in_fixed_order(key), in_fixed_order(other)), (Ok(a), Ok(b)) if a == b)
}

fn count_parts(expr: &Expr, most: usize) -> usize {
    let mut count = 0;
    let counted = expr.apply(|_| {
        count += 1;
        Ok(match count < most {
            true => TreeNodeRecursion::Continue,
            false => TreeNodeRecursion::Stop,
        })
    });
    counted.map_or(0, |_| count)
}

/// A form that serves only to be compared.
fn in_fixed_order(expr: &Expr) -> Result<Expr> {
    let sort = |operands: &mut Vec<Expr>| operands.sort_by_cached_key(Expr::to_string);
    let reorder = |part: Expr| {
        Ok(Transformed::yes(match part {
            Expr::ScalarFunction(mut call) if commutes(&call) => {
                let operands = call.args.into_iter().flat_map(|operand| match operand {
                    Expr::ScalarFunction(inner) if inner.func == call.func => inner.args,
                    other => vec![other],
                });
                call.args = operands.collect();
                sort(&mut call.args);
                Expr::ScalarFunction(call)
            }
            Expr::BinaryExpr(BinaryExpr { op, .. }) if is_associative(op) => {
                let mut operands = split_binary_owned(part, op);
                sort(&mut operands);
                let joined = operands.into_iter().reduce(|a, b| binary_expr(a, op, b));
                joined.unwrap_or_default()
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op.swap() {
                Some(swapped) if left.to_string() > right.to_string() => {
                    binary_expr(*right, swapped, *left)
                }
                _ => binary_expr(*left, op, *right),
            },
            Expr::InList(mut test) => {
                sort(&mut test.list);
                Expr::InList(test)
            }
            other => other,
        }))
    };
    expr.clone().transform_up(reorder).data()
}

/// A month and a day added to a date do not commute, so only sums of numbers count.
fn commutes(call: &ScalarFunction) -> bool {
    let name = call.name();
    match name
        .trim_start_matches("checked_")
        .trim_start_matches("try_")
    {
        "add" | "multiply" => (call.func.return_type(&[])).is_ok_and(|result| result.is_numeric()),
        name => matches!(name, "greatest" | "least"),
    }
}

fn is_associative(op: Operator) -> bool {
    use Operator::*;
    matches!(op, And | Or | BitwiseAnd | BitwiseOr | BitwiseXor)
}
