//! The columns of the checkpoints that we write (PROTOCOL.md, "Checkpoint Schema").

use std::sync::Arc;

use alluvium_error::Result;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, MapArray, StructArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType::{Boolean, Int32, Int64, List, Struct, Utf8};
use arrow::datatypes::{Field, Fields, Int64Type};
use itertools::Itertools;

use crate::files::layout::{deletion_vector, fields, string_map};
use crate::stats::{MAX_VALUES, MIN_VALUES, NULL_COUNT, NUM_RECORDS, TIGHT_BOUNDS};
use crate::{ColumnStats, DataType, FileBatch, FileStats, TableDescriptor};

/// The columns of the actions that are not about data files.
pub(crate) fn table_state() -> Fields {
    let strings = || List(Arc::new(Field::new("element", Utf8, true)));
    let metadata = fields([
        ("id", Utf8),
        ("name", Utf8),
        ("description", Utf8),
        (
            "format",
            Struct(fields([("provider", Utf8), ("options", string_map())])),
        ),
        ("schemaString", Utf8),
        ("partitionColumns", strings()),
        ("configuration", string_map()),
        ("createdTime", Int64),
    ]);
    let protocol = fields([
        ("minReaderVersion", Int32),
        ("minWriterVersion", Int32),
        ("readerFeatures", strings()),
        ("writerFeatures", strings()),
    ]);
    fields([
        ("metaData", Struct(metadata)),
        ("protocol", Struct(protocol)),
        (
            "txn",
            Struct(fields([
                ("appId", Utf8),
                ("version", Int64),
                ("lastUpdated", Int64),
            ])),
        ),
        (
            "domainMetadata",
            Struct(fields([
                ("domain", Utf8),
                ("configuration", Utf8),
                ("removed", Boolean),
            ])),
        ),
    ])
}

/// The fields of a tombstone, which has no `stats` or `tags` (PROTOCOL.md, "Checkpoints").
pub(crate) fn remove() -> Fields {
    fields([
        ("path", Utf8),
        ("deletionTimestamp", Int64),
        ("dataChange", Boolean),
        ("extendedFileMetadata", Boolean),
        ("partitionValues", string_map()),
        ("size", Int64),
        ("deletionVector", Struct(deletion_vector())),
        ("baseRowId", Int64),
        ("defaultRowCommitVersion", Int64),
    ])
}

/// The `add` column for the live files of `batch`. The properties
/// `delta.checkpoint.writeStatsAsJson` and `delta.checkpoint.writeStatsAsStruct` choose the form of
/// the statistics.
pub(crate) fn adds(batch: &FileBatch, table: &TableDescriptor) -> Result<StructArray> {
    let batch = batch.compacted()?;
    let stored = batch.columns();
    let mut members: Vec<(&str, ArrayRef)> = stored
        .column_names()
        .into_iter()
        .zip(stored.columns().iter().cloned())
        .collect();
    members.insert(
        4,
        (
            "dataChange",
            Arc::new(BooleanArray::new(
                BooleanBuffer::new_unset(batch.len()),
                None,
            )),
        ),
    );
    // These two fields are required (PROTOCOL.md, "Add File and Remove File"), but may have been
    // null in the checkpoint that the batch came from.
    for (name, column) in &mut members {
        match *name {
            "partitionValues" if column.null_count() > 0 => {
                let (entry, offsets, entries, _, ordered) = column.as_map().clone().into_parts();
                *column = Arc::new(MapArray::try_new(entry, offsets, entries, None, ordered)?);
            }
            "modificationTime" if column.null_count() > 0 => {
                let times = column.as_primitive::<Int64Type>().iter();
                *column = Arc::new(Int64Array::from_iter_values(
                    times.map(Option::unwrap_or_default),
                ));
            }
            _ => {}
        }
    }
    if !table.config().checkpoint_stats_as_json {
        members.retain(|(name, _)| *name != "stats");
    }
    if table.config().checkpoint_stats_as_struct {
        members.extend(
            parsed_partition_values(&batch, table)?
                .map(|values| ("partitionValues_parsed", values)),
        );
        members.push(("stats_parsed", parsed_stats(&batch, table)));
    }
    Ok(structure(members, None))
}

fn parsed_partition_values(batch: &FileBatch, table: &TableDescriptor) -> Result<Option<ArrayRef>> {
    let mode = table.column_mapping();
    let columns = table
        .partition_columns()
        .iter()
        .map(|index| &table.schema().fields[*index]);
    let members: Vec<_> = columns
        .map(|field| {
            batch
                .partition_values(field, mode, |utc| utc)
                .map(|values| (field.physical_name(mode), values))
        })
        .try_collect()?;
    Ok((!members.is_empty()).then(|| Arc::new(structure(members, None)) as ArrayRef))
}

fn parsed_stats(batch: &FileBatch, table: &TableDescriptor) -> ArrayRef {
    use DataType::{Array, Binary, Boolean, Map, Variant};
    let sources = batch.stats_sources();
    let stats = FileStats::parse_recorded(&sources, table.stats_columns());
    let tree = |ordered_only: bool, pick: fn(&ColumnStats) -> ArrayRef| {
        let columns = table.stats_columns().iter().zip(&stats.columns);
        let leaves = columns
            .filter(|(column, _)| {
                !ordered_only
                    || !matches!(
                        column.data_type,
                        Array(_) | Binary | Boolean | Map(_) | Variant
                    )
            })
            .map(|(column, stats)| (&column.physical_path[..], pick(stats)));
        nest(&leaves.collect_vec())
    };
    let members = [
        (
            NUM_RECORDS,
            Some(Arc::new(stats.num_records.clone()) as ArrayRef),
        ),
        (MIN_VALUES, tree(true, |column| Arc::clone(&column.min))),
        (MAX_VALUES, tree(true, |column| Arc::clone(&column.max))),
        (
            NULL_COUNT,
            tree(false, |column| Arc::new(column.null_count.clone())),
        ),
        (
            TIGHT_BOUNDS,
            Some(Arc::new(BooleanArray::new(stats.tight_bounds.clone(), None)) as ArrayRef),
        ),
    ];
    let members = members
        .into_iter()
        .filter_map(|(name, array)| Some((name, array?)))
        .collect();
    Arc::new(structure(
        members,
        Some(sources.iter().map(|(json, _)| json.is_some()).collect()),
    ))
}

/// Builds nested structs from leaves in schema order.
fn nest(leaves: &[(&[String], ArrayRef)]) -> Option<ArrayRef> {
    if let [([], leaf)] = leaves {
        return Some(Arc::clone(leaf));
    }
    let members = leaves
        .chunk_by(|a, b| a.0.first() == b.0.first())
        .filter_map(|group| {
            let name = group[0].0.first()?.as_str();
            Some((
                name,
                nest(
                    &group
                        .iter()
                        .map(|(path, leaf)| (&path[1..], Arc::clone(leaf)))
                        .collect_vec(),
                )?,
            ))
        });
    let members = members.collect_vec();
    (!members.is_empty()).then(|| Arc::new(structure(members, None)) as ArrayRef)
}

fn structure(members: Vec<(&str, ArrayRef)>, nulls: Option<NullBuffer>) -> StructArray {
    let fields = members
        .iter()
        .map(|(name, array)| Field::new(*name, array.data_type().clone(), true))
        .collect();
    StructArray::new(
        fields,
        members.into_iter().map(|(_, array)| array).collect(),
        nulls,
    )
}
