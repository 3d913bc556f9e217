//! One Parquet file: its footer, and its bytes.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use alluvium_error::Error;
use alluvium_log::{Add, FileLocation};
use alluvium_parquet::Footer;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use chrono::DateTime;
use datafusion::common::HashMap;
use datafusion::execution::cache::cache_manager::{
    CachedFileMetadataEntry, FileMetadata, FileMetadataCache,
};
use datafusion::physical_plan::metrics::Count;
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::ParquetMetaData;
use url::Url;

use super::budget::Room;
use super::decoding;
use crate::errors;

pub(in crate::scan) struct DataFile {
    location: FileLocation,
    object: ObjectMeta,
    footers: Arc<FileMetadataCache>,
    footer: Footer,
    metadata: ArrowReaderMetadata,
    bytes_scanned: Count,
    /// Parts that were fetched ahead, each with its offset.
    held: Vec<(u64, Bytes)>,
    room: Option<Room>,
}

impl DataFile {
    pub async fn open(
        location: FileLocation,
        add: &Add,
        footers: Arc<FileMetadataCache>,
        bytes_scanned: Count,
    ) -> Result<Self, Error> {
        let size = match u64::try_from(add.size) {
            Ok(size) if size > 0 => size,
            // Old writers recorded no size when they removed a file.
            _ => {
                let object = location.store.head(&location.path).await;
                object
                    .map_err(|error| errors::reading(&location.url, error))?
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
        let failed = |error| errors::reading(&location.url, error);
        let footer = match CachedFooter::get(footers.as_ref(), &object) {
            Some(footer) => footer,
            None => {
                let footer = Footer::read(location.store.as_ref(), &location.path, size).await;
                let footer = footer.map_err(failed)?;
                CachedFooter::put(footers.as_ref(), &object, &footer);
                footer
            }
        };
        let metadata = decoding::prepare(Arc::clone(footer.metadata())).map_err(failed)?;
        Ok(Self {
            location,
            object,
            footers,
            footer,
            metadata,
            bytes_scanned,
            held: Vec::new(),
            room: None,
        })
    }

    /// Keeps `parts` for [`Self::fetch`], and their `room` for as long as the file is open.
    pub(super) fn hold(&mut self, parts: Vec<(u64, Bytes)>, room: Room) {
        (self.held, self.room) = (parts, Some(room));
    }

    fn held(&self, range: &Range<u64>) -> Option<Bytes> {
        let (offset, part) = self
            .held
            .iter()
            .rfind(|(offset, _)| *offset <= range.start)?;
        let (start, end) = (range.start - offset, range.end - offset);
        (end <= part.len() as u64).then(|| part.slice(start as usize..end as usize))
    }

    /// Adds the positions and bounds of pages to the footer.
    pub async fn load_page_index(&mut self) -> Result<(), Error> {
        if self.footer().offset_index().is_some() {
            return Ok(());
        }
        let FileLocation { store, path, .. } = &self.location;
        let footer = (self.footer.clone()).with_page_index(store.as_ref(), path, self.object.size);
        self.footer = footer.await.map_err(|error| self.error(error))?;
        CachedFooter::put(self.footers.as_ref(), &self.object, &self.footer);
        let metadata = decoding::prepare(Arc::clone(self.footer.metadata()));
        self.metadata = metadata.map_err(|error| self.error(error))?;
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

    pub async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, Error> {
        let truncated = || self.error("it is shorter than its footer says");
        if ranges
            .iter()
            .any(|range| range.start > range.end || range.end > self.object.size)
        {
            return Err(truncated());
        }
        let FileLocation { store, path, .. } = &self.location;
        let held: Option<Vec<_>> = ranges.iter().map(|range| self.held(range)).collect();
        let buffers = match held {
            Some(buffers) => Ok(buffers),
            None => store.get_ranges(path, ranges).await,
        };
        let buffers = buffers.map_err(|error| self.error(error))?;
        let lengths = ranges.iter().map(|range| range.end - range.start);
        if !lengths.eq(buffers.iter().map(|buffer| buffer.len() as u64)) {
            return Err(truncated());
        }
        let checked = self.footer.check_page_headers(ranges, &buffers);
        checked.map_err(|error| self.error(error))?;
        self.bytes_scanned.add(buffers.iter().map(Bytes::len).sum());
        Ok(buffers)
    }

    pub fn error(&self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        errors::reading(self.url(), source)
    }
}

/// An entry of the session's cache of footers. DataFusion's own kind would lose the checksums.
struct CachedFooter(Footer);

impl CachedFooter {
    fn get(cache: &FileMetadataCache, object: &ObjectMeta) -> Option<Footer> {
        let entry = cache.get(&object.location)?;
        let cached = entry.file_metadata.as_any().downcast_ref::<Self>()?;
        entry.is_valid_for(object).then(|| cached.0.clone())
    }

    fn put(cache: &FileMetadataCache, object: &ObjectMeta, footer: &Footer) {
        let entry = CachedFileMetadataEntry::new(object.clone(), Arc::new(Self(footer.clone())));
        cache.put(&object.location, entry);
    }
}

impl FileMetadata for CachedFooter {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn memory_size(&self) -> usize {
        self.0.memory_size()
    }

    fn extra_info(&self) -> HashMap<String, String> {
        HashMap::new()
    }
}
