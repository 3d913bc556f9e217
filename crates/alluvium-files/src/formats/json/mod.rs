//! JSON files. Values convert as in `from_json`, and types are inferred as in `schema_of_json`.
//!
//! Arrow's reader would give wrong rows: it reads `1.5` into an integer column as 1. It also fails
//! a whole batch for one bad record, so Spark's modes and the rescued data column cannot be built
//! on it.

mod framing;

use std::ops::Range;
use std::sync::Arc;

use alluvium_spark::text::{Json, JsonReader, Shape, Wanted};
use alluvium_spark::{is_variant, same_name};
use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value};

use self::framing::{JsonFraming, Layout};
use crate::blocks::{Block, BlockReader};
use crate::errors::shown;
use crate::faults::{Fault, Parsed, fail_fast};
use crate::options::{Mode, WHOLE_RECORD};
use crate::read::{Batches, Read};
use crate::{FileList, ReadOptions};

const FEW_COLUMNS: usize = 6;

/// The type that holds all records, and whether some text was none.
type Survey = (Shape, bool);

/// Whether JSON can be read as this type.
pub(crate) fn holds(data_type: &DataType) -> bool {
    let all = |fields: &[FieldRef]| fields.iter().all(|field| holds(field.data_type()));
    match data_type {
        _ if is_variant(data_type) => true,
        DataType::Struct(fields) => all(fields),
        DataType::List(item) => holds(item.data_type()),
        DataType::Map(entries, _) => {
            matches!(entries.data_type(), DataType::Struct(parts) if parts[0].data_type().is_string() && all(parts))
        }
        other => crate::formats::csv::holds(other),
    }
}

/// The columns, and whether some text was no record.
pub(crate) async fn infer(
    list: &Arc<FileList>,
    options: &Arc<ReadOptions>,
    cores: usize,
) -> Result<(Vec<Field>, bool)> {
    let surveys = (0..list.files.len())
        .map(|file| survey(Arc::clone(list), file, Arc::clone(options), cores));
    let (shape, has_faults) = merge(
        stream::iter(surveys.collect::<Vec<_>>())
            .buffered(cores)
            .boxed(),
    )
    .await?;
    let shape = match options.json.drops_null_fields {
        true => shape.pruned(true).unwrap_or(Shape::Unknown),
        false => shape,
    };
    let DataType::Struct(fields) = shape.arrow_type() else {
        return Ok((Vec::new(), has_faults));
    };
    let column = |field: &Field| match options.infers_types {
        true if !options.json.has_string_primitives => field.clone(),
        // A hint for a field needs the column's structure.
        false if !options.hints.enters(field.name()) => {
            field.clone().with_data_type(DataType::Utf8)
        }
        _ => with_string_primitives(field),
    };
    Ok((
        fields.iter().map(|field| column(field)).collect(),
        has_faults,
    ))
}

fn with_string_primitives(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|own| with_string_primitives(own))
                .collect(),
        ),
        DataType::List(item) => DataType::List(Arc::new(with_string_primitives(item))),
        _ => DataType::Utf8,
    })
}

async fn merge(mut parts: BoxStream<'static, Result<Survey>>) -> Result<Survey> {
    let mut whole = (Shape::Unknown, false);
    while let Some((shape, has_faults)) = parts.try_next().await? {
        whole = (whole.0.merge(shape), whole.1 || has_faults);
    }
    Ok(whole)
}

async fn survey(
    list: Arc<FileList>,
    file: usize,
    options: Arc<ReadOptions>,
    cores: usize,
) -> Result<Survey> {
    let reader = BlockReader::<JsonFraming>::open(&list, file, &options).await?;
    let parts = reader.map(cores, move |block| {
        let (mut shape, mut has_faults, mut last_seen) = (Shape::Unknown, false, Json::Null);
        for span in block.layout.records(&block.text) {
            match record(&block, &span, &options, &Wanted::All) {
                Ok(record) if record.is_like(&last_seen) => {}
                Ok(record) => {
                    shape.observe(&record);
                    last_seen = record;
                }
                Err((at, fault)) if options.mode() == Mode::FailFast => {
                    return Err(block.malformed(at, fail_fast(&fault)).into());
                }
                Err(_) => has_faults = true,
            }
        }
        Ok((shape, has_faults))
    });
    merge(parts).await
}

/// Fails with the place of the fault in the block.
fn record<'a>(
    block: &'a Block<Layout>,
    span: &Range<usize>,
    options: &ReadOptions,
    wanted: &Wanted,
) -> Result<Json<'a>, (usize, String)> {
    let text = block.text[span.clone()].trim_end();
    match Json::parse_whole(text, options.json.syntax, wanted) {
        Ok(object @ Json::Object(_)) => Ok(object),
        Ok(_) => Err((span.start, format!("{} is not a JSON object", shown(text)))),
        Err(offset) => {
            let (before, after) = text.split_at(offset);
            let column = before
                .rsplit('\n')
                .next()
                .unwrap_or_default()
                .chars()
                .count()
                + 1;
            let next = after.lines().next().map_or("the end".to_owned(), shown);
            Err((
                span.start + offset,
                format!(
                    "at column {column}, before {next}, this is not valid JSON: {}",
                    shown(text)
                ),
            ))
        }
    }
}

pub(crate) async fn read(read: Read, file: usize) -> Result<Batches> {
    let reader =
        BlockReader::<JsonFraming>::open(&read.files.list, file, &read.files.options).await?;
    Ok(reader.map(read.cores, move |block| rows(&read, &block)))
}

/// The members that the scan's columns are made of.
fn wanted_by(read: &Read) -> Wanted {
    let (files, options) = (&read.files, &read.files.options);
    let parsed = (0..files.schema.fields().len()).filter(|column| read.parses(*column));
    let tops = parsed.map(|column| files.conversion(column).map_or(column, |own| own.column));
    let names: Vec<_> = tops.map(|top| files.schema.field(top).name()).collect();
    // Looking each member up costs more than it saves, unless it spares many.
    match options.rescued_column.is_some()
        || options.variant_column.is_some()
        || names.len() > FEW_COLUMNS
    {
        true => Wanted::All,
        false => Wanted::members(names.into_iter().map(|name| (name, Wanted::All))),
    }
}

fn rows(read: &Read, block: &Block<Layout>) -> Result<RecordBatch> {
    let (schema, options) = (&read.files.schema, &read.files.options);
    let (records, mut faults) = (block.layout.records(&block.text), Vec::new());
    let (wanted, mut objects) = (wanted_by(read), Vec::with_capacity(records.len()));
    for (row, span) in records.iter().enumerate() {
        objects.push(
            record(block, span, options, &wanted).unwrap_or_else(|(_, message)| {
                let rescued = (
                    WHOLE_RECORD.to_owned(),
                    block.text[span.clone()].trim_end().into(),
                );
                faults.push(Fault {
                    row,
                    column: None,
                    rescued,
                    message: Some(message),
                });
                Json::Null
            }),
        );
    }
    let mut columns = Vec::new();
    for (column, field) in read.files.parsed_fields().iter().enumerate() {
        let (top, members) = match read.files.conversion(column) {
            Some(conversion) => (conversion.column, conversion.members.as_slice()),
            None => (column, [].as_slice()),
        };
        // A conversion stands for a cast, which takes a number out of a string.
        let is_converted = read.files.conversion(column).is_some();
        let name = schema.field(top).name();
        let is_whole_record = options
            .variant_column
            .as_ref()
            .is_some_and(|own| same_name(own, name));
        let convert = || {
            let values: Vec<_> = objects
                .iter()
                .map(|object| {
                    let outer = match is_whole_record {
                        true => Some(object).filter(|object| **object != Json::Null)?,
                        false => object.member(name, true)?,
                    };
                    members
                        .iter()
                        .try_fold(outer, |value, name| value.member(name, true))
                })
                .collect();
            let to = if field.data_type().is_string() {
                &DataType::Utf8
            } else {
                field.data_type()
            };
            let (converted, lost) = JsonReader::convert(&options.times, &values, to, is_converted)?;
            for (row, value) in lost.into_iter().filter_map(|row| Some((row, values[row]?))) {
                faults.push(Fault::of_value(
                    row,
                    column,
                    field,
                    &spelling(value, to),
                    to_value(value),
                ));
            }
            Result::<_>::Ok(cast(&converted, field.data_type())?)
        };
        columns.push(read.parses(column).then(convert).transpose()?);
    }
    for (row, object) in objects
        .iter()
        .enumerate()
        .filter(|_| options.rescued_column.is_some() && options.variant_column.is_none())
    {
        let left_out = left_out(object, schema.fields());
        faults.extend(left_out.into_iter().map(|rescued| Fault {
            row,
            column: None,
            rescued,
            message: None,
        }));
    }
    Parsed {
        columns,
        records,
        faults,
    }
    .into_batch(block, read)
}

/// A string keeps its quotes in a message if they may be why it does not fit.
fn spelling(value: &Json, to: &DataType) -> String {
    match to.is_numeric() || *to == DataType::Boolean {
        true => value.to_string(),
        false => value.text().into_owned(),
    }
}

/// The members of `object`, at any depth, that `fields` have no place for.
fn left_out(object: &Json, fields: &[FieldRef]) -> Map<String, Value> {
    fn inside(value: &Json, data_type: &DataType) -> Option<Value> {
        match (value, data_type) {
            (_, DataType::Struct(fields)) if !is_variant(data_type) => {
                let members = left_out(value, fields);
                (!members.is_empty()).then(|| members.into())
            }
            (Json::Array(items), DataType::List(item)) => {
                let parts: Vec<_> = items
                    .iter()
                    .map(|own| inside(own, item.data_type()))
                    .collect();
                parts.iter().any(Option::is_some).then(|| parts.into())
            }
            _ => None,
        }
    }
    let Json::Object(members) = object else {
        return Map::new();
    };
    let rest = members.iter().filter_map(|(name, value)| {
        let rest = match fields.iter().find(|field| same_name(field.name(), name)) {
            Some(field) => inside(value, field.data_type())?,
            None => to_value(value),
        };
        Some((name.to_string(), rest))
    });
    rest.collect()
}

/// A number too long for a double stays as text.
fn to_value(json: &Json) -> Value {
    match json {
        Json::Integer(digits) => digits
            .parse::<i64>()
            .map_or_else(|_| (*digits).into(), Value::from),
        other => serde_json::from_str(&other.to_string()).unwrap_or_else(|_| other.text().into()),
    }
}
