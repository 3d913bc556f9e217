//! A fence against those of DataFusion's simplifications that forget nulls.
//!
//! It takes `x NOT IN (1) OR x NOT IN (2)` for true, `x IN (1) AND x IN (2)` for false and `x ^ x`
//! for zero, though each is null where `x` is. So lists, and the runs of `OR` that it makes lists
//! of, are fenced off, except where null and false mean the same. So is `<=>`, [for joins](crate::repair).

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::kernel::{Kernel, apply};
use crate::types::Arg;

const NAME: &str = "as_written";
/// A `NOT IN` of up to so many items becomes inequalities, by which scans skip files.
const MAX_INEQUALITIES: usize = 16;
/// The optimizer takes quadratic time in the terms of `AND` that it sees.
const MAX_OPEN_TERMS: usize = 128;

pub(crate) fn opaque(value: Arg) -> Arg {
    apply(Identity, vec![value.expr], value.data_type)
}

/// `left <=> right` of two values that a join could take for keys.
pub(crate) fn null_safe_equal(left: Expr, right: Expr) -> Expr {
    opaque(Arg::boolean(binary_expr(
        left,
        Operator::IsNotDistinctFrom,
        right,
    )))
    .expr
}

/// What stands behind a fence, or `expr` itself.
pub fn unfenced(expr: &Expr) -> &Expr {
    match expr {
        Expr::ScalarFunction(call) if call.name() == NAME => unfenced(&call.args[0]),
        other => other,
    }
}

/// Opens the fences that a filter does not need, so that scans and joins see its terms.
pub(crate) fn as_filter(condition: Expr) -> Expr {
    let mut terms = split_conjunction_owned(open(condition, false));
    let all = |terms: Vec<Expr>| terms.into_iter().tree_reduce(Expr::and);
    let rest = all(terms.split_off(terms.len().min(MAX_OPEN_TERMS)));
    terms.extend(rest.map(|rest| opaque(Arg::boolean(rest)).expr));
    all(terms).unwrap_or_default()
}

#[recursive::recursive]
fn open(expr: Expr, negated: bool) -> Expr {
    match expr {
        Expr::ScalarFunction(mut call) if call.name() == NAME => open(call.args.remove(0), negated),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::IsNotDistinctFrom,
            right,
        }) if !negated && left.as_literal().is_none() && right.as_literal().is_none() => {
            null_safe_equal(*left, *right)
        }
        Expr::Not(inner) => open(*inner, !negated),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::And | Operator::Or),
            right,
        }) => {
            let op = if (op == Operator::And) == negated {
                Operator::Or
            } else {
                Operator::And
            };
            binary_expr(open(*left, negated), op, open(*right, negated))
        }
        Expr::InList(test) => open_list(InList {
            negated: test.negated != negated,
            ..test
        }),
        other if negated => !other,
        other => other,
    }
}

fn open_list(test: InList) -> Expr {
    let is_constant = test.list.iter().all(|item| item.as_literal().is_some());
    if is_constant && !test.negated {
        return Expr::InList(test);
    }
    if test.negated && test.list.len() <= MAX_INEQUALITIES && !test.expr.is_volatile() {
        let differs = |item| test.expr.as_ref().clone().not_eq(item);
        return test
            .list
            .into_iter()
            .map(differs)
            .tree_reduce(Expr::and)
            .unwrap_or_default();
    }
    opaque(Arg::boolean(Expr::InList(test))).expr
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity;

impl Kernel for Identity {
    fn name(&self) -> &str {
        NAME
    }

    fn makes_nulls(&self) -> bool {
        false
    }

    fn invoke(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::clone(&args[0]))
    }
}
