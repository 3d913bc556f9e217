//! A table's files, as its log describes them.

use std::sync::Arc;

use alluvium_engine::plan::spark_state;
use alluvium_engine::table::files_where;
use alluvium_exec::scan::select_files;
use alluvium_log::{
    Add, DataType as Delta, FileBatch, PartitionValues, Snapshot, StructType, TableDescriptor,
    TableLocation,
};
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanBuilder, Int64Array, LargeStringArray, ListBuilder,
    RecordBatch, StringArray, StructArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use arrow::json::ReaderBuilder;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction_owned;
use pyo3::prelude::*;

use super::table::Table;
use crate::batches::Batches;
use crate::expressions::Expression;
use crate::runtime::wait;

/// A path on this machine, or else a URL.
fn uri(table: &TableLocation, file: &Add) -> Result<String> {
    let url = table.recorded_url(&file.path)?;
    let local = url.to_file_path().ok().filter(|_| url.scheme() == "file");
    Ok(local.map_or_else(|| url.to_string(), |path| path.display().to_string()))
}

/// The files that may have a row for which `predicate` holds.
pub async fn pruned(
    snapshot: &Snapshot,
    predicate: Option<Expression>,
    state: &SessionState,
) -> Result<Vec<Add>> {
    let columns = DFSchema::try_from(snapshot.table().arrow_schema())?;
    let filters = predicate
        .map(|text| text.plan(state, &columns))
        .transpose()?
        .map(split_conjunction_owned);
    select_files(snapshot, &filters.unwrap_or_default(), state).await
}

/// The URI and the partition values of each file that is not [`pruned`].
#[pyfunction]
pub fn active_files(
    py: Python,
    table: &Table,
    predicate: Option<Expression>,
) -> PyResult<Vec<(String, PartitionValues)>> {
    let (state, table) = (spark_state(&table.place()?.context), table.open()?);
    wait(py, async move {
        let (own, files) = (
            table.descriptor(),
            pruned(&table.snapshot, predicate, &state).await?,
        );
        let names = own
            .partition_columns()
            .iter()
            .map(|index| own.schema().fields[*index].name.clone());
        files
            .iter()
            .map(|file| {
                Ok((
                    uri(table.log.location(), file)?,
                    names.clone().zip(own.partition_texts(file)).collect(),
                ))
            })
            .collect()
    })
}

#[pyfunction]
#[pyo3(signature = (table, flattens, pruning = None, has_statistics = true))]
pub fn add_actions(
    py: Python,
    table: &Table,
    flattens: bool,
    pruning: Option<Expression>,
    has_statistics: bool,
) -> PyResult<Batches> {
    let (state, table) = (spark_state(&table.place()?.context), table.open()?);
    wait(py, async move {
        let (own, files) = (
            table.descriptor(),
            pruned(&table.snapshot, pruning, &state).await?,
        );
        let numbers = |of: fn(&Add) -> Option<i64>| {
            Arc::new(Int64Array::from_iter(files.iter().map(of))) as ArrayRef
        };
        let mut columns = vec![
            (
                "path",
                Arc::new(StringArray::from_iter_values(
                    files.iter().map(|file| &file.path),
                )) as ArrayRef,
            ),
            ("size_bytes", numbers(|file| Some(file.size))),
            (
                "modification_time",
                numbers(|file| Some(file.modification_time)),
            ),
            ("num_records", numbers(Add::num_records)),
        ];
        for (name, member) in [
            ("null_count", "nullCount"),
            ("min", "minValues"),
            ("max", "maxValues"),
        ]
        .into_iter()
        .filter(|_| has_statistics)
        {
            columns.extend(statistics(own, &files, member)?.map(|values| (name, values)));
        }
        let batch = FileBatch::from_adds(&files);
        let partitions = own.partition_columns().iter().map(|index| {
            let field = &own.schema().fields[*index];
            let values = batch.partition_values(field, own.column_mapping(), |time| time)?;
            Ok((
                field.name.as_str(),
                cast(&values, &field.data_type.to_nested_arrow())?,
            ))
        });
        let partitions = partitions.collect::<Result<Vec<_>>>()?;
        if !partitions.is_empty() {
            columns.push(("partition", Arc::new(StructArray::try_from(partitions)?)));
        }
        if files.iter().any(|file| file.deletion_vector.is_some()) {
            let deleted = numbers(|file| Some(file.deletion_vector.as_ref()?.cardinality));
            columns.push((
                "deletion_vector",
                Arc::new(StructArray::try_from(vec![("cardinality", deleted)])?),
            ));
        }
        let mut rows = RecordBatch::try_from_iter(columns)?;
        if flattens {
            rows = rows.normalize(".", None)?;
        }
        Ok(Batches::stored(rows.schema(), vec![rows]))
    })
}

/// One `member` of the files' statistics, as they state it. `None` if no column has any.
fn statistics(table: &TableDescriptor, files: &[Add], member: &str) -> Result<Option<ArrayRef>> {
    let fields = |is_stored| measured(table, table.schema(), &[], member == "nullCount", is_stored);
    let (stored, shown) = (DataType::Struct(fields(true)), fields(false));
    if shown.is_empty() {
        return Ok(None);
    }
    let mut decoder = ReaderBuilder::new(Arc::new(Schema::new(vec![Field::new(
        member,
        stored.clone(),
        true,
    )])))
    .with_batch_size(files.len() + 1)
    .build_decoder()?;
    for file in files {
        decoder.decode(
            file.stats
                .as_deref()
                .filter(|text| !text.is_empty())
                .unwrap_or("{}")
                .as_bytes(),
        )?;
    }
    let values = decoder.flush()?.map_or_else(
        || new_null_array(&stored, 0),
        |rows| Arc::clone(rows.column(0)),
    );
    relabelled(&values, &DataType::Struct(shown)).map(Some)
}

/// The fields below `path` that have statistics, under their stored names or their own.
fn measured(
    table: &TableDescriptor,
    schema: &StructType,
    path: &[String],
    counts: bool,
    is_stored: bool,
) -> Fields {
    let fields = schema.fields.iter().filter_map(|field| {
        let stored = field.physical_name(table.column_mapping());
        let path = [path, &[stored.to_owned()]].concat();
        table
            .stats_columns()
            .iter()
            .find(|column| column.physical_path.starts_with(&path))?;
        let data_type = match &field.data_type {
            Delta::Struct(inner) => DataType::Struct(
                Some(measured(table, inner, &path, counts, is_stored))
                    .filter(|fields| !fields.is_empty())?,
            ),
            _ if counts => DataType::Int64,
            Delta::Array(_)
            | Delta::Map(_)
            | Delta::Binary
            | Delta::Variant
            | Delta::Void
            | Delta::Interval(_) => return None,
            other => other.to_nested_arrow(),
        };
        Some(Field::new(
            if is_stored { stored } else { &field.name },
            data_type,
            true,
        ))
    });
    fields.collect()
}

fn relabelled(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let (DataType::Struct(fields), Some(values)) = (data_type, values.as_struct_opt()) else {
        return Ok(Arc::clone(values));
    };
    let children = values
        .columns()
        .iter()
        .zip(fields)
        .map(|(child, field)| relabelled(child, field.data_type()));
    Ok(Arc::new(StructArray::try_new(
        fields.clone(),
        children.collect::<Result<_>>()?,
        values.nulls().cloned(),
    )?))
}

/// For each file with a deletion vector, whether each of its rows is kept.
#[pyfunction]
pub fn deletion_vectors(py: Python, table: &Table) -> PyResult<Batches> {
    let table = table.open()?;
    wait(py, async move {
        let (location, mut paths) = (table.log.location(), Vec::new());
        let mut kept = ListBuilder::new(BooleanBuilder::new())
            .with_field(Field::new_list_field(DataType::Boolean, false));
        for file in files_where(&table.snapshot, |file| file.deletion_vector.is_some()).await? {
            let deleted =
                alluvium_log::load_or_empty(file.deletion_vector.as_ref(), location).await?;
            let rows = file
                .num_records()
                .map_or(deleted.max().map_or(0, |last| last + 1), i64::unsigned_abs);
            kept.append_value((0..rows).map(|row| Some(!deleted.contains(row))));
            paths.push(location.recorded_url(&file.path)?.to_string());
        }
        let rows = RecordBatch::try_from_iter([
            (
                "filepath",
                Arc::new(LargeStringArray::from(paths)) as ArrayRef,
            ),
            ("selection_vector", Arc::new(kept.finish())),
        ])?;
        Ok(Batches::stored(rows.schema(), vec![rows]))
    })
}
