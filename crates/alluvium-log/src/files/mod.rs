//! `add` actions in Arrow batches, so that a snapshot of a million files needs no struct per file.

mod build;
pub(crate) mod layout;

use std::borrow::Cow;
use std::sync::Arc;

use alluvium_error::Result;
use arrow::array::{
    Array, ArrayAccessor, ArrayRef, AsArray, BooleanArray, Int64Array, MapArray, StringViewArray,
    StructArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter};
use arrow::datatypes::{Int32Type, Int64Type};
use arrow::error::ArrowError;
use itertools::Itertools;

use crate::actions::file_key;
use crate::partition::parse_partition_values_in;
use crate::stats::Source;
use crate::{
    Add, ColumnMappingMode, DeletionVectorDescriptor, FileStats, StatsColumn, StructField, Tags,
};

// Positions in `layout::ADD`.
const PATH: usize = 0;
const PARTITION_VALUES: usize = 1;
const SIZE: usize = 2;
const MODIFICATION_TIME: usize = 3;
const STATS: usize = 4;
const TAGS: usize = 5;
const DELETION_VECTOR: usize = 6;
const BASE_ROW_ID: usize = 7;
const DEFAULT_ROW_COMMIT_VERSION: usize = 8;
const CLUSTERING_PROVIDER: usize = 9;

/// A batch of `add` actions as columns, with a selection mask.
///
/// Only the rows set in [`Self::live`] are files of the table. Accessors still return one entry for
/// every row, live or not.
#[derive(Debug, Clone)]
pub struct FileBatch {
    columns: Arc<StructArray>,
    live: BooleanBuffer,
}

impl FileBatch {
    pub fn from_adds(adds: &[Add]) -> Self {
        Self::all_live(build::columns(adds))
    }

    fn all_live(columns: StructArray) -> Self {
        Self {
            live: BooleanBuffer::new_set(columns.len()),
            columns: Arc::new(columns),
        }
    }

    /// Takes the `add` column of a checkpoint, whose null rows are other actions.
    pub(crate) fn from_checkpoint(adds: &StructArray) -> Result<Self, ArrowError> {
        let live = adds.nulls().map_or_else(
            || BooleanBuffer::new_set(adds.len()),
            |nulls| nulls.inner().clone(),
        );
        let batch = Self {
            columns: Arc::new(layout::conform_struct(adds, &layout::ADD)?),
            live,
        };
        check_required(&batch.columns, &["path", "size"])?;
        check_required(
            batch.deletion_vectors(),
            &[
                "storageType",
                "pathOrInlineDv",
                "sizeInBytes",
                "cardinality",
            ],
        )?;
        Ok(batch)
    }

    /// The live rows of all the batches, as one.
    pub(crate) fn concat(batches: &[Self]) -> Result<Self> {
        let parts: Vec<Self> = batches.iter().map(Self::compacted).try_collect()?;
        let columns = parts
            .iter()
            .map(|part| part.columns() as &dyn Array)
            .collect_vec();
        Ok(Self::all_live(concat(&columns)?.as_struct().clone()))
    }

    /// The number of rows, live or not.
    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn live(&self) -> &BooleanBuffer {
        &self.live
    }

    /// This batch with its live mask intersected with `keep`. Statistics and partition values are
    /// not parsed for masked rows.
    pub fn masked(&self, keep: &BooleanBuffer) -> Self {
        Self {
            columns: Arc::clone(&self.columns),
            live: &self.live & keep,
        }
    }

    /// The files' URIs, as in the log.
    pub fn paths(&self) -> &StringViewArray {
        self.columns.column(PATH).as_string_view()
    }

    /// The files' sizes in bytes.
    pub fn sizes(&self) -> &Int64Array {
        self.longs(SIZE)
    }

    /// How many rows each file's deletion vector hides; zero without one.
    pub fn deleted_rows(&self) -> Int64Array {
        let vectors = self.deletion_vectors();
        let cardinality = vectors.column(4).as_primitive::<Int64Type>();
        Int64Array::from_iter_values((0..self.len()).map(|row| {
            if vectors.is_valid(row) {
                cardinality.value(row)
            } else {
                0
            }
        }))
    }

    /// The `add` action of a live row, with `dataChange = false`.
    pub fn add(&self, row: usize) -> Result<Add> {
        if row >= self.len() || self.columns.is_null(row) {
            return Err(ArrowError::InvalidArgumentError(format!(
                "row {row} of the batch is not a file"
            ))
            .into());
        }
        let column = |index| self.columns.column(index);
        Ok(Add {
            path: self.paths().value(row).to_owned(),
            partition_values: map_at(column(PARTITION_VALUES).as_map(), row).unwrap_or_default(),
            size: self.sizes().value(row),
            modification_time: value_at(self.longs(MODIFICATION_TIME), row).unwrap_or_default(),
            data_change: false,
            stats: value_at(column(STATS).as_string_view(), row).map(String::from),
            tags: map_at(column(TAGS).as_map(), row),
            deletion_vector: self.deletion_vector(row),
            base_row_id: value_at(self.longs(BASE_ROW_ID), row),
            default_row_commit_version: value_at(self.longs(DEFAULT_ROW_COMMIT_VERSION), row),
            clustering_provider: value_at(column(CLUSTERING_PROVIDER).as_string::<i32>(), row)
                .map(String::from),
        })
    }

    /// The actions of all the live rows.
    pub fn live_adds(&self) -> Result<Vec<Add>> {
        self.live.set_indices().map(|row| self.add(row)).collect()
    }

    /// The values of a partition column, in the column's Arrow type. `to_instant` converts a
    /// timestamp without a zone from wall-clock time to microseconds since the epoch.
    pub fn partition_values(
        &self,
        field: &StructField,
        mode: ColumnMappingMode,
        to_instant: impl Fn(i64) -> i64,
    ) -> Result<ArrayRef> {
        let name = field.physical_name(mode);
        let map = self.columns.column(PARTITION_VALUES).as_map();
        let (keys, values) = (
            map.keys().as_string::<i32>(),
            map.values().as_string::<i32>(),
        );
        let texts =
            map.offsets()
                .iter()
                .tuple_windows()
                .zip(&self.live)
                .map(|((start, end), live)| {
                    let mut entries = live.then_some(*start as usize..*end as usize)?;
                    let exact = entries.clone().find(|entry| keys.value(*entry) == name);
                    let entry = exact.or_else(|| {
                        entries.find(|entry| keys.value(*entry).eq_ignore_ascii_case(name))
                    })?;
                    value_at(values, entry)
                });
        parse_partition_values_in(texts, &field.data_type, to_instant)
    }

    /// Row counts, plus null counts and bounds for `columns`. The bounds are safe for data
    /// skipping.
    pub fn stats(&self, columns: &[StatsColumn]) -> FileStats {
        FileStats::parse(&self.stats_sources(), columns)
    }

    pub(crate) fn stats_sources(&self) -> Vec<Source<'_>> {
        let (stats, vectors) = (
            self.columns.column(STATS).as_string_view(),
            self.deletion_vectors(),
        );
        let source = |(row, live): (usize, bool)| {
            (
                live.then(|| value_at(stats, row)).flatten(),
                vectors.is_valid(row),
            )
        };
        self.live.iter().enumerate().map(source).collect()
    }

    /// A copy of this batch with only its live rows.
    pub(crate) fn compacted(&self) -> Result<Self> {
        let live = filter(
            self.columns.as_ref(),
            &BooleanArray::new(self.live.clone(), None),
        )?;
        Ok(Self::all_live(live.as_struct().clone()))
    }

    /// The columns of [`layout::ADD`].
    pub(crate) fn columns(&self) -> &StructArray {
        &self.columns
    }

    /// The primary key of the file in `row`: see [`Add::key`].
    pub fn key(&self, row: usize) -> Cow<'_, str> {
        file_key(self.paths().value(row), self.deletion_vector(row).as_ref())
    }

    /// This batch with the live rows that fail `keep` masked out.
    pub fn retain(&self, mut keep: impl FnMut(usize) -> bool) -> Self {
        self.masked(&BooleanBuffer::collect_bool(self.len(), |row| {
            self.live.value(row) && keep(row)
        }))
    }

    fn longs(&self, column: usize) -> &Int64Array {
        self.columns.column(column).as_primitive()
    }

    fn deletion_vectors(&self) -> &StructArray {
        self.columns.column(DELETION_VECTOR).as_struct()
    }

    pub fn deletion_vector(&self, row: usize) -> Option<DeletionVectorDescriptor> {
        let vectors = self.deletion_vectors();
        vectors.is_valid(row).then(|| DeletionVectorDescriptor {
            storage_type: vectors.column(0).as_string::<i32>().value(row).to_owned(),
            path_or_inline_dv: vectors.column(1).as_string::<i32>().value(row).to_owned(),
            offset: value_at(vectors.column(2).as_primitive::<Int32Type>(), row),
            size_in_bytes: vectors.column(3).as_primitive::<Int32Type>().value(row),
            cardinality: vectors.column(4).as_primitive::<Int64Type>().value(row),
        })
    }
}

fn check_required(parent: &StructArray, names: &[&str]) -> Result<(), ArrowError> {
    for (field, child) in parent.fields().iter().zip(parent.columns()) {
        let Some(nulls) = child
            .nulls()
            .filter(|_| names.contains(&field.name().as_str()))
        else {
            continue;
        };
        if nulls.null_count() > 0 && !parent.nulls().is_some_and(|absent| absent.contains(nulls)) {
            return Err(ArrowError::SchemaError(format!(
                "a file has no {}",
                field.name()
            )));
        }
    }
    Ok(())
}

fn value_at<A: ArrayAccessor>(array: A, row: usize) -> Option<A::Item> {
    array.is_valid(row).then(|| array.value(row))
}

fn map_at(map: &MapArray, row: usize) -> Option<Tags> {
    let (keys, values) = (
        map.keys().as_string::<i32>(),
        map.values().as_string::<i32>(),
    );
    let entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
    let entry = |entry| {
        (
            keys.value(entry).to_owned(),
            value_at(values, entry).map(String::from),
        )
    };
    map.is_valid(row).then(|| entries.map(entry).collect())
}
