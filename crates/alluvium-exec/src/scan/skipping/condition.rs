//! A test on bounds that every container with a matching row passes.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, RecordBatchOptions,
    make_comparator,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::datum::apply_cmp;

use super::Bounds;
use super::compile::Outcome;
use super::operand::Operand;
use crate::scan::inputs::slot_schema;

/// Each variant says what some row of the container must be like.
#[derive(Debug, Clone)]
pub(in crate::scan) enum Condition {
    Always,
    Never,
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// An expression over `slots`, which are constant in a file, has the outcome.
    Evaluate {
        expr: PhysicalExprRef,
        slots: Vec<usize>,
        outcome: Outcome,
    },
    Compare {
        operand: Operand,
        op: Operator,
        value: ScalarValue,
        /// Whether a NaN would do, which bounds cannot rule out.
        or_nan: bool,
    },
    In {
        operand: Operand,
        sorted_values: ArrayRef,
    },
    IsNull(usize),
    IsNotNull(usize),
}

impl Condition {
    /// The containers among `candidates` that pass. `bounds` has an entry for each slot.
    pub fn test(&self, bounds: &[Option<Bounds>], candidates: &BooleanBuffer) -> BooleanBuffer {
        match self.try_test(bounds, candidates) {
            Ok(Some(passed)) => &passed & candidates,
            Ok(None) => candidates.clone(),
            Err(error) => {
                // A bound need not be a value of any row, so its errors are not the query's.
                tracing::debug!("cannot skip by a filter that fails on statistics: {error}");
                candidates.clone()
            }
        }
    }

    fn try_test(
        &self,
        bounds: &[Option<Bounds>],
        candidates: &BooleanBuffer,
    ) -> Result<Option<BooleanBuffer>> {
        let of = |slot: usize| bounds.get(slot).and_then(Option::as_ref);
        let none = || BooleanBuffer::new_unset(candidates.len());
        Ok(match self {
            Self::Always | Self::Compare { or_nan: true, .. } => None,
            Self::Never => Some(none()),
            Self::All(parts) => {
                let narrow = |passed, part: &Self| part.test(bounds, &passed);
                Some(parts.iter().fold(candidates.clone(), narrow))
            }
            Self::Any(parts) => {
                let widen = |passed: BooleanBuffer, part: &Self| {
                    &passed | &part.test(bounds, &(candidates & &!&passed))
                };
                Some(parts.iter().fold(none(), widen))
            }
            Self::Evaluate {
                expr,
                slots,
                outcome,
            } => {
                let known = slots
                    .iter()
                    .all(|slot| of(*slot).is_some_and(|bounds| bounds.constant));
                let results = known.then(|| evaluate_on_constants(expr, bounds, candidates));
                results.transpose()?.map(|results| outcome.mask(&results))
            }
            Self::Compare {
                operand, op, value, ..
            } => of(operand.slot)
                .map(|bounds| may_compare(bounds, operand, *op, value))
                .transpose()?,
            Self::In {
                operand,
                sorted_values,
            } => of(operand.slot)
                .map(|bounds| may_contain(bounds, operand, sorted_values))
                .transpose()?,
            Self::IsNull(slot) => of(*slot).map(|bounds| bounds.may_be_null.clone()),
            Self::IsNotNull(slot) => of(*slot).map(|bounds| bounds.may_be_valid.clone()),
        })
    }

    /// Whether bounds of `slot` can make a difference.
    pub fn uses(&self, slot: usize) -> bool {
        match self {
            Self::Always | Self::Never | Self::Compare { or_nan: true, .. } => false,
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.uses(slot)),
            Self::Evaluate { slots, .. } => slots.contains(&slot),
            Self::Compare { operand, .. } | Self::In { operand, .. } => operand.slot == slot,
            Self::IsNull(used) | Self::IsNotNull(used) => *used == slot,
        }
    }

    /// Values of which a matching row must hold one in `slot`, if there are such.
    pub fn required_values(&self, slot: usize) -> Option<Vec<ArrayRef>> {
        let is_slot = |operand: &Operand| operand.slot == slot && operand.is_plain();
        match self {
            Self::All(parts) => parts.iter().find_map(|part| part.required_values(slot)),
            Self::Any(parts) => {
                let values = parts.iter().map(|part| part.required_values(slot));
                Some(values.collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Compare {
                operand,
                op: Operator::Eq,
                value,
                ..
            } if is_slot(operand) => Some(vec![value.to_array().ok()?]),
            Self::In {
                operand,
                sorted_values,
            } if is_slot(operand) => Some(vec![Arc::clone(sorted_values)]),
            _ => None,
        }
    }

    /// One row must meet all `parts`.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Self::Never => return Self::Never,
                Self::Always => {}
                Self::All(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        // In `x >= 1 AND x <= 2` the upper limit rules NaN out for both.
        let numbers: Vec<usize> = flat.iter().filter_map(Self::slot_without_nan).collect();
        for part in &mut flat {
            if let Self::Compare {
                operand, or_nan, ..
            } = part
            {
                *or_nan &= !numbers.contains(&operand.slot);
            }
        }
        if flat.is_empty() {
            Self::Always
        } else {
            Self::All(flat)
        }
    }

    /// Some row must meet one of `parts`.
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Self::Always => return Self::Always,
                Self::Never => {}
                other => flat.push(other),
            }
        }
        match flat.len() {
            0 => Self::Never,
            1 => flat.remove(0),
            _ => Self::Any(flat),
        }
    }

    fn slot_without_nan(&self) -> Option<usize> {
        match self {
            Self::Compare {
                operand,
                or_nan: false,
                ..
            } if operand.is_float => Some(operand.slot),
            _ => None,
        }
    }
}

/// Evaluates `expr` for the `candidates` alone, so that the others cannot make it fail.
pub(super) fn evaluate_on_constants(
    expr: &PhysicalExprRef,
    bounds: &[Option<Bounds>],
    candidates: &BooleanBuffer,
) -> Result<BooleanArray> {
    let len = candidates.len();
    let column = |bounds: &Option<Bounds>| match bounds {
        Some(bounds) if bounds.constant => Arc::clone(&bounds.min),
        _ => Arc::new(NullArray::new(len)),
    };
    let columns: Vec<ArrayRef> = bounds.iter().map(column).collect();
    let schema = slot_schema(columns.iter().map(|column| column.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    let batch = RecordBatch::try_new_with_options(schema, columns, &options)?;
    if candidates.count_set_bits() == 0 {
        return Ok(BooleanArray::new_null(len));
    }
    let results = expr.evaluate_selection(&batch, &candidates.clone().into())?;
    let results = results.into_array(len)?;
    Ok(results
        .as_boolean_opt()
        .cloned()
        .unwrap_or_else(|| BooleanArray::new_null(len)))
}

fn may_compare(
    bounds: &Bounds,
    operand: &Operand,
    op: Operator,
    value: &ScalarValue,
) -> Result<BooleanBuffer> {
    let value = ColumnarValue::Scalar(value.clone());
    let may = |bound: &ArrayRef, op| {
        let results = apply_cmp(op, &ColumnarValue::Array(operand.map(bound)?), &value)?;
        Result::<_>::Ok(Outcome::NOT_FALSE.mask(results.into_array(bound.len())?.as_boolean()))
    };
    let passed = match op {
        Operator::Lt | Operator::LtEq => may(&bounds.min, op)?,
        Operator::Gt | Operator::GtEq => may(&bounds.max, op)?,
        Operator::Eq => &may(&bounds.min, Operator::LtEq)? & &may(&bounds.max, Operator::GtEq)?,
        _ => &may(&bounds.min, op)? | &may(&bounds.max, op)?,
    };
    Ok(&passed & &bounds.may_be_valid)
}

/// Whether one of `sorted_values` lies within each container's bounds, by binary search.
fn may_contain(
    bounds: &Bounds,
    operand: &Operand,
    sorted_values: &ArrayRef,
) -> Result<BooleanBuffer> {
    let (min, max) = (operand.map(&bounds.min)?, operand.map(&bounds.max)?);
    let to_min = make_comparator(sorted_values, &min, SortOptions::default())?;
    let to_max = make_comparator(sorted_values, &max, SortOptions::default())?;
    let passed = BooleanBuffer::collect_bool(min.len(), |container| {
        let (mut low, mut high) = (0, sorted_values.len());
        while low < high {
            let middle = low.midpoint(high);
            if min.is_valid(container) && to_min(middle, container) == Ordering::Less {
                low = middle + 1;
            } else if max.is_valid(container) && to_max(middle, container) == Ordering::Greater {
                high = middle;
            } else {
                return true;
            }
        }
        false
    });
    Ok(&passed & &bounds.may_be_valid)
}
