//! Values of any type as bytes that compare and hash as Spark compares the values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{Row, RowConverter, Rows, SortField};
use datafusion::error::Result;

/// The keys of an array's values. Keys of arrays of one type compare with each other, with nulls
/// first at every level.
pub(super) struct Keys {
    rows: Rows,
    nulls: Option<NullBuffer>,
}

impl Keys {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())])?;
        Ok(Self {
            rows: converter.convert_columns(&[normalize(array)?])?,
            nulls: array.logical_nulls(),
        })
    }

    /// The key of a value, unless it is null.
    pub fn get(&self, index: usize) -> Option<Row<'_>> {
        let is_null = self.nulls.as_ref().is_some_and(|n| n.is_null(index));
        (!is_null).then(|| self.rows.row(index))
    }
}

pub(crate) fn has_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => has_floats(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        other => other.is_floating(),
    }
}

/// Leaves one zero and one NaN, which Arrow then sorts above all numbers.
pub(crate) fn normalize(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float32 => {
            let floats = array.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(normal_float))
        }
        DataType::Float64 => {
            let floats = array.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(normal_double))
        }
        nested if has_floats(nested) => {
            let data = array.to_data();
            let children = data.child_data().iter().cloned().map(make_array);
            let children = children.map(|child| Ok(normalize(&child)?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => Arc::clone(array),
    })
}

pub(super) fn normal_float(value: f32) -> f32 {
    if value.is_nan() {
        f32::NAN
    } else {
        value + 0.0
    }
}

pub(super) fn normal_double(value: f64) -> f64 {
    if value.is_nan() {
        f64::NAN
    } else {
        value + 0.0
    }
}
