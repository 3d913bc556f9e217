//! Values as 64-bit integers of the same order, for the operators that compare many of them.

use arrow::array::{Array, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Float32Type, Float64Type, IntervalUnit, UInt64Type,
};

pub(crate) fn has_ordinals(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Boolean
            | Int8
            | Int16
            | Int32
            | Int64
            | UInt64
            | Float32
            | Float64
            | Decimal128(..)
            | Date32
            | Timestamp(..)
            | Duration(_)
            | Interval(IntervalUnit::YearMonth)
    )
}

/// An integer for each value, and an arbitrary one for a null. Floats are in Arrow's total order.
///
/// `None` for a type without [ordinals](has_ordinals), and if a decimal has more than 64 bits.
pub(crate) fn ordinals(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    let of_float = |value: f64| match value.to_bits() as i64 {
        bits @ ..0 => bits ^ i64::MAX,
        bits => bits,
    };
    Some(match array.data_type() {
        other if !has_ordinals(other) => return None,
        DataType::Boolean => array.as_boolean().values().iter().map(i64::from).collect(),
        DataType::Float32 => (array.as_primitive::<Float32Type>().values().iter())
            .map(|value| of_float((*value).into()))
            .collect(),
        DataType::Float64 => (array.as_primitive::<Float64Type>().values().iter())
            .map(|value| of_float(*value))
            .collect(),
        DataType::UInt64 => (array.as_primitive::<UInt64Type>().values().iter())
            .map(|value| *value as i64 ^ i64::MIN)
            .collect(),
        DataType::Decimal128(precision, _) => {
            let decimals = array.as_primitive::<Decimal128Type>();
            let is_wide = |value: i128| i64::try_from(value).is_err();
            if *precision > 18 && decimals.iter().flatten().any(is_wide) {
                return None;
            }
            (decimals.values().iter().map(|value| *value as i64)).collect()
        }
        other => match other.primitive_width()? {
            1 => widened::<i8>(array),
            2 => widened::<i16>(array),
            4 => widened::<i32>(array),
            _ => natives(array),
        },
    })
}

fn natives<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn widened<T: ArrowNativeType + Into<i64>>(array: &dyn Array) -> ScalarBuffer<i64> {
    (natives::<T>(array).iter().map(|value| (*value).into())).collect()
}
