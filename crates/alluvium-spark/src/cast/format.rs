//! Values to strings, as Spark's casts write them.

use std::fmt::{self, LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::compute;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type,
    IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion::error::Result;
use itertools::Itertools;

use super::Caster;
use super::number::power_of_ten;
use crate::calendar::{MICROS_PER_SECOND, civil_from_days, split_day};
use crate::cast::interval as interval_text;
use crate::collation::{is_collated, texts};
use crate::interval::{self, Units};
use crate::time_zone::Tz;
use crate::types::CALENDAR_INTERVAL;

/// A `Utf8` array of the values of an array in its canonical layout.
pub(super) fn to_strings(array: &ArrayRef, tz: Tz) -> Result<ArrayRef> {
    use DataType::*;
    match array.data_type() {
        Float32 => each::<Float32Type>(array, write_float),
        Float64 => each::<Float64Type>(array, write_float),
        Decimal128(_, scale) => each::<Decimal128Type>(array, |o, v| write_decimal(o, v, *scale)),
        Date32 => each::<Date32Type>(array, write_date),
        Timestamp(_, None) => each::<TimestampMicrosecondType>(array, write_datetime),
        Timestamp(..) => {
            each::<TimestampMicrosecondType>(array, |out, v| write_datetime(out, tz.to_local(v)))
        }
        other if let Some(units) = Units::of(other) => {
            let amounts = interval::amounts(array)?;
            rows(array, |out, row| {
                interval_text::write(out, amounts.value(row), units)
            })
        }
        &CALENDAR_INTERVAL => {
            each::<IntervalMonthDayNanoType>(array, interval_text::write_calendar)
        }
        other if is_collated(other) => texts(array),
        List(_) | Map(..) | Struct(_) => nested_to_strings(array, tz),
        _ => Ok(compute::cast(array, &Utf8)?),
    }
}

fn nested_to_strings(array: &ArrayRef, tz: Tz) -> Result<ArrayRef> {
    let strings = |child: &ArrayRef| -> Result<StringArray> {
        let strings = Caster::strict(tz).cast(child, &DataType::Utf8)?;
        Ok(strings.as_string().clone())
    };
    let range =
        |offsets: &OffsetBuffer<i32>, row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    if let Some(list) = array.as_list_opt::<i32>() {
        let values = strings(list.values())?;
        rows(array, |out, row| {
            let items = range(list.offsets(), row).map(|i| or_null(&values, i));
            write!(out, "[{}]", items.format(", "))
        })
    } else if let Some(map) = array.as_map_opt() {
        let (keys, values) = (strings(map.keys())?, strings(map.values())?);
        rows(array, |out, row| {
            let entry = |i| format!("{} -> {}", or_null(&keys, i), or_null(&values, i));
            let entries = range(map.offsets(), row).map(entry);
            write!(out, "{{{}}}", entries.format(", "))
        })
    } else {
        let fields = array.as_struct().columns().iter().map(strings);
        let fields = fields.collect::<Result<Vec<_>>>()?;
        rows(array, |out, row| {
            let values = fields.iter().map(|field| or_null(field, row));
            write!(out, "{{{}}}", values.format(", "))
        })
    }
}

fn or_null(strings: &StringArray, row: usize) -> &str {
    if strings.is_null(row) {
        "null"
    } else {
        strings.value(row)
    }
}

fn each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(&mut StringBuilder, T::Native) -> fmt::Result,
) -> Result<ArrayRef> {
    let values = array.as_primitive::<T>();
    rows(array, |out, row| write(out, values.value(row)))
}

fn rows(
    array: &ArrayRef,
    write: impl Fn(&mut StringBuilder, usize) -> fmt::Result,
) -> Result<ArrayRef> {
    let mut out = StringBuilder::with_capacity(array.len(), array.len() * 12);
    for row in 0..array.len() {
        if array.is_null(row) {
            out.append_null();
        } else {
            write(&mut out, row)?;
            out.append_value("");
        }
    }
    Ok(Arc::new(out.finish()))
}

/// As Java writes floats: the shortest digits, with an exponent outside 0.001 to 10,000,000.
pub(crate) fn write_float<F>(out: &mut impl Write, value: F) -> fmt::Result
where
    F: Into<f64> + fmt::Display + LowerExp + Copy,
{
    let number: f64 = value.into();
    if number.is_nan() {
        out.write_str("NaN")
    } else if number.is_infinite() {
        out.write_str(if number > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        })
    } else if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        let point = if number.fract() == 0.0 { ".0" } else { "" };
        write!(out, "{value}{point}")
    } else {
        let mut text = format!("{value:e}");
        if !text.contains('.') {
            text = format!("{value:.1e}");
        }
        out.write_str(&text.replace('e', "E"))
    }
}

/// `value`, with leading zeros up to `width` digits. It takes a third of the time of `write!`.
#[inline]
pub(crate) fn write_padded(out: &mut impl Write, value: u64, width: usize) -> fmt::Result {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    (digits.len()..width).try_for_each(|_| out.write_str("0"))?;
    out.write_str(digits)
}

/// Three numbers, of which the last two have two digits each.
fn write_three(
    out: &mut impl Write,
    numbers: [u64; 3],
    width: usize,
    separator: &str,
) -> fmt::Result {
    write_padded(out, numbers[0], width)?;
    numbers[1..].iter().try_for_each(|number| {
        out.write_str(separator)?;
        write_padded(out, *number, 2)
    })
}

pub(crate) fn write_decimal(out: &mut impl Write, value: i128, scale: i8) -> fmt::Result {
    let Some(unit) = power_of_ten(scale.into()).filter(|unit| *unit > 1) else {
        let zeros = if value == 0 { 0 } else { scale.unsigned_abs() };
        return write!(out, "{value}{}", "0".repeat(zeros.into()));
    };
    let (sign, width) = (if value < 0 { "-" } else { "" }, scale as usize);
    if let (Ok(size), Ok(unit)) = (u64::try_from(value.unsigned_abs()), u64::try_from(unit)) {
        out.write_str(sign)?;
        write_padded(out, size / unit, 1)?;
        out.write_str(".")?;
        return write_padded(out, size % unit, width);
    }
    let (whole, fraction) = ((value / unit).abs(), (value % unit).abs());
    write!(out, "{sign}{whole}.{fraction:0width$}")
}

pub(crate) fn write_date(out: &mut impl Write, days: i32) -> fmt::Result {
    match civil_from_days(days) {
        (year @ 0..=9999, month, day) => {
            write_three(out, [year as u64, month.into(), day.into()], 4, "-")
        }
        (year, month, day) => write!(out, "{year:+05}-{month:02}-{day:02}"),
    }
}

/// A wall-clock time.
pub(crate) fn write_datetime(out: &mut impl Write, local: i64) -> fmt::Result {
    let (days, micros) = split_day(local);
    write_date(out, days)?;
    out.write_char(' ')?;
    write_time(out, micros)
}

pub(crate) fn write_time(out: &mut impl Write, micros: i64) -> fmt::Result {
    let seconds = micros / MICROS_PER_SECOND;
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    write_three(out, [hour, minute, second].map(i64::unsigned_abs), 2, ":")?;
    write_fraction(out, micros % MICROS_PER_SECOND)
}

/// The fraction of a second, without trailing zeros.
pub(crate) fn write_fraction(out: &mut impl Write, mut micros: i64) -> fmt::Result {
    if micros == 0 {
        return Ok(());
    }
    let mut width = 6;
    while micros % 10 == 0 {
        micros /= 10;
        width -= 1;
    }
    out.write_str(".")?;
    write_padded(out, micros.unsigned_abs(), width)
}

/// As lenient as Java's about padding and the unused bits of the last digit.
pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
