//! Partition values: their text in the log (PROTOCOL.md, "Partition Value Serialization"), and the
//! Hive-style folders named after them.

use std::borrow::Cow;
use std::fmt::{Debug, Display, Write};
use std::sync::Arc;

use alluvium_error::{Error, Result, err};
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, NullArray, PrimitiveArray, StringViewArray,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType as Arrow, Date32Type, Decimal128Type, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::temporal_conversions::{date32_to_datetime, timestamp_us_to_datetime};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;

use crate::text::{has_time_zone, largest_decimal, parse_date, parse_decimal, parse_timestamp};
use crate::{DataType, errors};

pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// The longest name that common file systems allow, in bytes.
const LONGEST_FOLDER: usize = 255;

/// Like [`parse_partition_values_in`], reading timestamps without a zone as UTC.
pub fn parse_partition_values<'a>(
    values: impl IntoIterator<Item = Option<&'a str>>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    parse_partition_values_in(values, data_type, |utc| utc)
}

/// Parses partition values into an array of `data_type.to_arrow()`. The empty string is NULL.
///
/// A TIMESTAMP may be a wall-clock time in a zone that the log does not record (PROTOCOL.md,
/// "Partition Value Serialization"). `to_instant` converts such a time, using the reader's zone, to
/// microseconds since the epoch.
pub fn parse_partition_values_in<'a>(
    values: impl IntoIterator<Item = Option<&'a str>>,
    data_type: &DataType,
    to_instant: impl Fn(i64) -> i64,
) -> Result<ArrayRef> {
    let values = values
        .into_iter()
        .map(|value| value.filter(|text| !text.is_empty()))
        .collect();
    let column = TextColumn { values, data_type };
    match data_type {
        DataType::String => Ok(Arc::new(StringViewArray::from(column.values))),
        DataType::Binary => {
            let values = column.values.into_iter().map(|text| text.map(parse_binary));
            Ok(Arc::new(BinaryArray::from_iter(values)))
        }
        DataType::Void => Ok(Arc::new(NullArray::new(column.values.len()))),
        DataType::Boolean => {
            Ok(Arc::new(BooleanArray::from(column.parse(|text| {
                text.to_ascii_lowercase().parse::<bool>().ok()
            })?)))
        }
        DataType::Byte => column.primitive::<Int8Type>(|text| text.parse().ok()),
        DataType::Short => column.primitive::<Int16Type>(|text| text.parse().ok()),
        DataType::Integer => column.primitive::<Int32Type>(|text| text.parse().ok()),
        DataType::Long => column.primitive::<Int64Type>(|text| text.parse().ok()),
        DataType::Float => column.primitive::<Float32Type>(|text| text.parse().ok()),
        DataType::Double => column.primitive::<Float64Type>(|text| text.parse().ok()),
        DataType::Date => column.primitive::<Date32Type>(parse_date),
        DataType::Timestamp => column.primitive::<TimestampMicrosecondType>(|text| {
            let time = parse_timestamp(text)?;
            Some(match has_time_zone(text) {
                true => time,
                false => to_instant(time),
            })
        }),
        DataType::TimestampNtz => column.primitive::<TimestampMicrosecondType>(parse_timestamp),
        DataType::Decimal(precision, scale) => column.primitive::<Decimal128Type>(|text| {
            let (below, above) = parse_decimal(text, *scale)?;
            (below == above && below.abs() <= largest_decimal(*precision)).then_some(below)
        }),
        nested => Err(not_a_partition_type(nested)),
    }
}

/// Spark stores the bytes as UTF-8 text. `deltalake` stores an escape for each, such as `\u00FF`.
fn parse_binary(text: &str) -> Cow<'_, [u8]> {
    unescape_bytes(text).map_or(text.as_bytes().into(), Cow::from)
}

/// `None` unless `text` is nothing but escapes, spelled exactly as `deltalake` does.
fn unescape_bytes(text: &str) -> Option<Vec<u8>> {
    let digit = |digit: &u8| b"0123456789ABCDEF".iter().position(|known| known == digit);
    let byte = |escape: &[u8]| match escape.strip_prefix(br"\u00")? {
        [high, low] => Some((digit(high)? * 16 + digit(low)?) as u8),
        _ => None,
    };
    text.as_bytes().chunks(6).map(byte).collect()
}

struct TextColumn<'a, 'b> {
    values: Vec<Option<&'a str>>,
    data_type: &'b DataType,
}

impl TextColumn<'_, '_> {
    fn parse<T>(&self, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<Option<T>>> {
        let parse =
            |text: &str| parse(text.trim()).ok_or_else(|| invalid_value(text, self.data_type));
        self.values
            .iter()
            .map(|value| value.map(parse).transpose())
            .collect()
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        let array = PrimitiveArray::<T>::from_iter(self.parse(parse)?);
        Ok(Arc::new(array.with_data_type(self.data_type.to_arrow())))
    }
}

/// Serializes one partition value for the log. NULL and the empty string both give `None`.
pub fn format_partition_value(array: &dyn Array, row: usize) -> Result<Option<String>> {
    if array.data_type().is_null() || array.is_null(row) {
        return Ok(None);
    }
    let text = match array.data_type() {
        Arrow::Utf8
        | Arrow::LargeUtf8
        | Arrow::Utf8View
        | Arrow::Boolean
        | Arrow::Decimal128(..) => array_value_to_string(array, row)?,
        integer if integer.is_signed_integer() => array_value_to_string(array, row)?,
        Arrow::Float32 => format_float(array.as_primitive::<Float32Type>().value(row)),
        Arrow::Float64 => format_float(array.as_primitive::<Float64Type>().value(row)),
        Arrow::Binary => {
            let bytes = array.as_binary::<i32>().value(row);
            // Only Spark's encoding, plain UTF-8, is read by every engine. It cannot represent
            // bytes that are not UTF-8, or that would be read back as escapes.
            let text = str::from_utf8(bytes).ok();
            let text = text.filter(|text| *parse_binary(text) == *bytes);
            let expected =
                r"BINARY partition value, which must be UTF-8 and more than \u00XX escapes";
            text.ok_or_else(|| invalid_value(bytes.escape_ascii(), expected))?
                .to_owned()
        }
        Arrow::Date32 => {
            let days = array.as_primitive::<Date32Type>().value(row);
            date32_to_datetime(days)
                .ok_or_else(|| invalid_value(days, DataType::Date))?
                .date()
                .to_string()
        }
        Arrow::Timestamp(TimeUnit::Microsecond, zone) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            let time = timestamp_us_to_datetime(micros)
                .ok_or_else(|| invalid_value(micros, DataType::Timestamp))?;
            let format = match zone {
                Some(_) => "%Y-%m-%dT%H:%M:%S%.6fZ",
                None if micros % 1_000_000 == 0 => "%Y-%m-%d %H:%M:%S",
                None => "%Y-%m-%d %H:%M:%S%.6f",
            };
            time.format(format).to_string()
        }
        other => return Err(not_a_partition_type(other)),
    };
    Ok(Some(text).filter(|text| !text.is_empty()))
}

fn format_float(value: impl Debug) -> String {
    format!("{value:?}")
        .replace("inf", "Infinity")
        .replace('e', "E")
}

/// The folder, such as `a=1/b=x`, for files with these partition values. The name is only a
/// convention, as readers take the values from the log (PROTOCOL.md, "Data Files").
pub fn partition_directory(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    values: &[Option<impl AsRef<str>>],
) -> String {
    let mut folders = names.into_iter().zip(values).map(|(name, value)| {
        let value = value
            .as_ref()
            .map(AsRef::as_ref)
            .filter(|text| !text.is_empty());
        let mut folder = format!(
            "{}={}",
            escape(name.as_ref()),
            escape(value.unwrap_or(NULL_FOLDER))
        );
        folder.truncate(folder.floor_char_boundary(LONGEST_FOLDER));
        folder
    });
    folders.join("/")
}

/// Escapes a part of a folder's name as Hive does.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            let _ = write!(escaped, "%{:02X}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn invalid_value(value: impl Display, data_type: impl Display) -> Error {
    err!(
        DELTA_PARTITION_COLUMN_CAST_FAILED,
        "the partition value '{value}' is not a valid {data_type}"
    )
}

fn not_a_partition_type(data_type: impl std::fmt::Display) -> Error {
    errors::unsupported_type(format!("{data_type} as a partition column"))
}
