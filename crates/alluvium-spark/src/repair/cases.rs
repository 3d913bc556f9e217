//! A `CASE` of simple parts, computed for all rows at once.
//!
//! DataFusion filters the batch for each branch and then merges the pieces. That spares work where a
//! branch is costly or can fail, and takes three times as long where it is a constant or a column.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator, lit};
use serde::{Deserialize, Serialize};

use crate::columns::output::gather;
use crate::kernel::{Kernel, apply, row_count};
use crate::plan::any_part;

/// With one branch DataFusion is as fast, and with many it gains by skipping the later conditions.
const BRANCHES: std::ops::RangeInclusive<usize> = 2..=12;

pub(super) fn compute_at_once(node: LogicalPlan) -> Result<LogicalPlan> {
    let schema = match &node {
        LogicalPlan::Projection(step) => step.input.schema().clone(),
        _ => return Ok(node),
    };
    let names = NamePreserver::new(&node);
    let replaced = node.map_expressions(|expr| {
        if !any_part(
            &expr,
            |part| matches!(part, Expr::Case(case) if is_simple(case)),
        ) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let replaced = expr.transform_up(|part| replace(part, &schema))?;
        Ok(replaced.update_data(|expr| name.restore(expr)))
    })?;
    Ok(replaced.data)
}

fn is_simple(case: &Case) -> bool {
    let is_value = |expr: &Expr| matches!(expr, Expr::Column(_) | Expr::Literal(..));
    let computes = |part: &Expr| match part {
        Expr::BinaryExpr(test) => !matches!(
            test.op,
            Operator::And
                | Operator::Or
                | Operator::Eq
                | Operator::NotEq
                | Operator::Lt
                | Operator::LtEq
                | Operator::Gt
                | Operator::GtEq
        ),
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Not(_) => false,
        other => !is_value(other),
    };
    let mut branches = case.when_then_expr.iter();
    case.expr.is_none()
        && BRANCHES.contains(&branches.len())
        && branches.all(|(when, then)| !any_part(when, computes) && is_value(then))
        && case.else_expr.as_deref().is_none_or(is_value)
}

fn replace(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (case, result) = match &expr {
        Expr::Case(case) if is_simple(case) => (case, expr.get_type(schema)?),
        _ => return Ok(Transformed::no(expr)),
    };
    let (conditions, mut values): (Vec<_>, Vec<_>) = (case
        .when_then_expr
        .iter()
        .map(|(when, then)| (when.clone().is_true(), *then.clone())))
    .unzip();
    values.push(
        case.else_expr
            .as_deref()
            .cloned()
            .unwrap_or(lit(ScalarValue::try_from(&result)?)),
    );
    let agree = values
        .iter()
        .all(|value| value.get_type(schema).is_ok_and(|own| own == result));
    if !agree || result.is_nested() || result.is_null() {
        return Ok(Transformed::no(expr));
    }
    let call = apply(FirstMatch, [conditions, values].concat(), result).expr;
    Ok(match call.nullable(schema)? == expr.nullable(schema)? {
        true => Transformed::yes(call),
        false => Transformed::no(expr),
    })
}

/// Takes conditions that are never null, a value for each, and one more for the other rows.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FirstMatch;

impl Kernel for FirstMatch {
    fn name(&self) -> &str {
        "first_match"
    }

    fn makes_nulls(&self) -> bool {
        false
    }

    fn is_strict(&self) -> bool {
        false
    }

    fn invoke(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let ((conditions, values), rows) = (args.split_at(args.len() / 2), row_count(args));
        let mut branches = vec![conditions.len(); rows];
        for (branch, holds) in conditions.iter().enumerate().rev() {
            match holds.as_boolean().values() {
                all if all.len() < rows && all.value(0) => branches.fill(branch),
                some => some.set_indices().for_each(|row| branches[row] = branch),
            }
        }
        let masks: Vec<_> = values
            .iter()
            .map(|own| if own.len() == 1 { 0 } else { usize::MAX })
            .collect();
        let picks = branches.into_iter().enumerate();
        gather(
            values,
            picks
                .map(|(row, branch)| (branch, row & masks[branch]))
                .collect(),
        )
    }
}
