//! Prints Arrow values and types exactly as reference/render.py prints Spark's.
//!
//! A type that Spark lacks keeps Arrow's name, so it never matches an expectation.

use std::fmt::Debug;

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, DurationMicrosecondType, Fields, Float32Type, Float64Type,
    IntervalDayTimeType, IntervalUnit, IntervalYearMonthType, Schema, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::util::display::array_value_to_string;
use chrono::{Datelike, NaiveDate, TimeDelta};
use itertools::Itertools;
use parquet_variant::Variant;
use parquet_variant_json::VariantToJson;

const MICROS_PER_DAY: i64 = 86_400_000_000;
const DAYS_PER_400_YEARS: i64 = 146_097;

/// A result as the `.slt` files spell it.
pub struct Printed {
    pub letters: String,
    pub schema: String,
    pub rows: Vec<String>,
}

impl Printed {
    pub fn new(schema: &Schema, batches: &[RecordBatch]) -> Self {
        let fields = schema.fields();
        let mut rows = Vec::new();
        for batch in batches {
            let cells = |row| batch.columns().iter().map(move |column| value(column, row));
            rows.extend((0..batch.num_rows()).map(|row| cells(row).join(" ")));
        }
        Self {
            letters: fields.iter().map(|f| letter(f.data_type())).collect(),
            schema: named_types(fields, ": ").join(", "),
            rows,
        }
    }
}

fn letter(data_type: &DataType) -> char {
    match type_name(data_type).split(['<', '(']).next() {
        Some("boolean") => 'B',
        Some("tinyint") => 'Y',
        Some("smallint") => 'S',
        Some("int") => 'I',
        Some("bigint") => 'L',
        Some("float") => 'F',
        Some("double") => 'R',
        Some("decimal") => 'N',
        Some("string") => 'T',
        Some("binary") => 'X',
        Some("date") => 'D',
        Some("timestamp") => 'P',
        Some("timestamp_ntz") => 'Z',
        Some("interval") => 'V',
        Some("array") => 'A',
        Some("map") => 'M',
        Some("struct") => 'U',
        Some("variant") => 'J',
        Some("void") => '?',
        _ => '!',
    }
}

fn named_types(fields: &Fields, separator: &str) -> Vec<String> {
    (fields.iter())
        .map(|field| {
            format!(
                "{}{separator}{}",
                field.name(),
                type_name(field.data_type())
            )
        })
        .collect()
}

fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Null => "void".into(),
        Boolean => "boolean".into(),
        Int8 => "tinyint".into(),
        Int16 => "smallint".into(),
        Int32 => "int".into(),
        Int64 => "bigint".into(),
        Float32 => "float".into(),
        Float64 => "double".into(),
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        Utf8 | LargeUtf8 | Utf8View => "string".into(),
        Binary | LargeBinary | BinaryView => "binary".into(),
        Date32 => "date".into(),
        Timestamp(TimeUnit::Microsecond, Some(_)) => "timestamp".into(),
        Timestamp(TimeUnit::Microsecond, None) => "timestamp_ntz".into(),
        Interval(_) | Duration(TimeUnit::Microsecond) => "interval".into(),
        List(item) | LargeList(item) => format!("array<{}>", type_name(item.data_type())),
        Map(entries, _) if let Struct(pair) = entries.data_type() => {
            let types = pair.iter().map(|field| type_name(field.data_type()));
            format!("map<{}>", types.format(","))
        }
        Struct(fields) if is_variant(fields) => "variant".into(),
        Struct(fields) => format!("struct<{}>", named_types(fields, ":").join(",")),
        Dictionary(_, values) => type_name(values),
        other => other.to_string(),
    }
}

/// Goes by shape, as the golden tables' expected rows carry no marker.
fn is_variant(fields: &Fields) -> bool {
    let is_binary = |name| {
        (fields.find(name)).is_some_and(|(_, field)| type_name(field.data_type()) == "binary")
    };
    fields.len() == 2 && is_binary("metadata") && is_binary("value")
}

fn value(array: &dyn Array, row: usize) -> String {
    use DataType::*;
    if array.is_null(row) {
        return "NULL".into();
    }
    match array.data_type() {
        Null => "NULL".into(),
        Float32 => float(array.as_primitive::<Float32Type>().value(row)),
        Float64 => float(array.as_primitive::<Float64Type>().value(row)),
        Utf8 | LargeUtf8 | Utf8View => quoted(&array_value_to_string(array, row).unwrap()),
        Binary | LargeBinary | BinaryView => {
            format!("X'{:02X}'", bytes(array, row).iter().format(""))
        }
        Date32 => day(array.as_primitive::<Date32Type>().value(row).into()),
        Timestamp(TimeUnit::Microsecond, zone) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            moment(micros) + if zone.is_some() { "Z" } else { "" }
        }
        Interval(IntervalUnit::YearMonth) => {
            format!(
                "P{}M",
                array.as_primitive::<IntervalYearMonthType>().value(row)
            )
        }
        Interval(IntervalUnit::DayTime) => {
            let span = array.as_primitive::<IntervalDayTimeType>().value(row);
            duration(i64::from(span.days) * MICROS_PER_DAY + i64::from(span.milliseconds) * 1000)
        }
        Duration(TimeUnit::Microsecond) => {
            duration(array.as_primitive::<DurationMicrosecondType>().value(row))
        }
        List(_) => list(&array.as_list::<i32>().value(row)),
        LargeList(_) => list(&array.as_list::<i64>().value(row)),
        Map(..) => map(&array.as_map().value(row)),
        Struct(fields) if is_variant(fields) => variant(array.as_struct(), row),
        Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            let mut members = members.map(|(f, c)| format!("{}: {}", f.name(), value(c, row)));
            format!("{{{}}}", members.join(", "))
        }
        Dictionary(_, values) => value(&cast(&array.slice(row, 1), values).unwrap(), 0),
        _ => array_value_to_string(array, row).unwrap(),
    }
}

fn float(number: impl Debug) -> String {
    format!("{number:?}").replace("inf", "Infinity")
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '\\' | '\'' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("'{}'", escaped.format(""))
}

fn bytes(array: &dyn Array, row: usize) -> &[u8] {
    match array.data_type() {
        DataType::LargeBinary => array.as_binary::<i64>().value(row),
        DataType::BinaryView => array.as_binary_view().value(row),
        _ => array.as_binary::<i32>().value(row),
    }
}

/// Counts in 400-year cycles, as Spark's dates go further than chrono's.
fn day(days: i64) -> String {
    let rest = TimeDelta::days(days.rem_euclid(DAYS_PER_400_YEARS));
    let shifted = NaiveDate::default() + rest;
    let year = i64::from(shifted.year()) + 400 * days.div_euclid(DAYS_PER_400_YEARS);
    format!("{year:04}-{:02}-{:02}", shifted.month(), shifted.day())
}

fn moment(micros_since_epoch: i64) -> String {
    let day = day(micros_since_epoch.div_euclid(MICROS_PER_DAY));
    let micros = micros_since_epoch.rem_euclid(MICROS_PER_DAY).unsigned_abs();
    let seconds = micros / 1_000_000;
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!(
        "{day}T{hour:02}:{minute:02}:{second:02}{}",
        fraction(micros)
    )
}

fn duration(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let micros = micros.unsigned_abs();
    format!("PT{sign}{}{}S", micros / 1_000_000, fraction(micros))
}

fn fraction(micros: u64) -> String {
    let digits = format!(".{:06}", micros % 1_000_000);
    digits.trim_end_matches('0').trim_end_matches('.').into()
}

fn list(items: &dyn Array) -> String {
    format!("[{}]", (0..items.len()).map(|i| value(items, i)).join(", "))
}

fn map(entries: &StructArray) -> String {
    let entry = |i| {
        entries
            .columns()
            .iter()
            .map(|side| value(side, i))
            .join(": ")
    };
    format!("{{{}}}", (0..entries.len()).map(entry).sorted().join(", "))
}

fn variant(parts: &StructArray, row: usize) -> String {
    let part = |name| bytes(parts.column_by_name(name).unwrap(), row);
    let variant = Variant::try_new(part("metadata"), part("value")).unwrap();
    variant.to_json_string().unwrap()
}
