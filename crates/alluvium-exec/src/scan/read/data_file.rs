//! One Parquet file: its footer, and its bytes.

use std::ops::Range;
use std::sync::Arc;

use alluvium_log::{Add, FileLocation};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use chrono::DateTime;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::physical_plan::metrics::Count;
use datafusion_datasource_parquet::metadata::DFParquetMetadata;
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData};
use parquet::schema::types::ColumnDescPtr;
use url::Url;

use super::calendar::{Legacy, REFUSAL};
use crate::scan::ScanError;

/// Most footers arrive with the first request.
const FOOTER_SIZE_HINT: usize = 64 * 1024;

pub(in crate::scan) struct DataFile {
    location: FileLocation,
    object: ObjectMeta,
    footers: Arc<FileMetadataCache>,
    metadata: ArrowReaderMetadata,
    bytes_scanned: Count,
}

impl DataFile {
    pub async fn open(
        location: FileLocation,
        add: &Add,
        footers: Arc<FileMetadataCache>,
        bytes_scanned: Count,
    ) -> Result<Self, ScanError> {
        let size = match u64::try_from(add.size) {
            Ok(size) if size > 0 => size,
            // Old writers recorded no size when they removed a file.
            _ => {
                let object = location.store.head(&location.path).await;
                object
                    .map_err(|error| ScanError::reading(&location.url, error))?
                    .size
            }
        };
        let object = ObjectMeta {
            location: location.path.clone(),
            last_modified: DateTime::from_timestamp_millis(add.modification_time)
                .unwrap_or_default(),
            size,
            e_tag: None,
            version: None,
        };
        let metadata = load_footer(&location, &object, &footers, PageIndexPolicy::Skip).await?;
        Ok(Self {
            location,
            object,
            footers,
            metadata,
            bytes_scanned,
        })
    }

    /// Adds the positions and bounds of pages to the footer.
    pub async fn load_page_index(&mut self) -> Result<(), ScanError> {
        if self.footer().offset_index().is_none() {
            let policy = PageIndexPolicy::Optional;
            self.metadata =
                load_footer(&self.location, &self.object, &self.footers, policy).await?;
        }
        Ok(())
    }

    pub fn url(&self) -> &Url {
        &self.location.url
    }

    pub fn footer(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    pub fn decoding(&self) -> &ArrowReaderMetadata {
        &self.metadata
    }

    /// The columns as they are decoded, under the file's own names.
    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn row_group_rows(&self, row_group: usize) -> usize {
        self.footer().row_group(row_group).num_rows() as usize
    }

    pub async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, ScanError> {
        let truncated = || self.error("it is shorter than its footer says");
        if ranges
            .iter()
            .any(|range| range.start > range.end || range.end > self.object.size)
        {
            return Err(truncated());
        }
        let buffers = self
            .location
            .store
            .get_ranges(&self.location.path, ranges)
            .await;
        let buffers = buffers.map_err(|error| self.error(error))?;
        let lengths = ranges.iter().map(|range| range.end - range.start);
        if !lengths.eq(buffers.iter().map(|buffer| buffer.len() as u64)) {
            return Err(truncated());
        }
        self.bytes_scanned.add(buffers.iter().map(Bytes::len).sum());
        Ok(buffers)
    }

    pub fn error(&self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ScanError {
        ScanError::reading(self.url(), source)
    }
}

async fn load_footer(
    location: &FileLocation,
    object: &ObjectMeta,
    footers: &Arc<FileMetadataCache>,
    page_index: PageIndexPolicy,
) -> Result<ArrowReaderMetadata, ScanError> {
    let footer = DFParquetMetadata::new(location.store.as_ref(), object)
        .with_file_metadata_cache(Some(Arc::clone(footers)))
        .with_metadata_size_hint(Some(FOOTER_SIZE_HINT))
        .with_page_index_policy(Some(page_index))
        .fetch_metadata()
        .await
        .map_err(|error| ScanError::reading(&location.url, error))?;
    prepare_decoding(footer).map_err(|error| ScanError::reading(&location.url, error))
}

/// Chooses the Arrow types to decode to. Those of the writer, kept in the footer, are ignored.
fn prepare_decoding(footer: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata, ParquetError> {
    check_row_groups(&footer)?;
    if Legacy::of(&footer).shows_in(&footer) {
        return Err(ParquetError::General(REFUSAL.into()));
    }
    let parquet_schema = footer.file_metadata().schema_descr();
    let mut leaves = parquet_schema.columns().iter();
    let decoded_field = |field: &FieldRef| {
        let field = with_int96_in_microseconds(field, &mut leaves);
        match field.data_type() {
            DataType::Utf8 => with_type(&field, DataType::Utf8View),
            _ => field,
        }
    };
    let schema = parquet_to_arrow_schema(parquet_schema, None)?;
    let fields: Vec<_> = schema.fields().iter().map(decoded_field).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(footer, options)
}

/// The decoder trusts these numbers.
fn check_row_groups(footer: &ParquetMetaData) -> Result<(), ParquetError> {
    let is_sound = |chunk: &ColumnChunkMetaData| {
        let start = chunk
            .dictionary_page_offset()
            .unwrap_or(chunk.data_page_offset());
        start >= 0 && chunk.compressed_size() >= 0
    };
    let rows = footer.row_groups().iter().try_fold(0_i64, |rows, group| {
        let is_sound = group.num_rows() >= 0 && group.columns().iter().all(is_sound);
        rows.checked_add(group.num_rows()).filter(|_| is_sound)
    });
    if rows != Some(footer.file_metadata().num_rows()) {
        return Err(ParquetError::General(
            "the sizes in its footer do not add up".into(),
        ));
    }
    Ok(())
}

/// In nanoseconds, the default, years outside 1677 to 2262 would overflow.
fn with_int96_in_microseconds<'a>(
    field: &FieldRef,
    leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>,
) -> FieldRef {
    let mut recurse = |child: &FieldRef| with_int96_in_microseconds(child, leaves);
    let data_type = match field.data_type() {
        DataType::Struct(children) => DataType::Struct(children.iter().map(recurse).collect()),
        DataType::List(item) => DataType::List(recurse(item)),
        DataType::Map(entries, sorted) => DataType::Map(recurse(entries), *sorted),
        _ => match leaves.next().map(|leaf| leaf.physical_type()) {
            Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => return Arc::clone(field),
        },
    };
    with_type(field, data_type)
}

fn with_type(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
