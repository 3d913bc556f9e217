//! Columns between Arrow and Delta's JSON, by `deltalake`'s rules: nullability and metadata are
//! kept, and an unsigned integer becomes the signed one of its width.

use std::sync::Arc;

use alluvium_log::{DataType, StructField, StructType, is_variant};
use arrow::datatypes::{DataType as Arrow, Field, FieldRef};
use datafusion::error::Result;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::PyField;
use pyo3_arrow::ffi::to_schema_pycapsule;
use serde_json::{Value, json};

use crate::errors::{raised, unsupported};
use crate::fitting::delta_type;

/// Metadata that describes a frame's own layout, which the table does not keep.
const LAYOUT_KEYS: [&str; 3] = ["ARROW:", "PARQUET:", "_PL_"];

pub fn of_arrow(field: &Field) -> Result<StructField> {
    let checked = delta_type(field)?;
    let data_type = match field.data_type() {
        _ if checked == DataType::Variant || is_variant(field.data_type()) => DataType::Variant,
        _ if matches!(checked, DataType::Interval(_)) => {
            return Err(unsupported(format!(
                "An interval, as in the column `{}`, in a table for `deltalake`",
                field.name()
            )));
        }
        Arrow::UInt8 => DataType::Byte,
        Arrow::UInt16 => DataType::Short,
        Arrow::UInt32 => DataType::Integer,
        Arrow::UInt64 => DataType::Long,
        Arrow::List(item)
        | Arrow::LargeList(item)
        | Arrow::ListView(item)
        | Arrow::LargeListView(item)
        | Arrow::FixedSizeList(item, _) => {
            DataType::array(of_arrow(item)?.data_type, item.is_nullable())
        }
        Arrow::Map(entries, _) if let Arrow::Struct(pair) = entries.data_type() => DataType::map(
            of_arrow(&pair[0])?.data_type,
            of_arrow(&pair[1])?.data_type,
            pair[1].is_nullable(),
        ),
        Arrow::Struct(fields) => DataType::Struct(of_fields(fields)?),
        _ => checked,
    };
    let mut column = StructField::new(field.name(), data_type, field.is_nullable());
    let is_kept = |key: &String| !LAYOUT_KEYS.iter().any(|prefix| key.starts_with(prefix));
    let entries = field.metadata().iter().filter(|(key, _)| is_kept(key));
    column
        .metadata
        .extend(entries.map(|(key, value)| (key.clone(), value.as_str().into())));
    Ok(column)
}

pub fn of_fields(fields: &[FieldRef]) -> Result<StructType> {
    Ok(StructType {
        fields: fields
            .iter()
            .map(|field| of_arrow(field))
            .collect::<Result<_>>()?,
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Plain,
    /// 64-bit offsets.
    Large,
    /// Views for the strings that are columns, which is how a scan has them.
    Views,
}

pub fn to_arrow(column: &StructField, layout: Layout) -> Field {
    let inner = if layout == Layout::Views {
        Layout::Plain
    } else {
        layout
    };
    let child = |name, data_type: &DataType, nullable| {
        to_arrow(&StructField::new(name, data_type.clone(), nullable), inner)
    };
    let data_type = match (&column.data_type, layout) {
        (DataType::String, Layout::Views) => Arrow::Utf8View,
        (DataType::String, Layout::Large) => Arrow::LargeUtf8,
        (DataType::Binary, Layout::Large) => Arrow::LargeBinary,
        (DataType::Array(array), Layout::Large) => Arrow::LargeList(Arc::new(child(
            "element",
            &array.element_type,
            array.contains_null,
        ))),
        (DataType::Array(array), _) => Arrow::List(Arc::new(child(
            "element",
            &array.element_type,
            array.contains_null,
        ))),
        (DataType::Map(map), _) => {
            let pair = vec![
                child("key", &map.key_type, false),
                child("value", &map.value_type, map.value_contains_null),
            ];
            Arrow::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
        }
        (DataType::Struct(own), _) => Arrow::Struct(
            own.fields
                .iter()
                .map(|field| to_arrow(field, inner))
                .collect(),
        ),
        (other, _) => other.to_nested_arrow(),
    };
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let metadata = column
        .metadata
        .iter()
        .map(|(key, value)| (key.clone(), text(value)));
    Field::new(
        &column.name,
        data_type,
        column.nullable || column.data_type == DataType::Void,
    )
    .with_metadata(metadata.collect())
}

/// From the JSON of a field. A schema goes as a field that is a struct.
#[pyfunction]
pub fn arrow_field<'py>(
    py: Python<'py>,
    field: &str,
    is_large: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = StructType::from_json(&format!(r#"{{"type":"struct","fields":[{field}]}}"#))
        .map_err(raised)?;
    let layout = if is_large {
        Layout::Large
    } else {
        Layout::Plain
    };
    Ok(to_schema_pycapsule(
        py,
        to_arrow(&schema.fields[0], layout),
    )?)
}

#[pyfunction]
pub fn delta_field(field: PyField) -> PyResult<String> {
    Ok(json!(of_arrow(field.as_ref()).map_err(raised)?).to_string())
}
