//! A column's values as text and as JSON.
//!
//! Numbers, dates and intervals are spelt as `CAST(... AS STRING)` spells them.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use alluvium_spark::{Tz, is_variant};
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::create_physical_expr;
use datafusion::prelude::col;
use parquet_variant::Variant;
use parquet_variant_json::VariantToJson;

pub struct Values {
    nulls: Option<NullBuffer>,
    kind: Kind,
}

enum Kind {
    /// Numbers and booleans, which JSON writes without quotes.
    Bare(StringArray),
    Text(StringArray),
    Binary(BinaryArray),
    /// Wall-clock times, with the instants and their zone unless they have none.
    Timestamp(StringArray, Option<(Int64Array, Tz)>),
    Variant {
        metadata: BinaryArray,
        value: BinaryArray,
    },
    List(OffsetBuffer<i32>, Box<Values>),
    Map(OffsetBuffer<i32>, Box<[Values; 2]>),
    /// Each field with its name as a JSON string.
    Struct(Vec<(String, Values)>),
}

impl Values {
    pub fn columns(batch: &RecordBatch, zone: Tz) -> Result<Vec<Self>> {
        batch
            .columns()
            .iter()
            .map(|column| Self::new(column, zone))
            .collect()
    }

    /// The rows as structs.
    pub fn rows(batch: &RecordBatch, zone: Tz) -> Result<Self> {
        Ok(Self {
            nulls: None,
            kind: struct_kind(&batch.clone().into(), zone)?,
        })
    }

    fn new(array: &ArrayRef, zone: Tz) -> Result<Self> {
        use DataType::*;
        let kind = match array.data_type() {
            Dictionary(_, values) => return Self::new(&cast(array, values)?, zone),
            LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
                return Self::new(&cast(array, &List(Arc::clone(item)))?, zone);
            }
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Kind::Binary(bytes(array)?),
            Timestamp(_, None) => Kind::Timestamp(strings(array, zone)?, None),
            Timestamp(_, instant) => {
                let micros = cast(array, &Timestamp(TimeUnit::Microsecond, instant.clone()))?;
                let instants = cast(&micros, &Int64)?.as_primitive().clone();
                Kind::Timestamp(strings(array, zone)?, Some((instants, zone)))
            }
            List(_) => {
                let list = array.as_list();
                let items = Self::new(list.values(), zone)?;
                Kind::List(list.offsets().clone(), Box::new(items))
            }
            Map(..) => {
                let map = array.as_map();
                let entries = [Self::new(map.keys(), zone)?, Self::new(map.values(), zone)?];
                Kind::Map(map.offsets().clone(), Box::new(entries))
            }
            variant if is_variant(variant) => variant_kind(array.as_struct(), zone)?,
            Struct(_) => struct_kind(array.as_struct(), zone)?,
            other if other.is_numeric() || *other == Boolean => Kind::Bare(strings(array, zone)?),
            _ => Kind::Text(strings(array, zone)?),
        };
        let nulls = array.logical_nulls();
        Ok(Self { nulls, kind })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Like [`Self::write_text`], but a timestamp is just the session's wall-clock time.
    pub fn write_for_reading(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match &self.kind {
            Kind::Timestamp(times, _) => Ok(out.write_all(times.value(row).as_bytes())?),
            _ => self.write_text(row, out),
        }
    }

    /// A value that is not null, without quotes. Nested values are JSON.
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match &self.kind {
            Kind::Bare(texts) | Kind::Text(texts) => out.extend(texts.value(row).as_bytes()),
            Kind::Binary(values) => out.extend(BASE64_STANDARD.encode(values.value(row)).bytes()),
            Kind::Timestamp(times, instants) => {
                out.extend(
                    times
                        .value(row)
                        .bytes()
                        .map(|b| if b == b' ' { b'T' } else { b }),
                );
                if let Some((instants, zone)) = instants {
                    write_offset(zone.offset_at(instants.value(row)), out)?;
                }
            }
            _ => self.write_json(row, out)?,
        }
        Ok(())
    }

    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let range = |offsets: &OffsetBuffer<i32>| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.kind {
            _ if self.is_null(row) => Ok(out.write_all(b"null")?),
            Kind::Bare(texts) if !matches!(texts.value(row), "NaN" | "Infinity" | "-Infinity") => {
                self.write_text(row, out)
            }
            Kind::Text(texts) => write_json_string(texts.value(row), out),
            Kind::Bare(_) | Kind::Binary(_) | Kind::Timestamp(..) => {
                out.push(b'"');
                self.write_text(row, out)?;
                Ok(out.write_all(b"\"")?)
            }
            Kind::Variant { metadata, value } => write_variant(
                &Variant::try_new(metadata.value(row), value.value(row))?,
                out,
            ),
            Kind::List(offsets, items) => write_list(b"[]", range(offsets), out, |item, out| {
                items.write_json(item, out)
            }),
            Kind::Map(offsets, entries) => write_list(b"{}", range(offsets), out, |entry, out| {
                let [keys, values] = entries.as_ref();
                let mut key = Vec::new();
                keys.write_text(entry, &mut key)?;
                write_json_string(&String::from_utf8_lossy(&key), out)?;
                out.push(b':');
                values.write_json(entry, out)
            }),
            Kind::Struct(fields) => write_list(b"{}", fields, out, |(name, values), out| {
                out.extend(name.as_bytes());
                out.push(b':');
                values.write_json(row, out)
            }),
        }
    }
}

fn strings(array: &ArrayRef, zone: Tz) -> Result<StringArray> {
    let from = array.data_type();
    let schema = Arc::new(Schema::new(vec![Field::new("value", from.clone(), true)]));
    let to_string = alluvium_spark::cast(col("value"), from, &DataType::Utf8, zone)?;
    let input = DFSchema::try_from(Arc::clone(&schema))?;
    let (props, planning) = (ExecutionProps::new(), PhysicalPlanningContext::default());
    let to_string = create_physical_expr(&to_string, &input, &props, &planning)?;
    let strings = to_string.evaluate(&RecordBatch::try_new(schema, vec![Arc::clone(array)])?)?;
    Ok(strings.into_array(array.len())?.as_string().clone())
}

fn bytes(array: &ArrayRef) -> Result<BinaryArray> {
    Ok(cast(array, &DataType::Binary)?.as_binary().clone())
}

fn variant_kind(array: &StructArray, zone: Tz) -> Result<Kind> {
    match (
        array.column_by_name("metadata"),
        array.column_by_name("value"),
    ) {
        (Some(metadata), Some(value)) => Ok(Kind::Variant {
            metadata: bytes(metadata)?,
            value: bytes(value)?,
        }),
        _ => struct_kind(array, zone),
    }
}

/// A repeated name gets a suffix, as readers of JSON keep only one value for a key.
fn struct_kind(array: &StructArray, zone: Tz) -> Result<Kind> {
    let names = array.column_names();
    let mut taken: HashSet<String> = names.iter().map(|&name| name.to_owned()).collect();
    let mut seen = HashSet::new();
    let fields = names
        .into_iter()
        .zip(array.columns())
        .map(|(name, column)| {
            let mut key = name.to_owned();
            if !seen.insert(name) {
                let mut candidates = (1..).map(|suffix| format!("{name}_{suffix}"));
                key = candidates
                    .find(|free| taken.insert(free.clone()))
                    .unwrap_or(key);
            }
            let key = serde_json::Value::String(key).to_string();
            Ok((key, Values::new(column, zone)?))
        });
    fields.collect::<Result<_>>().map(Kind::Struct)
}

/// The library's own JSON would hold a bare `NaN` or `inf`.
fn write_variant(variant: &Variant, out: &mut Vec<u8>) -> Result<()> {
    match variant {
        Variant::Object(object) => write_list(b"{}", object.iter(), out, |(name, value), out| {
            write_json_string(name, out)?;
            out.push(b':');
            write_variant(&value, out)
        }),
        Variant::List(list) => write_list(b"[]", list.iter(), out, |item, out| {
            write_variant(&item, out)
        }),
        _ => match variant.as_f64() {
            Some(f64::INFINITY) => write_json_string("Infinity", out),
            Some(f64::NEG_INFINITY) => write_json_string("-Infinity", out),
            Some(number) if number.is_nan() => write_json_string("NaN", out),
            _ => Ok(variant.to_json(out)?),
        },
    }
}

fn write_list<T>(
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(*open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out)?;
    }
    out.push(*close);
    Ok(())
}

fn write_json_string(text: &str, out: &mut Vec<u8>) -> Result<()> {
    Ok(serde_json::to_writer(out, text).map_err(std::io::Error::from)?)
}

fn write_offset(seconds_east: i32, out: &mut Vec<u8>) -> std::io::Result<()> {
    let sign = if seconds_east < 0 { '-' } else { '+' };
    let total = seconds_east.unsigned_abs();
    match (total / 3600, total / 60 % 60, total % 60) {
        (0, 0, 0) => write!(out, "Z"),
        (hours, minutes, 0) => write!(out, "{sign}{hours:02}:{minutes:02}"),
        (hours, minutes, seconds) => write!(out, "{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    }
}
