//! What is known about one input in each of several containers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{nullif, take};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;

/// One entry per container. NaN lies outside the bounds, because most writers leave it out.
#[derive(Debug, Clone)]
pub(in crate::scan) struct Bounds {
    /// No value is below this one; null where unknown.
    pub min: ArrayRef,
    /// No value is above this one; null where unknown.
    pub max: ArrayRef,
    pub may_be_null: BooleanBuffer,
    pub may_be_valid: BooleanBuffer,
    /// Whether `min` is the value of every row in its container.
    pub constant: bool,
}

impl Bounds {
    /// From statistics; `counts` gives a container's number of nulls and of rows, where known.
    pub fn new(
        min: ArrayRef,
        max: ArrayRef,
        counts: impl Fn(usize) -> (Option<u64>, Option<u64>),
    ) -> Result<Self, ArrowError> {
        let only_nulls =
            |index| matches!(counts(index), (Some(nulls), Some(rows)) if nulls == rows);
        Ok(Self {
            may_be_null: BooleanBuffer::collect_bool(min.len(), |index| counts(index).0 != Some(0)),
            may_be_valid: BooleanBuffer::collect_bool(min.len(), |index| !only_nulls(index)),
            min: without_nan(min)?,
            max: without_nan(max)?,
            constant: false,
        })
    }

    /// From the one value that each container holds.
    pub fn constant(values: ArrayRef) -> Self {
        let may_be_valid = match values.logical_nulls() {
            Some(nulls) => nulls.into_inner(),
            None => BooleanBuffer::new_set(values.len()),
        };
        Self {
            min: Arc::clone(&values),
            max: values,
            may_be_null: !&may_be_valid,
            may_be_valid,
            constant: true,
        }
    }

    /// The bounds of the containers at `indexes`.
    pub fn take(&self, indexes: &dyn Array) -> Result<Self, ArrowError> {
        let take_bits = |bits: &BooleanBuffer| {
            let taken = take(&BooleanArray::from(bits.clone()), indexes, None)?;
            Ok::<_, ArrowError>(taken.as_boolean().values().clone())
        };
        Ok(Self {
            min: take(&self.min, indexes, None)?,
            max: take(&self.max, indexes, None)?,
            may_be_null: take_bits(&self.may_be_null)?,
            may_be_valid: take_bits(&self.may_be_valid)?,
            constant: self.constant,
        })
    }
}

fn without_nan(bound: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let is_nan = match bound.data_type() {
        DataType::Float32 => {
            BooleanArray::from_unary(bound.as_primitive::<Float32Type>(), f32::is_nan)
        }
        DataType::Float64 => {
            BooleanArray::from_unary(bound.as_primitive::<Float64Type>(), f64::is_nan)
        }
        _ => return Ok(bound),
    };
    nullif(&bound, &is_nan)
}
