//! Decimal arithmetic: Spark's precision rules, and exact results rounded half up.
//!
//! A batch of 64-bit values needs no checks. In any other, each operation tries 128 bits first,
//! and falls back to 256 for the rows that overflow them.

use arrow::datatypes::{DataType, Decimal128Type, Int64Type, i256};
use datafusion::error::Result;

use super::arithmetic::{Arithmetic, Op};
use super::elementwise::{Operands, Outcome};
use crate::cast::cast_arg;
use crate::cast::number::{divide_half_up, fits, power_of_ten, rescale};
use crate::types::{Arg, MAX_PRECISION, decimal_digits};

/// The fraction that a result keeps at least, when it has more than 38 digits.
const MIN_ADJUSTED_SCALE: i32 = 6;

pub(super) fn plan(arithmetic: Arithmetic, l: Arg, r: Arg, common: &DataType) -> Result<Arg> {
    let as_decimal = |arg: Arg| {
        let own = decimal_digits(&arg.data_type).map(|(p, s)| DataType::Decimal128(p, s));
        let to = own.unwrap_or_else(|| common.clone());
        cast_arg(arg, &to, arithmetic.tz)
    };
    let (left, right) = (as_decimal(l)?, as_decimal(r)?);
    let ((p1, s1), (p2, s2)) = (digits(&left.data_type), digits(&right.data_type));
    let (whole, scale) = match arithmetic.op {
        Op::Add | Op::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Op::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Op::Divide => (p1 - s1 + s2, MIN_ADJUSTED_SCALE.max(s1 + p2 + 1)),
        Op::Remainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
        Op::IntegerDivide => return Ok(arithmetic.apply(left, right, DataType::Int64, true)),
    };
    let max = i32::from(MAX_PRECISION);
    let scale = scale.min((max - whole).max(MIN_ADJUSTED_SCALE));
    let result = DataType::Decimal128((whole + scale).min(max) as u8, scale as i8);
    Ok(arithmetic.apply(left, right, result, whole + scale > max))
}

fn digits(data_type: &DataType) -> (i32, i32) {
    let (precision, scale) = decimal_digits(data_type).unwrap_or_default();
    (precision.into(), scale.into())
}

pub(super) fn evaluate(op: Op, operands: Operands) -> Outcome {
    type D = Decimal128Type;
    let (s1, s2) = (
        digits(operands.left.data_type()).1,
        digits(operands.right.data_type()).1,
    );
    let (precision, scale) = digits(operands.result);
    let fitting = |value: i128| fits(value, precision as u8).then_some(value);
    let common = s1.max(s2);
    let (up1, up2) = (common - s1, common - s2);
    let short_power = |digits| i64::try_from(power_of_ten(digits)?).ok();
    // Two 64-bit factors give at most 38 digits, and a narrower result has room by its type.
    let short = match op {
        Op::Multiply if s1 + s2 == scale => operands.map_short(product),
        Op::Add | Op::Subtract
            if common == scale
                && let (Some(left), Some(right)) = (short_power(up1), short_power(up2)) =>
        {
            let right = if op == Op::Add { right } else { -right };
            operands.map_short(move |a, b| product(a, left) + product(b, right))
        }
        _ => None,
    };
    if let Some(outcome) = short {
        return outcome;
    }
    match op {
        Op::Add if s1 == scale && s2 == scale => {
            operands.map::<D, D, D>(|a, b| fitting(a.checked_add(b)?))
        }
        Op::Subtract if s1 == scale && s2 == scale => {
            operands.map::<D, D, D>(|a, b| fitting(a.checked_sub(b)?))
        }
        Op::Add | Op::Subtract => operands.map::<D, D, D>(|a, b| {
            let b = if op == Op::Add { b } else { b.checked_neg()? };
            let narrow = || rescale(up(a, up1)?.checked_add(up(b, up2)?)?, scale - common);
            let wide = || round(widen(a, up1)?.checked_add(widen(b, up2)?)?, common - scale);
            fitting(narrow().or_else(wide)?)
        }),
        Op::Multiply if s1 + s2 == scale => {
            operands.map::<D, D, D>(|a, b| fitting(multiply(a, b)?))
        }
        Op::Multiply => operands.map::<D, D, D>(|a, b| {
            let narrow = multiply(a, b).and_then(|product| rescale(product, scale - s1 - s2));
            let wide = || round(widen(a, 0)?.checked_mul(widen(b, 0)?)?, s1 + s2 - scale);
            fitting(narrow.or_else(wide)?)
        }),
        Op::Divide => operands.map::<D, D, D>(|a, b| {
            let shift = scale - s1 + s2;
            let (up1, up2) = (shift.max(0), (-shift).max(0));
            let narrow = || divide_half_up(up(a, up1)?, up(b, up2)?);
            fitting(narrow().or_else(|| divide_wide(widen(a, up1)?, widen(b, up2)?))?)
        }),
        Op::Remainder => operands.map::<D, D, D>(|a, b| {
            let narrow = || up(a, up1)?.checked_rem(up(b, up2)?);
            narrow().or_else(|| widen(a, up1)?.checked_rem(widen(b, up2)?)?.to_i128())
        }),
        Op::IntegerDivide => operands.map::<D, D, Int64Type>(|a, b| {
            let quotient = widen(a, up1)?.checked_div(widen(b, up2)?)?;
            quotient.to_i128()?.try_into().ok()
        }),
    }
}

/// One instruction, which needs no check.
#[inline]
fn product(a: i64, b: i64) -> i128 {
    i128::from(a) * i128::from(b)
}

#[inline]
fn multiply(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(product(a, b)),
        _ => a.checked_mul(b),
    }
}

#[inline]
fn up(value: i128, digits: i32) -> Option<i128> {
    multiply(value, power_of_ten(digits)?)
}

#[cold]
fn widen(value: i128, digits: i32) -> Option<i256> {
    let factor = i256::from_i128(10).checked_pow(digits.try_into().ok()?)?;
    i256::from_i128(value).checked_mul(factor)
}

#[cold]
fn round(value: i256, dropped_digits: i32) -> Option<i128> {
    divide_wide(value, widen(1, dropped_digits)?)
}

#[cold]
fn divide_wide(dividend: i256, divisor: i256) -> Option<i128> {
    let remainder = dividend.checked_rem(divisor)?.wrapping_abs();
    let rounds = remainder >= divisor.wrapping_abs() - remainder;
    let sign = if dividend.is_negative() == divisor.is_negative() {
        1
    } else {
        -1
    };
    let quotient = dividend.checked_div(divisor)?.to_i128()?;
    quotient.checked_add(i128::from(rounds) * sign)
}
