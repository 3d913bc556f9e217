//! Reads the actions in one Parquet file of a checkpoint.
//!
//! Row groups and columns that the footer shows to be all null are never fetched.

use std::fmt::Display;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use alluvium_error::{Error, Result};
use alluvium_parquet::Footer;
use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StringViewBuilder, StructArray};
use arrow::compute::{filter_record_batch, is_not_null, or};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use arrow::error::ArrowError;
use arrow::json::WriterBuilder;
use arrow::json::writer::{EncoderOptions, LineDelimited, make_encoder};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::ObjectStoreExt;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowFilter,
};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use crate::entries::json::Actions;
use crate::errors::Cause;
use crate::files::layout;
use crate::{FileBatch, FileLocation, errors};

const BATCH_ROWS: usize = 8192;

/// The kinds of action to read, each as its column and a required field of it. A row holds such an
/// action if that field is not null, as in `("remove", "path")`.
pub(super) type Kinds = &'static [(&'static str, &'static str)];
/// Tests two fields, so that a checkpoint in which one is missing or all null is reported as
/// damaged instead of being read as an empty table.
pub(super) const ADDS: Kinds = &[("add", "path"), ("add", "size")];
pub(super) const REMOVES: Kinds = &[("remove", "path")];
pub(super) const TABLE_STATE: Kinds = &[
    ("protocol", "minReaderVersion"),
    ("metaData", "schemaString"),
    ("txn", "appId"),
    ("domainMetadata", "domain"),
    ("sidecar", "path"),
];

#[derive(Debug, Clone)]
pub(super) struct ParquetFile {
    source: Source,
    metadata: ArrowReaderMetadata,
}

/// One row group, restricted to the rows that hold the actions `kinds`.
#[derive(Debug, Clone)]
pub(super) struct RowGroup {
    file: ParquetFile,
    index: usize,
    kinds: Kinds,
}

impl ParquetFile {
    /// A small remote file that `is_alone` in its checkpoint is fetched whole. Its footer, its state
    /// and its file actions would otherwise take four round trips.
    pub async fn open(mut file: FileLocation, size: Option<u64>, is_alone: bool) -> Result<Self> {
        let url = file.url.to_string();
        let open = async move {
            let size = match size {
                Some(size) => size,
                None => file.store.head(&file.path).await?.size,
            };
            let is_small = (1..=FileLocation::SMALL_BYTES).contains(&size);
            if is_alone && is_small && file.url.scheme() != "file" {
                file = file.copy_to_memory(size).await?;
            }
            let footer = Footer::read(file.store.as_ref(), &file.path, size).await?;
            let metadata = with_read_types(Arc::clone(footer.metadata()))?;
            let source = Source { file, size, footer };
            Ok(Self { source, metadata })
        };
        open.await
            .map_err(|cause: Cause| errors::damaged_checkpoint(url, cause))
    }

    /// The row groups that may hold any of `kinds`.
    pub fn row_groups(&self, kinds: Kinds) -> impl Iterator<Item = RowGroup> {
        let groups = (0..self.metadata.metadata().num_row_groups()).map(move |index| RowGroup {
            file: self.clone(),
            index,
            kinds,
        });
        groups.filter(|group| !group.witnesses().is_empty())
    }
}

impl RowGroup {
    pub fn rows(&self) -> u64 {
        self.metadata().num_rows().unsigned_abs()
    }

    /// The bytes to fetch, and their size once decompressed.
    pub fn bytes(&self) -> (u64, u64) {
        let total = |size: fn(&ColumnChunkMetaData) -> i64| {
            let sizes = self
                .leaves()
                .into_iter()
                .map(|leaf| size(self.metadata().column(leaf)).unsigned_abs());
            sizes.fold(0, u64::saturating_add)
        };
        (
            total(ColumnChunkMetaData::compressed_size),
            total(ColumnChunkMetaData::uncompressed_size),
        )
    }

    pub fn damaged(&self, cause: impl Display) -> Error {
        errors::damaged_checkpoint(&self.file.source.file.url, &cause)
    }

    /// Fetches the row group, and returns a reader that decodes it from memory.
    pub async fn fetch(&self) -> Result<Option<ParquetRecordBatchReader>, ParquetError> {
        let schema = self.file.metadata.parquet_schema();
        let mut builder = ParquetRecordBatchStreamBuilder::new_with_metadata(
            self.file.source.clone(),
            self.file.metadata.clone(),
        )
        .with_row_groups(vec![self.index])
        .with_projection(ProjectionMask::leaves(schema, self.leaves()))
        .with_batch_size(BATCH_ROWS);
        if self.kinds != ADDS {
            // These actions are a few rows among many `add` rows, so a row filter skips most of the
            // decoding.
            let present =
                ArrowPredicateFn::new(ProjectionMask::leaves(schema, self.witnesses()), |batch| {
                    any_present(&batch)
                });
            builder = builder
                .with_row_filter(RowFilter::new(vec![Box::new(present)]))
                .with_max_predicate_cache_size(0);
        }
        builder.build()?.next_row_group().await
    }

    fn metadata(&self) -> &RowGroupMetaData {
        self.file.metadata.metadata().row_group(self.index)
    }

    fn leaf(&self, path: &[&str]) -> Option<usize> {
        self.metadata()
            .columns()
            .iter()
            .position(|column| column.column_path().parts() == path)
    }

    fn nulls(&self, leaf: usize) -> Option<u64> {
        self.metadata().column(leaf).statistics()?.null_count_opt()
    }

    fn is_all_null(&self, leaf: usize) -> bool {
        self.nulls(leaf) == Some(self.metadata().column(leaf).num_values().unsigned_abs())
    }

    /// The leaf columns named by `kinds` that are not all null in this row group. Their non-null
    /// rows are the ones that hold the wanted actions.
    fn witnesses(&self) -> Vec<usize> {
        let leaves = self
            .kinds
            .iter()
            .filter_map(|(action, member)| self.leaf(&[action, member]));
        leaves.filter(|leaf| !self.is_all_null(*leaf)).collect()
    }

    /// The leaf columns to fetch. `stats_parsed` is needed only if some file lacks JSON `stats`.
    fn leaves(&self) -> Vec<usize> {
        let columns = self.metadata().columns();
        let path = |leaf: usize| columns[leaf].column_path().parts();
        let actions: Vec<&String> = self
            .witnesses()
            .into_iter()
            .map(|leaf| &path(leaf)[0])
            .collect();
        let nulls = |member| self.nulls(self.leaf(&["add", member])?);
        let all_have_json_stats = nulls("stats").is_some() && nulls("stats") == nulls("path");
        let is_unused = |member: &[String]| {
            (0..columns.len())
                .filter(|leaf| path(*leaf).starts_with(member))
                .all(|leaf| self.is_all_null(leaf))
        };
        let wanted = |leaf: &usize| match path(*leaf) {
            [action, ..] if !actions.contains(&action) => false,
            [action, member, ..] if action == "add" && member == "stats_parsed" => {
                !all_have_json_stats && !is_binary(&columns[*leaf])
            }
            [action, member, ..] if action == "add" => {
                layout::ADD.find(member).is_some() && !is_unused(&path(*leaf)[..2])
            }
            [_, member, ..] => !member.ends_with("_parsed"),
            _ => false,
        };
        (0..columns.len()).filter(wanted).collect()
    }
}

fn is_binary(column: &ColumnChunkMetaData) -> bool {
    column.column_type() == Type::BYTE_ARRAY
        && column.column_descr().converted_type() == ConvertedType::NONE
}

fn any_present(batch: &RecordBatch) -> Result<BooleanArray, ArrowError> {
    let none = BooleanArray::from(vec![false; batch.num_rows()]);
    batch
        .columns()
        .iter()
        .try_fold(none, |any, action| or(&any, &is_not_null(action)?))
}

/// Overrides the Arrow schema, so that `path` and `stats` are read as `Utf8View`, and INT96
/// timestamps as microseconds, since nanoseconds overflow after the year 2262.
fn with_read_types(metadata: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata, ParquetError> {
    fn retype(field: &FieldRef, depth: usize, int96: bool) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Struct(children) => DataType::Struct(
                children
                    .iter()
                    .map(|child| retype(child, depth + 1, int96))
                    .collect(),
            ),
            DataType::Utf8 | DataType::Binary
                if depth == 1 && matches!(field.name().as_str(), "path" | "stats") =>
            {
                DataType::Utf8View
            }
            DataType::Timestamp(TimeUnit::Nanosecond, None) if int96 => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            other => other.clone(),
        };
        Arc::new(Field::clone(field).with_data_type(data_type))
    }
    let columns = metadata.file_metadata().schema_descr();
    let int96 = columns
        .columns()
        .iter()
        .any(|column| column.physical_type() == Type::INT96);
    let fields: Fields = parquet_to_arrow_schema(columns, None)?
        .fields()
        .iter()
        .map(|field| retype(field, 0, int96))
        .collect();
    ArrowReaderMetadata::try_new(
        metadata,
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )
}

pub(super) fn decode_adds(batch: RecordBatch) -> Result<FileBatch, Cause> {
    let adds = batch
        .column_by_name("add")
        .and_then(|adds| adds.as_struct_opt())
        .ok_or("`add` is not a struct")?;
    Ok(match adds.column_by_name("stats_parsed") {
        Some(_) => FileBatch::from_checkpoint(&with_json_stats(adds)?)?,
        None => FileBatch::from_checkpoint(adds)?,
    })
}

/// Fills missing `stats` from `stats_parsed`, so that the rest of the crate handles only JSON
/// statistics. A checkpoint may have either or both (PROTOCOL.md, "Checkpoints").
fn with_json_stats(adds: &StructArray) -> Result<StructArray, Cause> {
    let (mut fields, mut columns): (Vec<FieldRef>, Vec<_>) =
        (adds.fields().to_vec(), adds.columns().to_vec());
    let mut take = |name| {
        let index = fields.iter().position(|field| field.name() == name)?;
        Some((fields.remove(index), columns.remove(index)))
    };
    let (recorded, (field, parsed)) = (
        take("stats"),
        take("stats_parsed").ok_or("`stats_parsed` is missing")?,
    );
    let recorded = recorded
        .as_ref()
        .and_then(|(_, json)| json.as_string_view_opt());
    let options = EncoderOptions::default();
    let mut encoder = make_encoder(&field, &parsed, &options)?;
    let (mut stats, mut json) = (StringViewBuilder::with_capacity(adds.len()), Vec::new());
    for row in 0..adds.len() {
        if let Some(recorded) = recorded.filter(|recorded| recorded.is_valid(row)) {
            stats.append_value(recorded.value(row));
        } else if adds.is_valid(row) && parsed.is_valid(row) {
            json.clear();
            encoder.encode(row, &mut json);
            stats.append_value(str::from_utf8(&json)?);
        } else {
            stats.append_null();
        }
    }
    fields.push(Arc::new(Field::new("stats", DataType::Utf8View, true)));
    columns.push(Arc::new(stats.finish()));
    Ok(StructArray::try_new(
        fields.into(),
        columns,
        adds.nulls().cloned(),
    )?)
}

/// Decodes by way of JSON, so that these actions are parsed by the same code as those of a commit.
pub(super) fn decode_actions(batch: RecordBatch) -> Result<Actions, Cause> {
    let batch = filter_record_batch(&batch, &any_present(&batch)?)?;
    if batch.num_rows() == 0 {
        return Ok(Actions::default());
    }
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, LineDelimited>(Vec::new());
    writer.write(&batch)?;
    Actions::parse(&writer.into_inner())
}

#[derive(Debug, Clone)]
struct Source {
    file: FileLocation,
    size: u64,
    footer: Footer,
}

impl AsyncFileReader for Source {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.file
            .store
            .get_range(&self.file.path, range)
            .err_into()
            .boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        async move {
            if ranges.iter().any(|range| range.end > self.size) {
                return Err(ParquetError::EOF(
                    "a column reaches beyond the end of the file".to_owned(),
                ));
            }
            let chunks = self.file.store.get_ranges(&self.file.path, &ranges).await?;
            self.footer.check_page_headers(&ranges, &chunks)?;
            Ok(chunks)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        ready(Ok(Arc::clone(self.footer.metadata()))).boxed()
    }
}
