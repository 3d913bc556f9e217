//! Turns a predicate into a [`Condition`], under SQL's three-valued logic.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;

use super::Condition;
use super::operand::Operand;
use crate::scan::inputs::Inputs;

/// Longer lists are used only where a binary search can serve them.
const MAX_COMPARED_VALUES: usize = 64;

/// The results of a predicate that are looked for.
#[derive(Debug, Clone, Copy)]
pub(in crate::scan) struct Outcome {
    value: bool,
    or_null: bool,
}

impl Outcome {
    pub const TRUE: Self = Self {
        value: true,
        or_null: false,
    };
    pub const NOT_TRUE: Self = Self {
        value: false,
        or_null: true,
    };
    pub const NOT_FALSE: Self = Self {
        value: true,
        or_null: true,
    };

    fn negated_if(self, negated: bool) -> Self {
        Self {
            value: self.value != negated,
            ..self
        }
    }

    /// Which of `results` are this outcome.
    pub fn mask(self, results: &BooleanArray) -> BooleanBuffer {
        let equal = if self.value {
            results.values().clone()
        } else {
            !results.values()
        };
        match results.nulls() {
            None => equal,
            Some(valid) if self.or_null => &equal | &!valid.inner(),
            Some(valid) => &equal & valid.inner(),
        }
    }

    /// The condition for a predicate that is null on every row.
    fn of_null(self) -> Condition {
        if self.or_null {
            Condition::Always
        } else {
            Condition::Never
        }
    }
}

impl Condition {
    /// Met where some row may pass all `filters`, which are repeatable and bound to `inputs`.
    pub fn some_row_passes(filters: &[PhysicalExprRef], inputs: &Inputs) -> Self {
        let compiler = Compiler::new(inputs);
        Self::all(
            filters
                .iter()
                .map(|filter| compiler.compile(filter, Outcome::TRUE)),
        )
    }

    /// Met where some row may fail one of `filters`.
    pub fn some_row_fails(filters: &[PhysicalExprRef], inputs: &Inputs) -> Self {
        let compiler = Compiler::new(inputs);
        Self::any(
            filters
                .iter()
                .map(|filter| compiler.compile(filter, Outcome::NOT_TRUE)),
        )
    }
}

struct Compiler<'a> {
    inputs: &'a Inputs,
    schema: SchemaRef,
}

impl<'a> Compiler<'a> {
    fn new(inputs: &'a Inputs) -> Self {
        Self {
            inputs,
            schema: inputs.schema(),
        }
    }

    fn compile(&self, expr: &PhysicalExprRef, outcome: Outcome) -> Condition {
        let slots: Vec<usize> = collect_columns(expr)
            .iter()
            .map(|column| column.index())
            .collect();
        if slots
            .iter()
            .all(|slot| self.inputs[*slot].column.is_constant_per_file())
        {
            return Condition::Evaluate {
                expr: Arc::clone(expr),
                slots,
                outcome,
            };
        }
        self.by_shape(expr, outcome).unwrap_or(Condition::Always)
    }

    fn by_shape(&self, expr: &PhysicalExprRef, outcome: Outcome) -> Option<Condition> {
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            return match binary.op() {
                Operator::And | Operator::Or => Some(self.junction(expr, *binary.op(), outcome)),
                _ => self.binary(binary, outcome),
            };
        }
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return Some(self.compile(not.arg(), outcome.negated_if(true)));
        }
        if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            return Some(null_test(&self.operand(test.arg())?, outcome.value));
        }
        if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            return Some(null_test(&self.operand(test.arg())?, !outcome.value));
        }
        if let Some(list) = expr.downcast_ref::<InListExpr>() {
            return self.in_list(list, outcome.negated_if(list.negated()));
        }
        if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            return self.like(like, outcome.negated_if(like.negated()));
        }
        // A partitioned join's filter is a CASE with one branch for each partition.
        if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            let branches = case
                .when_then_expr()
                .iter()
                .map(|(_, then)| self.compile(then, outcome));
            let otherwise = case
                .else_expr()
                .map(|otherwise| self.compile(otherwise, outcome));
            return Some(Condition::any(
                branches.chain([otherwise.unwrap_or(outcome.of_null())]),
            ));
        }
        let operand = self.operand(expr)?;
        let equal = compare(&operand, Operator::Eq, outcome.value.into());
        Some(or_null(equal, &operand, outcome))
    }

    /// A chain of `op`, which is AND or OR. Generated SQL makes these too deep to recurse on.
    fn junction(&self, expr: &PhysicalExprRef, op: Operator, outcome: Outcome) -> Condition {
        let (mut pending, mut parts) = (vec![expr], Vec::new());
        while let Some(expr) = pending.pop() {
            match expr
                .downcast_ref::<BinaryExpr>()
                .filter(|binary| *binary.op() == op)
            {
                Some(binary) => pending.extend([binary.right(), binary.left()]),
                None => parts.push(self.compile(expr, outcome)),
            }
        }
        if (op == Operator::And) == outcome.value {
            Condition::all(parts)
        } else {
            Condition::any(parts)
        }
    }

    fn binary(&self, binary: &BinaryExpr, outcome: Outcome) -> Option<Condition> {
        let (variable, op, value) = match constant(binary.right()) {
            Some(value) => (binary.left(), *binary.op(), value),
            None => (
                binary.right(),
                binary.op().swap()?,
                constant(binary.left())?,
            ),
        };
        let op = if outcome.value { op } else { op.negate()? };
        match op {
            Operator::IsNotDistinctFrom => self.null_safe(variable, value, true),
            Operator::IsDistinctFrom => self.null_safe(variable, value, false),
            Operator::Eq
            | Operator::NotEq
            | Operator::Lt
            | Operator::LtEq
            | Operator::Gt
            | Operator::GtEq => {
                if value.is_null() {
                    return Some(outcome.of_null());
                }
                let operand = self.operand(variable)?;
                Some(or_null(compare(&operand, op, value), &operand, outcome))
            }
            _ => None,
        }
    }

    /// `variable <=> value` is `equal`. `IS TRUE` and its kin arrive in this form.
    fn null_safe(
        &self,
        variable: &PhysicalExprRef,
        value: ScalarValue,
        equal: bool,
    ) -> Option<Condition> {
        if let ScalarValue::Boolean(Some(value)) = value {
            return Some(self.compile(
                variable,
                Outcome {
                    value: value == equal,
                    or_null: !equal,
                },
            ));
        }
        let operand = self.operand(variable)?;
        Some(match (value.is_null(), equal) {
            (true, _) => null_test(&operand, equal),
            (false, true) => compare(&operand, Operator::Eq, value),
            (false, false) => Condition::any([
                compare(&operand, Operator::NotEq, value),
                null_test(&operand, true),
            ]),
        })
    }

    fn in_list(&self, list: &InListExpr, outcome: Outcome) -> Option<Condition> {
        let operand = self.operand(list.expr())?;
        let mut values = list
            .list()
            .iter()
            .map(constant)
            .collect::<Option<Vec<_>>>()?;
        // With a null in the list, what would be false is null.
        if values.iter().any(ScalarValue::is_null) && outcome.value == outcome.or_null {
            return Some(outcome.of_null());
        }
        values.retain(|value| !value.is_null());
        // Sorting would tell -0.0 from 0.0.
        let condition = if outcome.value && !values.first()?.data_type().is_floating() {
            let values = ScalarValue::iter_to_array(values).ok()?;
            let sorted_values = arrow::compute::sort(&values, None).ok()?;
            Condition::In {
                operand: operand.clone(),
                sorted_values,
            }
        } else if values.len() > MAX_COMPARED_VALUES {
            return None;
        } else if outcome.value {
            Condition::any(
                values
                    .into_iter()
                    .map(|value| compare(&operand, Operator::Eq, value)),
            )
        } else {
            Condition::all(
                values
                    .into_iter()
                    .map(|value| compare(&operand, Operator::NotEq, value)),
            )
        };
        Some(or_null(condition, &operand, outcome))
    }

    fn like(&self, like: &LikeExpr, outcome: Outcome) -> Option<Condition> {
        let operand = self
            .operand(like.expr())
            .filter(|_| !like.case_insensitive())?;
        let pattern = constant(like.pattern())?;
        let (prefix, rest) = split_like_prefix(pattern.try_as_str()??);
        let data_type: DataType = like.expr().data_type(&self.schema).ok()?;
        let text = |text: String| ScalarValue::from(text).cast_to(&data_type).ok();
        let (end, start) = (text(after_prefix(&prefix)?)?, text(prefix)?);
        let condition = match (outcome.value, rest) {
            (true, _) => Condition::all([
                compare(&operand, Operator::GtEq, start),
                compare(&operand, Operator::Lt, end),
            ]),
            (false, "%") => Condition::any([
                compare(&operand, Operator::Lt, start),
                compare(&operand, Operator::GtEq, end),
            ]),
            (false, _) => return None,
        };
        Some(or_null(condition, &operand, outcome))
    }

    fn operand(&self, expr: &PhysicalExprRef) -> Option<Operand> {
        Operand::of(expr, &self.schema)
    }
}

fn compare(operand: &Operand, op: Operator, value: ScalarValue) -> Condition {
    let is_nan = match value {
        ScalarValue::Float32(Some(number)) => number.is_nan(),
        ScalarValue::Float64(Some(number)) => number.is_nan(),
        _ => false,
    };
    if is_nan {
        return Condition::IsNotNull(operand.slot);
    }
    // NaN is above every number.
    let or_nan = operand.is_float && matches!(op, Operator::Gt | Operator::GtEq | Operator::NotEq);
    Condition::Compare {
        operand: operand.clone(),
        op,
        value,
        or_nan,
    }
}

fn null_test(operand: &Operand, is_null: bool) -> Condition {
    match (is_null, operand.keeps_validity) {
        (false, _) => Condition::IsNotNull(operand.slot),
        (true, true) => Condition::IsNull(operand.slot),
        (true, false) => Condition::Always,
    }
}

/// Completes `condition` for a predicate that is null where its operand is.
fn or_null(condition: Condition, operand: &Operand, outcome: Outcome) -> Condition {
    if outcome.or_null {
        Condition::any([condition, null_test(operand, true)])
    } else {
        condition
    }
}

/// The value of an expression without columns, such as a subquery that has run.
fn constant(expr: &PhysicalExprRef) -> Option<ScalarValue> {
    if let Some(literal) = expr.downcast_ref::<Literal>() {
        return Some(literal.value().clone());
    }
    if !collect_columns(expr).is_empty() {
        return None;
    }
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row).ok()?;
    ScalarValue::try_from_array(&expr.evaluate(&batch).ok()?.into_array(1).ok()?, 0).ok()
}

/// The text that every match of `pattern` starts with, and the rest of the pattern.
fn split_like_prefix(pattern: &str) -> (String, &str) {
    let mut prefix = String::new();
    let mut characters = pattern.char_indices();
    while let Some((offset, character)) = characters.next() {
        match character {
            '%' | '_' => return (prefix, &pattern[offset..]),
            '\\' => match characters.next() {
                Some((_, escaped @ ('%' | '_' | '\\'))) => prefix.push(escaped),
                _ => return (prefix, &pattern[offset..]),
            },
            _ => prefix.push(character),
        }
    }
    (prefix, "")
}

/// The least string above all that start with `prefix`.
fn after_prefix(prefix: &str) -> Option<String> {
    prefix.char_indices().rev().find_map(|(offset, character)| {
        let next = (character..=char::MAX).nth(1)?;
        Some(format!("{}{next}", &prefix[..offset]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_prefix_ends_at_the_first_wildcard() {
        assert_eq!(split_like_prefix("ab%"), ("ab".into(), "%"));
        assert_eq!(split_like_prefix("a_c%"), ("a".into(), "_c%"));
        assert_eq!(split_like_prefix(r"5\%\\é%"), (r"5%\é".into(), "%"));
        assert_eq!(split_like_prefix(r"a\b%"), ("a".into(), r"\b%"));
        assert_eq!(split_like_prefix("ab"), ("ab".into(), ""));
    }

    #[test]
    fn the_string_after_a_prefix_is_valid_utf8() {
        assert_eq!(after_prefix("ab").as_deref(), Some("ac"));
        assert_eq!(after_prefix("a\u{D7FF}").as_deref(), Some("a\u{E000}"));
        assert_eq!(after_prefix("a\u{10FFFF}").as_deref(), Some("b"));
        assert_eq!(after_prefix("\u{10FFFF}"), None);
        assert_eq!(after_prefix(""), None);
    }
}
