//! Rounding, with Spark's decimal types. A double is rounded as the decimal that it prints as.

use std::cmp::Ordering;

use alluvium_error::{class, err};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::numeric;
use crate::cast::number::{divide, fits, power_of_ten, rescale};
use crate::columns::input::{Input, Value};
use crate::columns::output::Output;
use crate::functions::call::Body;
use crate::functions::{BIGINT, Call, DOUBLE, Function, INT, scalar};
use crate::types::{MAX_PRECISION, decimal_digits, type_name};

pub(super) const FUNCTIONS: &[Function] = &[
    // datafusion-spark keeps a decimal's type, so the 10.0 of `round(9.95, 1)` does not fit.
    scalar(&["round"], 1..=2, |call| {
        to_scale(call, |input| round(input, Mode::HalfUp))
    }),
    scalar(&["bround"], 1..=2, |call| {
        to_scale(call, |input| round(input, Mode::HalfEven))
    }),
    // datafusion-spark's `ceil` and `floor` take no scale.
    scalar(&["ceil", "ceiling"], 1..=2, |call| {
        directed(call, |input| round(input, Mode::Ceiling))
    }),
    scalar(&["floor"], 1..=2, |call| {
        directed(call, |input| round(input, Mode::Floor))
    }),
];

#[derive(Clone, Copy)]
enum Mode {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

fn to_scale(call: Call, body: Body) -> Result<Expr> {
    let call = numeric(call.or_default(1, 0))?.cast_at(1, &INT)?;
    let places = call.constant_int(1)?.unwrap_or(0).clamp(-38, 38) as i8;
    let result = match call.type_of(0) {
        DataType::Decimal128(precision, scale) => {
            // Rounding up can add a digit.
            let whole = precision as i8 - scale + 1;
            let scale = places.clamp(0, scale.max(0));
            let precision = (whole + scale).max(1 - places) as u8;
            DataType::Decimal128(precision.min(MAX_PRECISION), scale)
        }
        other => other,
    };
    call.checked(result, body)
}

/// `ceil` and `floor` give a decimal for a decimal or with a scale, and else a BIGINT.
fn directed(call: Call, body: Body) -> Result<Expr> {
    let call = numeric(call)?;
    if let Some(scale) = call.args.get(1)
        && !matches!(scale.as_literal(), Some(ScalarValue::Int32(Some(_))))
    {
        return Err(call.mismatch(class::NON_FOLDABLE_ARGUMENT, "a constant INT as its scale"));
    }
    let data_type = call.type_of(0);
    match (call.args.len(), &data_type) {
        (1, DataType::Decimal128(_, 0)) => Ok(call.args[0].expr.clone()),
        (1, DataType::Decimal128(..)) => to_scale(call, body),
        (1, _) if data_type.is_integer() => Ok(call.cast(&[BIGINT])?.take(0).expr),
        (1, _) => call.cast(&[DOUBLE])?.returns(BIGINT, body),
        _ => {
            let of_float = if data_type == DOUBLE {
                (30, 15)
            } else {
                (14, 7)
            };
            let (precision, scale) = decimal_digits(&data_type).unwrap_or(of_float);
            to_scale(
                call.cast_at(0, &DataType::Decimal128(precision, scale))?,
                body,
            )
        }
    }
}

fn round(input: &Input, mode: Mode) -> Result<ArrayRef> {
    match (input.args[0].data_type(), input.result) {
        (&DOUBLE, &BIGINT) => input.map(|x: f64| match mode {
            Mode::Ceiling => x.ceil() as i64,
            _ => x.floor() as i64,
        }),
        (&DOUBLE, _) => input.map(|(x, places): (f64, i32)| round_double(x, places, mode)),
        (DataType::Float32, _) => {
            input.map(|(x, places): (f32, i32)| round_double(x.into(), places, mode) as f32)
        }
        // The result's type has room for rounding up.
        (DataType::Decimal128(..=18, from), DataType::Decimal128(_, to))
            if *to >= 0
                && to <= from
                && input.args[1].len() == 1
                && input.column(1)?.get(0) == Some(i32::from(*to)) =>
        {
            let digits = i32::from(from - to);
            input.map(|x: i128| drop_digits(x, digits, mode))
        }
        (DataType::Decimal128(_, from), DataType::Decimal128(precision, to)) => {
            input.map(|(x, places): (i128, i32)| {
                let rounded = round_unscaled(x, (*from).into(), places, (*to).into(), mode);
                rounded
                    .filter(|x| fits(*x, *precision))
                    .ok_or_else(|| input.overflow("rounding"))
            })
        }
        (DataType::Int8, _) => round_integers::<i8>(input, mode),
        (DataType::Int16, _) => round_integers::<i16>(input, mode),
        (DataType::Int32, _) => round_integers::<i32>(input, mode),
        _ => round_integers::<i64>(input, mode),
    }
}

fn round_integers<'a, T>(input: &'a Input, mode: Mode) -> Result<ArrayRef>
where
    T: Value<'a> + Output + Into<i128> + TryFrom<i128>,
{
    input.map(|(x, places): (T, i32)| {
        let rounded = round_unscaled(x.into(), 0, places, 0, mode);
        rounded.and_then(|x| T::try_from(x).ok()).ok_or_else(|| {
            err!(
                ARITHMETIC_OVERFLOW,
                "A rounded value does not fit in {}.",
                type_name(input.result)
            )
            .into()
        })
    })
}

/// Rounds a decimal of scale `from` to `places` digits of fraction, and gives it the scale `to`.
#[inline]
fn round_unscaled(value: i128, from: i32, places: i32, to: i32, mode: Mode) -> Option<i128> {
    let places = places.clamp(-100, from);
    match drop_digits(value, from - places, mode) {
        0 => Some(0),
        rounded => rescale(rounded, to - places),
    }
}

/// Divides by ten to the `digits`, which must not be negative.
#[inline(always)]
fn drop_digits(value: i128, digits: i32, mode: Mode) -> i128 {
    let (quotient, remainder, to_half) = match power_of_ten(digits) {
        Some(unit) => {
            let quotient = divide(value, unit).unwrap_or_default();
            let remainder = (value - quotient * unit).abs();
            (quotient, remainder, remainder.cmp(&(unit - remainder)))
        }
        None => (0, value, Ordering::Less),
    };
    let away_from_zero = match mode {
        _ if remainder == 0 => false,
        Mode::HalfUp => to_half.is_ge(),
        Mode::HalfEven => to_half.is_gt() || (to_half.is_eq() && quotient % 2 != 0),
        Mode::Ceiling => value > 0,
        Mode::Floor => value < 0,
    };
    quotient + if away_from_zero { value.signum() } else { 0 }
}

/// The shortest decimal that reads back as `value`, which is finite: unscaled, and its scale.
fn shortest_decimal(value: f64) -> (i128, i32) {
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let unscaled = format!("{whole}{fraction}").parse().unwrap_or_default();
    (
        unscaled,
        fraction.len() as i32 - exponent.parse::<i32>().unwrap_or_default(),
    )
}

/// For the two modes that round to the nearest.
fn round_double(value: f64, places: i32, mode: Mode) -> f64 {
    if let Some(unit) = power_of_ten(places).filter(|_| places <= 18) {
        // Away from a tie, the error of scaling cannot change the nearest integer.
        let unit = unit as i64 as f64;
        let scaled = value * unit;
        if scaled.abs() < 1e12 && (scaled.abs().fract() - 0.5).abs() > 1e-3 {
            return scaled.round() / unit + 0.0;
        }
    }
    round_printed(value, places, mode)
}

fn round_printed(value: f64, places: i32, mode: Mode) -> f64 {
    if !value.is_finite() {
        return value;
    }
    let (unscaled, scale) = shortest_decimal(value);
    let places = places.clamp(-400, scale);
    let rounded = drop_digits(unscaled, scale - places, mode);
    format!("{rounded}e{}", -places).parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_fast_path_rounds_as_the_printed_decimal_does(
            digits in -10_000_000_000_000_i64..10_000_000_000_000,
            shortened in 0_u32..12,
            scale in 0..12,
            places in -2..12,
        ) {
            let value = (digits / 10_i64.pow(shortened)) as f64 / 10_f64.powi(scale);
            for mode in [Mode::HalfUp, Mode::HalfEven] {
                let expected = round_printed(value, places, mode);
                prop_assert_eq!(round_double(value, places, mode).to_bits(), expected.to_bits());
            }
        }
    }
}
