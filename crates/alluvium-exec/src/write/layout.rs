//! How a table's columns are stored: which of them, under which names and ids, in which shape.

use std::sync::Arc;

use alluvium_log::{CHANGE_TYPE, ColumnMappingMode, DataType, StructField, TableDescriptor};
use alluvium_parquet::FileFormat;
use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, make_array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType as Arrow, Field, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// What a file holds after the table's own columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extra {
    Nothing,
    /// The row id and row commit version, on a table that tracks rows.
    RowTracking,
    /// The kind of change, in a change data file.
    ChangeType,
}

pub(crate) struct Layout {
    /// The rows that a writer takes: the table's columns, all nullable, then the extra ones.
    pub input: SchemaRef,
    /// For each column of the file, its place in `input`.
    pub stored: Vec<usize>,
    pub format: Arc<FileFormat>,
}

impl Layout {
    pub fn new(table: &TableDescriptor, extra: Extra) -> Result<Self> {
        let columns = &table.schema().fields;
        let extras = extra_fields(table, extra);
        let data = (0..columns.len()).filter(|column| !table.partition_columns().contains(column));
        let mut stored = without_void(data.collect(), |column| is_void(&columns[*column]));
        let mode = table.column_mapping();
        let fields = stored.iter().map(|&column| {
            let logical = columns[column].to_arrow();
            physical_field(&columns[column], logical.data_type(), mode)
                .with_nullable(logical.is_nullable())
        });
        let schema = Schema::new(fields.chain(extras.clone()).collect::<Fields>());
        stored.extend(columns.len()..columns.len() + extras.len());

        let statistics = table
            .stats_columns()
            .iter()
            .filter(|_| extra != Extra::ChangeType);
        let statistics = statistics
            .map(|column| column.physical_path.clone())
            .collect();
        let format = FileFormat::new(Arc::new(schema), table.codec()?, statistics);
        let input = columns
            .iter()
            .map(|column| column.to_arrow().with_nullable(true));
        Ok(Self {
            input: Arc::new(Schema::new(input.chain(extras).collect::<Fields>())),
            stored,
            format: Arc::new(format?),
        })
    }

    /// The stored columns of `rows`, in the file's types.
    pub fn to_file(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = self
            .stored
            .iter()
            .map(|&column| Arc::clone(rows.column(column)));
        self.to_file_columns(0..self.stored.len(), columns)
    }

    /// A batch of the file's columns at `places`, from their logical values.
    pub fn to_file_columns(
        &self,
        places: impl Iterator<Item = usize>,
        columns: impl Iterator<Item = ArrayRef>,
    ) -> Result<RecordBatch> {
        let schema = self.format.schema();
        let mut stored = Vec::new();
        for (field, column) in places.map(|place| schema.field(place)).zip(columns) {
            stored.push((field.name(), conform(column, field.data_type())?, true));
        }
        Ok(RecordBatch::try_from_iter_with_nullable(stored)?)
    }
}

fn extra_fields(table: &TableDescriptor, extra: Extra) -> Vec<Field> {
    let tracking = table
        .materialized_row_id_column()
        .zip(table.materialized_row_commit_version_column());
    match (extra, tracking) {
        (Extra::RowTracking, Some((id, version))) => [id, version]
            .map(|name| Field::new(name, Arrow::Int64, true))
            .into(),
        (Extra::ChangeType, _) => vec![Field::new(CHANGE_TYPE, Arrow::Utf8View, true)],
        _ => Vec::new(),
    }
}

fn is_void(field: &StructField) -> bool {
    field.data_type == DataType::Void
}

/// VOID fields are not stored, unless that would leave a group empty, which Parquet forbids.
fn without_void<T>(mut fields: Vec<T>, is_void: impl Fn(&T) -> bool) -> Vec<T> {
    if !fields.iter().all(&is_void) {
        fields.retain(|field| !is_void(field));
    }
    fields
}

fn physical_field(field: &StructField, logical: &Arrow, mode: ColumnMappingMode) -> Field {
    let data_type = physical_type(&field.data_type, mode).unwrap_or_else(|| logical.clone());
    let id = field
        .column_id()
        .filter(|_| mode != ColumnMappingMode::None);
    let metadata = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    Field::new(field.physical_name(mode), data_type, true)
        .with_metadata(metadata.into_iter().collect())
}

/// The stored form of a nested type. Others are stored as they are held in memory.
fn physical_type(data_type: &DataType, mode: ColumnMappingMode) -> Option<Arrow> {
    let child = |name: &str, child: &DataType, nullable| {
        let stored = physical_type(child, mode).unwrap_or_else(|| child.to_nested_arrow());
        Field::new(name, stored, nullable)
    };
    Some(match data_type {
        // Spark refuses a variant whose parts are optional.
        DataType::Interval(interval) if interval.counts_months() => Arrow::Int32,
        DataType::Interval(_) => Arrow::Int64,
        DataType::Variant => Arrow::Struct(
            ["metadata", "value"]
                .map(|name| Field::new(name, Arrow::Binary, false))
                .into_iter()
                .collect(),
        ),
        DataType::Array(array) => Arrow::List(child("element", &array.element_type, true).into()),
        DataType::Map(map) => {
            let entry = vec![
                child("key", &map.key_type, false),
                child("value", &map.value_type, true),
            ];
            Arrow::Map(Field::new_struct("key_value", entry, false).into(), false)
        }
        DataType::Struct(inner) => {
            let fields = without_void(inner.fields.iter().collect(), |field| is_void(field));
            let stored = |f: &StructField| physical_field(f, &f.data_type.to_nested_arrow(), mode);
            Arrow::Struct(fields.into_iter().map(stored).collect())
        }
        _ => return None,
    })
}

/// Gives `array` its stored type, without copying values.
fn conform(array: ArrayRef, stored: &Arrow) -> Result<ArrayRef> {
    Ok(match stored {
        Arrow::Struct(fields) => Arc::new(conform_struct(array.as_struct(), fields)?),
        Arrow::List(element) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = conform(values, element.data_type())?;
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                values,
                nulls,
            )?)
        }
        Arrow::Map(entry, _) => {
            let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            let entries = conform(Arc::new(entries), entry.data_type())?
                .as_struct()
                .clone();
            Arc::new(MapArray::try_new(
                Arc::clone(entry),
                offsets,
                entries,
                nulls,
                false,
            )?)
        }
        // An interval is stored as its amount.
        Arrow::Int32 | Arrow::Int64 if array.data_type() != stored => make_array(
            array
                .into_data()
                .into_builder()
                .data_type(stored.clone())
                .build()?,
        ),
        _ => array,
    })
}

fn conform_struct(array: &StructArray, fields: &Fields) -> Result<StructArray> {
    let mut children = array.columns().to_vec();
    if children.len() != fields.len() {
        children.retain(|child| !child.data_type().is_null());
    }
    let mut nulls = array.nulls().cloned();
    let mut stored = Vec::with_capacity(fields.len());
    for (field, child) in fields.iter().zip(children) {
        // A variant under a null parent may be marked valid and still have no parts.
        if !field.is_nullable() {
            nulls = NullBuffer::union(nulls.as_ref(), child.nulls());
        }
        stored.push(conform(child, field.data_type())?);
    }
    Ok(StructArray::try_new_with_length(
        fields.clone(),
        stored,
        nulls,
        array.len(),
    )?)
}
