//! Turns recorded `minValues` and `maxValues` into typed bounds that hold for every row.
//!
//! Writers lose precision when they record a bound, so using it as it is could skip a file that has
//! matching rows. PROTOCOL.md, "Per-file Statistics" describes the truncation of strings and
//! timestamps. The other cases are how writers behave in practice.
//!
//! | type | what writers do | what we do with the bound |
//! | --- | --- | --- |
//! | timestamp | truncate to milliseconds, and the zone offset to minutes | widen it by as much |
//! | date before 1582-10-15, timestamp before 1900 | use another calendar than the file | drop it |
//! | string | replace bytes that are not UTF-8 with U+FFFD | cut it before that character |
//! | string | truncate to a prefix | append the highest character to the maximum |
//! | decimal | round through a double | widen it by a double's precision |
//! | double | record a float, before the column was widened | include that float's exact value |

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, PrimitiveArray, StringViewArray, new_null_array};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimestampMicrosecondType,
};

use crate::DataType;
use crate::text::{
    largest_decimal, parse_date, parse_decimal, parse_timestamp, significant_digits,
};

const STRING_PREFIX_CHARS: usize = 32;
const FLOAT_DIGITS: usize = 9;
const DOUBLE_DIGITS: usize = 17;
/// Below this, a whole number survives a trip through a double.
const EXACT_IN_DOUBLE: i128 = 10_i128.pow(15);
/// The start of 1973, since when all zones are offset from UTC by whole minutes.
const WHOLE_MINUTE_OFFSETS_SINCE: i64 = 94_694_400_000_000;
/// 1582-10-15. Spark's legacy calendar is the Julian one until the day before.
pub const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// The start of 1900. Before it, Spark's legacy calendar also uses different time zone offsets.
pub const FIRST_GREGORIAN_INSTANT: i64 = -2_208_988_800_000_000;
const MINUTE: i64 = 60_000_000;
const MILLISECOND: i64 = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Lower,
    Upper,
    /// The value as recorded, without widening, for writing it to a checkpoint.
    Recorded,
}

impl Side {
    fn pick<T>(self, lower: T, recorded: T, upper: T) -> T {
        match self {
            Self::Lower => lower,
            Self::Recorded => recorded,
            Self::Upper => upper,
        }
    }
}

/// Parses JSON scalars into an array of `data_type.to_arrow()`, with null for what does not parse.
pub(super) fn parse(json: &[Option<&str>], data_type: &DataType, side: Side) -> ArrayRef {
    let column = JsonColumn { json, data_type };
    match data_type {
        DataType::Boolean => {
            Arc::new(column.collect::<_, BooleanArray>(|text| text.parse::<bool>().ok()))
        }
        DataType::Byte => column.primitive::<Int8Type>(|text| text.parse().ok()),
        DataType::Short => column.primitive::<Int16Type>(|text| text.parse().ok()),
        DataType::Integer => column.primitive::<Int32Type>(|text| text.parse().ok()),
        DataType::Long => column.primitive::<Int64Type>(|text| text.parse().ok()),
        DataType::Float => column.primitive::<Float32Type>(|text| float(text, side)),
        DataType::Double => column.primitive::<Float64Type>(|text| double(text, side)),
        DataType::Decimal(precision, scale) => {
            column.primitive::<Decimal128Type>(|text| decimal(text, *precision, *scale, side))
        }
        DataType::Date => column.primitive::<Date32Type>(|text| date(text, side)),
        DataType::Timestamp | DataType::TimestampNtz => {
            column.primitive::<TimestampMicrosecondType>(|text| timestamp(text, side))
        }
        DataType::String => {
            Arc::new(column.collect::<_, StringViewArray>(|json| string(json, side)))
        }
        _ => new_null_array(&data_type.to_arrow(), json.len()),
    }
}

struct JsonColumn<'a> {
    json: &'a [Option<&'a str>],
    data_type: &'a DataType,
}

impl<'a> JsonColumn<'a> {
    fn collect<T, A: FromIterator<Option<T>>>(&self, parse: impl Fn(&'a str) -> Option<T>) -> A {
        self.json.iter().map(|json| json.and_then(&parse)).collect()
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> ArrayRef {
        let array: PrimitiveArray<T> = self.collect(|json| parse(unquote(json).unwrap_or(json)));
        Arc::new(array.with_data_type(self.data_type.to_arrow()))
    }
}

fn unquote(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

fn float(text: &str, side: Side) -> Option<f32> {
    let value = text.parse::<f32>().ok().filter(|value| !value.is_nan())?;
    Some(if value == 0.0 {
        side.pick(-0.0, value, 0.0)
    } else {
        value
    })
}

fn double(text: &str, side: Side) -> Option<f64> {
    let value = text.parse::<f64>().ok().filter(|value| !value.is_nan())?;
    if value == 0.0 {
        return Some(side.pick(-0.0, value, 0.0));
    }
    let as_float = text
        .parse::<f32>()
        .ok()
        .filter(|float| float.is_finite() && significant_digits(text) <= FLOAT_DIGITS);
    let other = as_float.map_or(value, f64::from);
    Some(side.pick(value.min(other), value, value.max(other)))
}

fn decimal(text: &str, precision: u8, scale: u8, side: Side) -> Option<i128> {
    let (below, above) = parse_decimal(text, scale)?;
    let largest = largest_decimal(precision);
    let slack = match below.abs() / EXACT_IN_DOUBLE {
        error if error > 0 && significant_digits(text) <= DOUBLE_DIGITS => error,
        _ => 0,
    };
    let (lower, upper) = (
        below.checked_sub(slack)?.max(-largest),
        above.checked_add(slack)?.min(largest),
    );
    side.pick(Some(lower), (below == above).then_some(below), Some(upper))
        .filter(|value| value.abs() <= largest)
}

fn date(text: &str, side: Side) -> Option<i32> {
    parse_date(text).filter(|day| side == Side::Recorded || *day >= FIRST_GREGORIAN_DAY)
}

fn timestamp(text: &str, side: Side) -> Option<i64> {
    let value = parse_timestamp(text)
        .filter(|time| side == Side::Recorded || *time >= FIRST_GREGORIAN_INSTANT)?;
    let has_offset = matches!(text.as_bytes(), [.., b'+' | b'-', _, _, b':', _, _]);
    let slack = if has_offset && value < WHOLE_MINUTE_OFFSETS_SINCE {
        MINUTE
    } else {
        0
    };
    Some(side.pick(value - slack, value, value + slack + MILLISECOND))
}

fn string(json: &str, side: Side) -> Option<Cow<'_, str>> {
    let value: Cow<str> = match unquote(json)? {
        plain if !plain.contains('\\') => plain.into(),
        _ => serde_json::from_str::<String>(json).ok()?.into(),
    };
    // U+FFFD either replaces invalid bytes, or is the suffix that an old writer gave a truncated
    // maximum. Only the text before it is reliable.
    let known = value.split_once(char::REPLACEMENT_CHARACTER);
    let above = |prefix: &str| format!("{prefix}{}", char::MAX).into();
    Some(match (side, known) {
        (Side::Lower, Some((prefix, _))) => prefix.to_owned().into(),
        (Side::Upper, Some((prefix, _))) => above(prefix),
        (Side::Upper, None) if value.chars().count() >= STRING_PREFIX_CHARS => above(&value),
        _ => value,
    })
}
