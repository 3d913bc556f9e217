//! `AND`, `OR` and `CASE`.

use alluvium_sql::ast::{self, BinaryOperator};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr};
use itertools::Itertools;

use super::scope::Scope;
use super::{limits, operands};
use crate::cast::cast_arg;
use crate::coerce::unify;
use crate::error::{Result, invalid_query};
use crate::plan::{any_part, has_subquery};
use crate::types::{Arg, is_string, type_name};

/// So many terms before one that can fail are repeated as its guard.
const MAX_GUARDS: usize = 16;

impl Scope<'_> {
    /// An operand that is cast to BOOLEAN if it is a string.
    pub fn boolean(&self, expr: &ast::Expr, what: &str) -> Result<Expr> {
        let value = self.bind(expr)?;
        match &value.data_type {
            t if is_string(t) => Ok(cast_arg(value, &DataType::Boolean, self.zone())?.expr),
            _ => self.require_boolean(value, what, "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE"),
        }
    }

    pub fn condition(&self, expr: &ast::Expr, what: &str) -> Result<Expr> {
        self.require_boolean(
            self.bind(expr)?,
            what,
            "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN",
        )
    }

    /// A condition on one row, with no aggregate or window.
    pub fn row_condition(&self, expr: &ast::Expr, what: &str) -> Result<Expr> {
        let condition = self.condition(expr, what)?;
        operands::check_row_wise(&condition, what)?;
        Ok(condition)
    }

    pub fn require_boolean(&self, value: Arg, what: &str, class: &'static str) -> Result<Expr> {
        if !matches!(value.data_type, DataType::Boolean | DataType::Null) {
            let message = format!(
                "{what} must be boolean, but is {}.",
                type_name(&value.data_type)
            );
            return Err(invalid_query(class, message));
        }
        Ok(cast_arg(value, &DataType::Boolean, self.zone())?.expr)
    }

    /// A run of `AND`s or of `OR`s.
    pub fn connective(&self, run: &ast::Expr, op: &BinaryOperator) -> Result<Arg> {
        let what = format!("An operand of {op}");
        let terms = operands_of(run, op)
            .into_iter()
            .map(|term| self.boolean(term, &what));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        let op = if *op == BinaryOperator::And {
            Operator::And
        } else {
            Operator::Or
        };
        let guarded = (0..terms.len())
            .map(|at| guard(&terms[at.saturating_sub(MAX_GUARDS)..at], op, &terms[at]));
        let whole = guarded.tree_reduce(|left, right| binary_expr(left, op, right));
        let whole = whole.unwrap_or_else(crate::plan::null_boolean);
        limits::check_expr(&whole)?;
        Ok(Arg::boolean(whole))
    }

    pub fn case(
        &self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Arg> {
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let condition = |branch: &ast::CaseWhen| {
            let value = self.bind(&branch.condition)?;
            match &operand {
                Some(operand) => self.compare(operand.clone(), Operator::Eq, value),
                None => self.require_boolean(
                    value,
                    "The condition after WHEN",
                    "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
                ),
            }
        };
        let conditions = branches.iter().map(condition).collect::<Result<Vec<_>>>()?;
        let results = branches
            .iter()
            .map(|branch| &branch.result)
            .chain(otherwise);
        let (results, data_type) = unify("CASE", self.bind_all(results)?, self.zone())?;
        let mut results = results.into_iter().map(|result| Box::new(result.expr));
        let branches = conditions
            .into_iter()
            .map(Box::new)
            .zip(results.by_ref())
            .collect();
        let case = Expr::Case(Case::new(None, branches, results.next()));
        limits::check_expr(&case)?;
        Ok(Arg::new(case, data_type))
    }
}

/// The operands of a run of `op`, from left to right.
pub(super) fn operands_of<'a>(run: &'a ast::Expr, op: &BinaryOperator) -> Vec<&'a ast::Expr> {
    let (mut open, mut operands) = (vec![run], Vec::new());
    while let Some(expr) = open.pop() {
        match expr {
            ast::Expr::BinaryOp {
                left,
                op: own,
                right,
            } if own == op => open.extend([&**right, &**left]),
            operand => operands.push(operand),
        }
    }
    operands
}

/// Spark stops at the first term that decides, so `b <> 0 AND a / b > 1` never divides by zero.
/// DataFusion computes all terms for all rows, unless CASE holds one back.
fn guard(before: &[Expr], op: Operator, term: &Expr) -> Expr {
    let can_fail =
        |part: &Expr| matches!(part, Expr::ScalarFunction(f) if f.name().starts_with("checked_"));
    if !any_part(term, can_fail) || (op == Operator::And && may_be_join_key(term)) {
        return term.clone();
    }
    // A guard from another table would keep the term from being pushed to its own.
    let tables = tables_of(term);
    let is_guard = |other: &&Expr| {
        let is_local = || tables.is_empty() || tables_of(other).iter().all(|t| tables.contains(t));
        !has_subquery(other) && !other.is_volatile() && (op == Operator::Or || is_local())
    };
    let guards = before.iter().filter(is_guard).cloned();
    let Some(earlier) = guards.reduce(|left, right| binary_expr(left, op, right)) else {
        return term.clone();
    };
    let undecided = if op == Operator::And {
        earlier.is_not_false()
    } else {
        earlier.is_not_true()
    };
    let branch = (Box::new(undecided), Box::new(term.clone()));
    Expr::Case(Case::new(None, vec![branch], None))
}

fn may_be_join_key(term: &Expr) -> bool {
    let Expr::BinaryExpr(test) = term else {
        return false;
    };
    let reads_row = |side: &Expr| side.any_column_refs() || side.contains_outer();
    let tables = tables_of(term);
    let is_one_table = matches!(tables.as_slice(), [Some(_)]) && !term.contains_outer();
    matches!(test.op, Operator::Eq | Operator::IsNotDistinctFrom)
        && reads_row(&test.left)
        && reads_row(&test.right)
        && !is_one_table
}

fn tables_of(expr: &Expr) -> Vec<Option<&datafusion::common::TableReference>> {
    let tables = expr
        .column_refs()
        .into_iter()
        .map(|column| column.relation.as_ref());
    tables.unique().collect()
}
