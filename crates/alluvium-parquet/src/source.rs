//! An existing Parquet file, known by its footer.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::async_reader::MetadataFetch;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};

use crate::{Error, Result};

/// The tail that is fetched first, in the hope that it holds the footer and the page index.
const FOOTER_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub struct SourceFile {
    object: Object,
    pub(crate) metadata: ParquetMetaData,
}

impl SourceFile {
    /// Reads the footer, and the page index if there is one.
    pub async fn open(store: Arc<dyn ObjectStore>, path: Path, size: u64) -> Result<Self> {
        let object = Object { store, path };
        let metadata = ParquetMetaDataReader::new()
            .with_page_index_policy(PageIndexPolicy::Optional)
            .with_prefetch_hint(Some(FOOTER_BYTES))
            .load_and_finish(&object, size)
            .await
            .map_err(|error| object.failed(error))?;
        Ok(Self { object, metadata })
    }

    pub fn rows(&self) -> u64 {
        self.row_groups().last().map_or(0, |rows| rows.end)
    }

    /// The physical row positions of each row group.
    pub fn row_groups(&self) -> impl Iterator<Item = Range<u64>> {
        self.metadata.row_groups().iter().scan(0_u64, |end, group| {
            let start = *end;
            *end = start.saturating_add(group.num_rows().try_into().unwrap_or(0));
            Some(start..*end)
        })
    }

    /// The stored size of a row group.
    pub fn row_group_size(&self, row_group: usize) -> usize {
        let size = self.metadata.row_group(row_group).compressed_size();
        size.try_into().unwrap_or(0)
    }

    pub fn has_page_index(&self) -> bool {
        self.metadata.offset_index().is_some()
    }

    pub fn may_have_legacy_dates(&self) -> bool {
        may_have_legacy_dates(&self.metadata)
    }

    pub(crate) async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let Object { store, path } = &self.object;
        let fetched = store.get_ranges(path, ranges).await;
        fetched.map_err(|error| self.failed(error.into()))
    }

    pub(crate) fn failed(&self, error: ParquetError) -> Error {
        self.object.failed(error)
    }
}

/// Whether Spark may have counted old days in the Julian calendar, which only the footer tells.
pub(crate) fn may_have_legacy_dates(footer: &ParquetMetaData) -> bool {
    let mut entries = footer
        .file_metadata()
        .key_value_metadata()
        .into_iter()
        .flatten();
    entries.any(|entry| match entry.key.strip_prefix("org.apache.spark.") {
        Some("version") => entry
            .value
            .as_deref()
            .is_some_and(|version| version < "3.0"),
        key => key == Some("legacyDateTime"),
    })
}

#[derive(Debug)]
struct Object {
    store: Arc<dyn ObjectStore>,
    path: Path,
}

impl Object {
    fn failed(&self, source: ParquetError) -> Error {
        let path = self.path.clone();
        Error::Source { path, source }
    }
}

impl MetadataFetch for &Object {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.store.get_range(&self.path, range).err_into().boxed()
    }
}
