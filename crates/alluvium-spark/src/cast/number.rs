//! Casts among numbers, and between numbers and booleans, timestamps and intervals.
//! A value that does not fit becomes null.

use std::sync::Arc;

use alluvium_sql::IntervalUnit;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array};
use arrow::compute;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Int64Type};
use datafusion::error::Result;

use super::parse;
use crate::calendar::MICROS_PER_SECOND;
use crate::errors;
use crate::interval::{Units, amounts, length};
use crate::types::MAX_PRECISION;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Those that a double holds exactly.
const FLOAT_POWERS_OF_TEN: [f64; 23] = {
    let (mut powers, mut exponent) = ([1.0; 23], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10.0;
        exponent += 1;
    }
    powers
};

pub(crate) fn power_of_ten(exponent: i32) -> Option<i128> {
    POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
}

/// Most decimals have fewer than 64 bits, and the processor divides those in one instruction.
#[inline]
pub(crate) fn divide(dividend: i128, divisor: i128) -> Option<i128> {
    match (i64::try_from(dividend), i64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor @ 1..)) => Some((dividend / divisor).into()),
        _ => dividend.checked_div(divisor),
    }
}

/// Whether an unscaled decimal has at most `precision` digits.
pub(crate) fn fits(value: i128, precision: u8) -> bool {
    value.unsigned_abs() < POWERS_OF_TEN[usize::from(precision.min(MAX_PRECISION))] as u128
}

/// Divides, rounding half away from zero.
pub(crate) fn divide_half_up(dividend: i128, divisor: i128) -> Option<i128> {
    let quotient = divide(dividend, divisor)?;
    let remainder = (dividend - quotient * divisor).unsigned_abs();
    let rounds = remainder >= divisor.unsigned_abs() - remainder;
    Some(quotient + i128::from(rounds) * dividend.signum() * divisor.signum())
}

/// Gives an unscaled decimal `digits` more digits of fraction, or fewer if negative.
pub(crate) fn rescale(value: i128, digits: i32) -> Option<i128> {
    match digits {
        0 => Some(value),
        1.. => value.checked_mul(power_of_ten(digits)?),
        _ => power_of_ten(-digits).map_or(Some(0), |divisor| divide_half_up(value, divisor)),
    }
}

/// The double nearest to a decimal.
pub(crate) fn decimal_to_f64(value: i128, scale: i8) -> f64 {
    // One division rounds correctly while both of its operands are exact.
    if value.unsigned_abs() < 1 << 53 && (0..=22).contains(&scale) {
        return value as i64 as f64 / FLOAT_POWERS_OF_TEN[scale as usize];
    }
    let text = format!("{value}e{}", -i32::from(scale));
    text.parse().unwrap_or(f64::NAN)
}

pub(super) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), to) {
        (Boolean, _) => convert(&compute::cast(array, &Int8)?, to),
        (from, _) if from.is_integer() && (to.is_integer() || to.is_floating()) => {
            Ok(compute::cast(array, to)?)
        }
        (Float32 | Float64, _) => from_doubles(compute::cast(array, &Float64)?.as_primitive(), to),
        (Timestamp(..), _) if to.is_integer() => {
            let micros = compute::cast(array, &Int64)?;
            let micros = micros.as_primitive::<Int64Type>();
            let seconds = micros.unary::<_, Int64Type>(|m| m.div_euclid(MICROS_PER_SECOND));
            Ok(compute::cast(&seconds, to)?)
        }
        (from, _) if let (Some(_), Some(to)) = (Units::of(from), Units::of(to)) => {
            // What is smaller than the last unit is cut off, but seconds keep their fraction.
            let unit = match to.last {
                IntervalUnit::Second => 1,
                last => length(last),
            };
            Ok(to.array(&amounts(array)?.unary(|amount| amount - amount % unit)))
        }
        _ => {
            let (values, scale) = as_decimals(array)?;
            from_decimals(&values, scale, to)
        }
    }
}

/// Any exact quantity as unscaled decimals, with their scale. Timestamps count seconds, and
/// intervals their last unit.
fn as_decimals(array: &ArrayRef) -> Result<(Decimal128Array, i8)> {
    let widened = |scale| -> Result<_> {
        let longs = compute::cast(array, &DataType::Int64)?;
        Ok((longs.as_primitive::<Int64Type>().unary(i128::from), scale))
    };
    match array.data_type() {
        DataType::Decimal128(_, scale) => Ok((array.as_primitive().clone(), *scale)),
        DataType::Timestamp(..) => widened(6),
        other if let Some(units) = Units::of(other) => {
            let (unit, scale) = match units.last {
                IntervalUnit::Second => (1, 6),
                last => (length(last), 0),
            };
            Ok((
                amounts(array)?.unary(|amount| (amount / unit).into()),
                scale,
            ))
        }
        whole if whole.is_integer() => widened(0),
        _ => Err(cannot_cast(array, &DataType::Decimal128(MAX_PRECISION, 0))),
    }
}

fn from_decimals(values: &Decimal128Array, scale: i8, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let shift_to = |target: i8| i32::from(target) - i32::from(scale);
    let truncated = |value: i128, target: i8| match shift_to(target) {
        digits @ 0.. => rescale(value, digits),
        digits => Some(value / power_of_ten(-digits)?),
    };
    let longs = |convert: &dyn Fn(i128) -> Option<i128>| {
        let longs = values.unary_opt::<_, Int64Type>(|value| convert(value)?.try_into().ok());
        Ok(compute::cast(&longs, to)?)
    };
    match to {
        Boolean => Ok(Arc::new(BooleanArray::from_unary(values, |v| v != 0))),
        Int8 | Int16 | Int32 | Int64 => longs(&|value| truncated(value, 0)),
        Timestamp(..) => longs(&|value| truncated(value, 6)),
        _ if let Some(units) = Units::of(to) => {
            let unit = i128::from(length(units.last));
            let amount = |value: i128| rescale(value.checked_mul(unit)?, shift_to(0));
            Ok(units.array(&values.unary_opt(|value| amount(value)?.try_into().ok())))
        }
        Float32 | Float64 => from_doubles(&values.unary(|v| decimal_to_f64(v, scale)), to),
        Decimal128(precision, target) => {
            let convert = |v| rescale(v, shift_to(*target)).filter(|v| fits(*v, *precision));
            let values = values.unary_opt::<_, Decimal128Type>(convert);
            Ok(Arc::new(values.with_data_type(to.clone())))
        }
        _ => Err(cannot_cast(values, to)),
    }
}

fn from_doubles(values: &Float64Array, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let longs = |factor: f64| {
        let range = i64::MIN as f64..=i64::MAX as f64;
        let convert = |value: f64| Some(value * factor).filter(|v| range.contains(v));
        let longs = values.unary_opt::<_, Int64Type>(|value| Some(convert(value)? as i64));
        Ok(compute::cast(&longs, to)?)
    };
    match to {
        Boolean => Ok(Arc::new(BooleanArray::from_unary(values, |v| v != 0.0))),
        Int8 | Int16 | Int32 | Int64 => longs(1.0),
        Timestamp(..) => longs(MICROS_PER_SECOND as f64),
        Float32 => Ok(Arc::new(values.unary::<_, Float32Type>(|v| v as f32))),
        Float64 => Ok(Arc::new(values.clone())),
        Decimal128(precision, scale) => {
            // Spark rounds the double's shortest decimal spelling, not its binary value.
            let convert = |value: f64| parse::decimal(&format!("{value:e}"), *precision, *scale);
            let values = values.unary_opt::<_, Decimal128Type>(convert);
            Ok(Arc::new(values.with_data_type(to.clone())))
        }
        _ => Err(cannot_cast(values, to)),
    }
}

fn cannot_cast(values: &dyn Array, to: &DataType) -> datafusion::common::DataFusionError {
    errors::cannot_cast(values.data_type(), to).into()
}
