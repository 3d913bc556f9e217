//! Building the small results of commands.

use std::sync::Arc;

use alluvium_sql::parse_schema;
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use datafusion::error::Result;
use serde_json::Value;

pub const AFFECTED_ROWS: &str = "num_affected_rows";
pub const INSERTED_ROWS: &str = "num_inserted_rows";

pub fn schema_of(data_type: DataType, names: &[&str]) -> Schema {
    let field = |name: &&str| Field::new(*name, data_type.clone(), true);
    Schema::new(names.iter().map(field).collect::<Vec<_>>())
}

/// One row of counts.
pub fn counts(values: &[u64]) -> Vec<ArrayRef> {
    let column = |&count: &u64| Arc::new(Int64Array::from(vec![count as i64])) as ArrayRef;
    values.iter().map(column).collect()
}

pub fn key_value_schema() -> Schema {
    schema_of(DataType::Utf8, &["key", "value"])
}

pub fn key_value_rows<'a>(rows: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<ArrayRef> {
    let (keys, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    vec![
        Arc::new(StringArray::from(keys)),
        Arc::new(StringArray::from(values)),
    ]
}

/// The columns of `schema`, from one JSON object per row. What a row lacks is null.
pub fn from_json(schema: Schema, rows: &[Value]) -> Result<Vec<ArrayRef>> {
    let mut decoder = ReaderBuilder::new(Arc::new(schema)).build_decoder()?;
    decoder.serialize(rows)?;
    let batch = decoder.flush()?;
    Ok(batch
        .as_ref()
        .map(RecordBatch::columns)
        .unwrap_or_default()
        .to_vec())
}

/// Parses a SQL column list, such as `name STRING, size BIGINT`. Panics if it is invalid.
pub fn columns(list: &'static str) -> Schema {
    match parse_schema(list).map(|columns| alluvium_spark::arrow_type(&columns)) {
        Ok(Ok(DataType::Struct(fields))) => Schema::new(fields),
        _ => unreachable!("{list} is a list of columns"),
    }
}

/// Converts epoch milliseconds to the microseconds that [`from_json`] expects for a timestamp.
pub fn micros(millis: i64) -> i64 {
    millis.saturating_mul(1000)
}
