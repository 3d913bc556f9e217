//! Delta's per-file statistics, derived from the footer of the finished file.
//!
//! Reading the footer costs nothing per row, and serves encoded and copied chunks alike. A bound
//! that JSON cannot hold, or that some chunk lacks, is left out: readers then keep the file.

use std::fmt::Write;

use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field, TimeUnit};
use arrow::temporal_conversions::date32_to_datetime;
use chrono::{DateTime, Datelike, NaiveDateTime};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;
use serde_json::Value;

use crate::FileFormat;
use crate::bound::{Bounds, cut_maximum, cut_minimum};
use crate::copy::arrow_type;
use crate::format::leaf_count;
use crate::source::may_have_legacy_dates;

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

/// The `stats` of another writer's file, for the fields at `paths`, as far as its footer tells.
pub fn footer_statistics(footer: &ParquetMetaData, paths: &[Vec<String>]) -> String {
    let [mut minima, mut maxima, mut nulls] = <[Object; 3]>::default();
    let leaves = footer.file_metadata().schema_descr().columns();
    for path in paths {
        let is_wanted =
            |leaf: &ColumnDescPtr| leaf.path().parts() == path && leaf.max_rep_level() == 0;
        let Some(leaf) = leaves.iter().position(is_wanted) else {
            continue;
        };
        let chunks = || footer.row_groups().iter().map(|group| group.column(leaf));
        let null_count = chunks()
            .map(|chunk| chunk.statistics()?.null_count_opt())
            .sum();
        nulls.insert(path, Option::<u64>::map(null_count, |n| n.to_string()));
        // Old writers compared bytes as signed numbers.
        let is_ordered = |statistics: &Statistics| {
            !statistics.is_min_max_deprecated()
                || matches!(statistics, Statistics::Int32(_) | Statistics::Int64(_))
        };
        if chunks().all(|chunk| chunk.statistics().is_some_and(is_ordered))
            && let Some((bounds, data_type)) = file_bounds(chunks()).zip(arrow_type(&leaves[leaf]))
            && !(data_type.is_temporal() && may_have_legacy_dates(footer))
        {
            let [min, max] = foreign_bounds(bounds, &data_type);
            minima.insert(path, min);
            maxima.insert(path, max);
        }
    }
    let rows = footer.file_metadata().num_rows();
    format!(
        r#"{{"numRecords":{rows},"minValues":{minima},"maxValues":{maxima},"nullCount":{nulls}}}"#
    )
}

fn foreign_bounds(bounds: Bounds, data_type: &DataType) -> [Option<String>; 2] {
    match (&bounds, data_type) {
        // NaN is above every number, and the footer does not tell whether there is one.
        (Bounds::Float(..), _) => {
            let [min, _] = bounds_to_json(&bounds, data_type);
            [min, None]
        }
        (&Bounds::Integer(min, max), DataType::Timestamp(unit, _)) => {
            let micros = |ticks: i128| match unit {
                TimeUnit::Second => ticks * 1_000_000,
                TimeUnit::Millisecond => ticks * 1000,
                TimeUnit::Microsecond => ticks,
                TimeUnit::Nanosecond => ticks.div_euclid(1000),
            };
            bounds_to_json(&Bounds::Integer(micros(min), micros(max)), data_type)
        }
        (Bounds::Integer(..), DataType::Decimal128(..) | DataType::Date32)
        | (Bounds::Text(..), _) => bounds_to_json(&bounds, data_type),
        _ if data_type.is_signed_integer() => bounds_to_json(&bounds, data_type),
        _ => [None, None],
    }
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
