//! Delta's per-file statistics, derived from the footer of the finished file.
//!
//! Reading the footer costs nothing per row, and serves encoded and copied chunks alike. A bound
//! that JSON cannot hold, or that some chunk lacks, is left out: readers then keep the file.

use std::fmt::Write;

use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field};
use arrow::temporal_conversions::date32_to_datetime;
use chrono::{DateTime, Datelike, NaiveDateTime};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use serde_json::Value;

use crate::FileFormat;
use crate::bound::{Bounds, cut_maximum, cut_minimum};
use crate::format::leaf_count;

const STRING_CHARACTERS: usize = 32;

/// The `stats` of an `add` action for a file with these row groups.
pub(crate) fn to_json(format: &FileFormat, row_groups: &[RowGroupMetaData]) -> String {
    let [mut minima, mut maxima, mut nulls] = <[Object; 3]>::default();
    for path in &format.statistics {
        let Some(column) = Column::find(format, path) else {
            continue;
        };
        let chunks = || row_groups.iter().map(|group| group.column(column.leaf));
        let null_count = chunks().map(|chunk| column.null_count(chunk)).sum();
        nulls.insert(path, Option::<u64>::map(null_count, |n| n.to_string()));
        if !column.field.data_type().is_nested()
            && let Some(bounds) = file_bounds(chunks())
        {
            let [min, max] = bounds_to_json(&bounds, column.field.data_type());
            minima.insert(path, min);
            maxima.insert(path, max);
        }
    }
    let rows: i64 = row_groups.iter().map(RowGroupMetaData::num_rows).sum();
    format!(
        r#"{{"numRecords":{rows},"minValues":{minima},"maxValues":{maxima},"nullCount":{nulls}}}"#
    )
}

/// A field with statistics, and where the file keeps it.
struct Column<'a> {
    field: &'a Field,
    /// Its first leaf.
    leaf: usize,
    /// The definition level from which it is not null.
    level: usize,
}

impl<'a> Column<'a> {
    fn find(format: &'a FileFormat, path: &[String]) -> Option<Self> {
        let (first, rest) = path.split_first()?;
        let (index, mut field) = format.schema.fields().find(first)?;
        let mut node = format.column_type(index);
        let mut leaf = format.leaves[index].start;
        let mut level = usize::from(field.is_nullable());
        for name in rest {
            let DataType::Struct(children) = field.data_type() else {
                return None;
            };
            let (index, child) = children.find(name)?;
            let (before, after) = node.get_fields().split_at(index);
            leaf += before.iter().map(|node| leaf_count(node)).sum::<usize>();
            level += usize::from(child.is_nullable());
            (field, node) = (child, after.first()?);
        }
        Some(Self { field, leaf, level })
    }

    /// The rows where the field or a struct around it is null.
    fn null_count(&self, chunk: &ColumnChunkMetaData) -> Option<u64> {
        if self.level == 0 {
            return Some(0);
        }
        if self.level == chunk.column_descr().max_def_level() as usize {
            return chunk.statistics()?.null_count_opt();
        }
        let below = chunk
            .definition_level_histogram()?
            .values()
            .get(..self.level)?;
        below.iter().sum::<i64>().try_into().ok()
    }
}

/// Bounds over all chunks, unless one has values and no bounds, as a chunk with NaN does.
fn file_bounds<'a>(chunks: impl Iterator<Item = &'a ColumnChunkMetaData>) -> Option<Bounds> {
    let mut bounds = None;
    for chunk in chunks {
        let statistics = chunk.statistics()?;
        if statistics.null_count_opt() != chunk.num_values().try_into().ok() {
            Bounds::widen(&mut bounds, Bounds::from_statistics(statistics)?);
        }
    }
    bounds
}

fn bounds_to_json(bounds: &Bounds, data_type: &DataType) -> [Option<String>; 2] {
    let quote = |text: &str| Value::from(text).to_string();
    match (bounds, data_type) {
        (Bounds::Integer(min, max), DataType::Decimal128(_, scale)) => {
            let digits = Decimal128Type::MAX_PRECISION;
            [min, max].map(|v| Some(Decimal128Type::format_decimal(*v, digits, *scale)))
        }
        (Bounds::Integer(min, max), DataType::Date32) => [min, max].map(|days| {
            let date = date32_to_datetime((*days).try_into().ok()?)?;
            has_four_digit_year(&date).then(|| format!("\"{}\"", date.date()))
        }),
        (Bounds::Integer(min, max), DataType::Timestamp(_, zone)) => {
            let format = |micros: i128| timestamp_to_json(micros.div_euclid(1000), zone.is_some());
            // Rounding up also protects readers that forget to add a millisecond.
            [format(*min), format(max + 999).or_else(|| format(*max))]
        }
        (Bounds::Integer(min, max), _) => [min, max].map(|v| Some(v.to_string())),
        // A FLOAT is written with all the digits of its DOUBLE, so it stays right when widened.
        (Bounds::Float(min, max), _) => {
            [min, max].map(|v| v.is_finite().then(|| Value::from(*v).to_string()))
        }
        (Bounds::Text(min, max), DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8) => [
            Some(quote(cut_minimum(min, STRING_CHARACTERS))),
            cut_maximum(max, STRING_CHARACTERS).map(|max| quote(&max)),
        ],
        (Bounds::Text(..), _) => [None, None],
    }
}

fn timestamp_to_json(millis: i128, utc: bool) -> Option<String> {
    let time = DateTime::from_timestamp_millis(millis.try_into().ok()?)?.naive_utc();
    let zone = if utc { "Z" } else { "" };
    has_four_digit_year(&time)
        .then(|| format!("\"{}{zone}\"", time.format("%Y-%m-%dT%H:%M:%S%.3f")))
}

/// Readers disagree on the spelling of other years.
fn has_four_digit_year(time: &NaiveDateTime) -> bool {
    (1..=9999).contains(&time.year())
}

/// A JSON object whose leaves are JSON text already, so that decimals keep every digit.
#[derive(Default)]
struct Object<'a>(Vec<(&'a str, Member<'a>)>);

enum Member<'a> {
    Json(String),
    Object(Object<'a>),
}

impl<'a> Object<'a> {
    fn insert(&mut self, path: &'a [String], json: Option<String>) {
        let (Some((name, rest)), Some(json)) = (path.split_first(), json) else {
            return;
        };
        match self.0.iter_mut().rfind(|(key, _)| key == name) {
            Some((_, Member::Object(child))) => child.insert(rest, Some(json)),
            Some((_, Member::Json(_))) => {}
            None if rest.is_empty() => self.0.push((name, Member::Json(json))),
            None => {
                let mut child = Self::default();
                child.insert(rest, Some(json));
                self.0.push((name, Member::Object(child)));
            }
        }
    }
}

impl std::fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_char('{')?;
        for (index, (name, member)) in self.0.iter().enumerate() {
            let comma = if index > 0 { "," } else { "" };
            write!(f, "{comma}{}:", Value::from(*name))?;
            match member {
                Member::Json(json) => f.write_str(json)?,
                Member::Object(object) => object.fmt(f)?,
            }
        }
        f.write_char('}')
    }
}
