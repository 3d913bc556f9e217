//! One NaN and one zero. Arrow orders and hashes floats by their bits, where Spark sees one NaN
//! above all numbers, and no difference between 0.0 and -0.0.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::kernel::{Kernel, apply};
use crate::types::Arg;

/// For a key of sorting or partitioning.
pub(crate) fn normalize_key(arg: Arg) -> Arg {
    match has_floats(&arg.data_type) {
        true => apply(Normalize, vec![arg.expr], arg.data_type),
        false => arg,
    }
}

/// For comparing and grouping, where DataFusion sees to plain floats itself.
pub(crate) fn normalize_nested(arg: Arg) -> Arg {
    if arg.data_type.is_nested() {
        normalize_key(arg)
    } else {
        arg
    }
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Normalize;

impl Kernel for Normalize {
    fn name(&self) -> &str {
        "normalize_floats"
    }

    fn makes_nulls(&self) -> bool {
        false
    }

    fn invoke(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        normalize(&args[0])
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

pub(crate) fn normal_float(value: f32) -> f32 {
    if value.is_nan() {
        f32::NAN
    } else {
        value + 0.0
    }
}

pub(crate) fn normal_double(value: f64) -> f64 {
    if value.is_nan() {
        f64::NAN
    } else {
        value + 0.0
    }
}
