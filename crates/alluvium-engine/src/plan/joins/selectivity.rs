//! The share of rows that a filter keeps: from a column's bounds where it has them, and else by rule of thumb.

use std::collections::BTreeMap;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};

use super::estimate::{Estimate, as_number, column_of};

const ONE_VALUE: f64 = 0.1;
pub(super) const OTHER_CONDITION: f64 = 0.3;

#[recursive::recursive]
pub(super) fn selectivity(condition: &PhysicalExprRef, input: &Estimate) -> f64 {
    // The two ends of a range are not independent.
    let (mut ranges, mut share) = (BTreeMap::new(), 1.0);
    for term in split_conjunction(condition) {
        match bound_of(term, input) {
            Some((column, (from, to))) => {
                let (least, greatest) = ranges.entry(column).or_insert((from, to));
                (*least, *greatest) = (from.max(*least), to.min(*greatest));
            }
            None => share *= of_term(term, input),
        }
    }
    for (column, (from, to)) in ranges {
        if let Some((least, greatest)) = input.columns[column].bounds {
            share *= (to.min(greatest) - from.max(least) + 1.0).max(1.0) / (greatest - least + 1.0);
        }
    }
    share.min(1.0)
}

/// The column that `term` compares with a constant, and the range that it leaves, if that column has bounds.
fn bound_of(term: &PhysicalExprRef, input: &Estimate) -> Option<(usize, (f64, f64))> {
    let test = term.downcast_ref::<BinaryExpr>()?;
    let column = column_of(test.left()).filter(|column| input.columns[*column].bounds.is_some())?;
    let value = as_number(test.right().downcast_ref::<Literal>()?.value())?;
    let range = match test.op() {
        Operator::Lt => (f64::MIN, value - 1.0),
        Operator::LtEq => (f64::MIN, value),
        Operator::Gt => (value + 1.0, f64::MAX),
        Operator::GtEq => (value, f64::MAX),
        _ => return None,
    };
    Some((column, range))
}

fn of_term(term: &PhysicalExprRef, input: &Estimate) -> f64 {
    let one_value = |of: &PhysicalExprRef| {
        input
            .key(of)
            .values
            .distinct()
            .map_or(ONE_VALUE, f64::recip)
    };
    if let Some(test) = term.downcast_ref::<BinaryExpr>() {
        return match test.op() {
            Operator::Or => {
                let [a, b] = [test.left(), test.right()].map(|side| selectivity(side, input));
                a + b - a * b
            }
            Operator::Eq | Operator::IsNotDistinctFrom => one_value(test.left()),
            Operator::NotEq | Operator::IsDistinctFrom => 1.0 - ONE_VALUE,
            _ => OTHER_CONDITION,
        };
    }
    if let Some(test) = term.downcast_ref::<InListExpr>() {
        let listed = (test.list().len() as f64 * one_value(test.expr())).min(1.0 - OTHER_CONDITION);
        return if test.negated() { 1.0 - listed } else { listed };
    }
    match term.downcast_ref::<NotExpr>() {
        Some(not) => (1.0 - selectivity(not.arg(), input)).max(ONE_VALUE),
        None if term.downcast_ref::<IsNotNullExpr>().is_some() => 1.0,
        None => OTHER_CONDITION,
    }
}
