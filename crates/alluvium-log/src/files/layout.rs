//! The Arrow layout of actions, shared by batches of files in memory and the checkpoints we write.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::error::ArrowError;

pub(crate) static ADD: LazyLock<Fields> = LazyLock::new(|| {
    fields([
        ("path", DataType::Utf8View),
        ("partitionValues", string_map()),
        ("size", DataType::Int64),
        ("modificationTime", DataType::Int64),
        ("stats", DataType::Utf8View),
        ("tags", string_map()),
        ("deletionVector", DataType::Struct(deletion_vector())),
        ("baseRowId", DataType::Int64),
        ("defaultRowCommitVersion", DataType::Int64),
        ("clusteringProvider", DataType::Utf8),
    ])
});

pub(crate) fn fields<const N: usize>(members: [(&str, DataType); N]) -> Fields {
    members
        .into_iter()
        .map(|(name, data_type)| Field::new(name, data_type, true))
        .collect()
}

/// A map of strings, with the names that Parquet gives a map's parts.
pub(crate) fn string_map() -> DataType {
    let entry = vec![
        Field::new("key", DataType::Utf8, false),
        Field::new("value", DataType::Utf8, true),
    ];
    DataType::Map(
        Arc::new(Field::new_struct("key_value", entry, false)),
        false,
    )
}

pub(crate) fn deletion_vector() -> Fields {
    fields([
        ("storageType", DataType::Utf8),
        ("pathOrInlineDv", DataType::Utf8),
        ("offset", DataType::Int32),
        ("sizeInBytes", DataType::Int32),
        ("cardinality", DataType::Int64),
    ])
}

/// Converts a struct from another writer's checkpoint to exactly `fields`. Missing fields become
/// null (PROTOCOL.md, "Checkpoints").
pub(crate) fn conform_struct(
    array: &StructArray,
    fields: &Fields,
) -> Result<StructArray, ArrowError> {
    let children = fields
        .iter()
        .map(|field| match array.column_by_name(field.name()) {
            Some(child) => conform(child, field.data_type()),
            None => Ok(new_null_array(field.data_type(), array.len())),
        });
    StructArray::try_new(
        fields.clone(),
        children.collect::<Result<_, _>>()?,
        array.nulls().cloned(),
    )
}

fn conform(array: &ArrayRef, target: &DataType) -> Result<ArrayRef, ArrowError> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    match (array.data_type(), target) {
        (same, _) if same == target => Ok(Arc::clone(array)),
        _ if array.logical_null_count() == array.len() => Ok(new_null_array(target, array.len())),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            Ok(Arc::new(conform_struct(array.as_struct(), fields)?))
        }
        (DataType::Map(..), DataType::Map(entry, _))
            if let DataType::Struct(parts) = entry.data_type() =>
        {
            let map = array.as_map();
            let columns = vec![
                conform(map.keys(), &DataType::Utf8)?,
                conform(map.values(), &DataType::Utf8)?,
            ];
            let entries = StructArray::try_new(parts.clone(), columns, None)?;
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Ok(Arc::new(MapArray::try_new(
                Arc::clone(entry),
                offsets,
                entries,
                nulls,
                false,
            )?))
        }
        _ => cast_with_options(array, target, &strict),
    }
}
