//! An existing Parquet file, known by its footer.

use std::ops::Range;
use std::sync::Arc;

use alluvium_error::{Error, Result, err};
use bytes::Bytes;
use object_store::ObjectStore;
use object_store::path::Path;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

use crate::errors::damaged;
use crate::{Footer, WAY_OUT_OF_DAMAGE};

#[derive(Debug)]
pub struct SourceFile {
    store: Arc<dyn ObjectStore>,
    path: Path,
    footer: Footer,
}

impl SourceFile {
    /// Reads the footer, and the page index if there is one.
    pub async fn open(store: Arc<dyn ObjectStore>, path: Path, size: u64) -> Result<Self> {
        match Footer::read_with_page_index(store.as_ref(), &path, size).await {
            Ok(footer) => Ok(Self {
                store,
                path,
                footer,
            }),
            Err(source) => Err(unreadable_source(&path, source)),
        }
    }

    pub(crate) fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    pub fn rows(&self) -> u64 {
        self.row_groups().last().map_or(0, |rows| rows.end)
    }

    /// The physical row positions of each row group.
    pub fn row_groups(&self) -> impl Iterator<Item = Range<u64>> {
        self.metadata()
            .row_groups()
            .iter()
            .scan(0_u64, |end, group| {
                let start = *end;
                *end = start.saturating_add(group.num_rows().try_into().unwrap_or(0));
                Some(start..*end)
            })
    }

    /// The stored size of a row group.
    pub fn row_group_size(&self, row_group: usize) -> usize {
        let size = self.metadata().row_group(row_group).compressed_size();
        size.try_into().unwrap_or(0)
    }

    pub fn has_page_index(&self) -> bool {
        self.metadata().offset_index().is_some()
    }

    pub fn may_have_legacy_dates(&self) -> bool {
        may_have_legacy_dates(self.metadata())
    }

    /// Each of `ranges` is a column chunk.
    pub(crate) async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let fetch = async {
            let fetched = self.store.get_ranges(&self.path, ranges).await?;
            let lengths = ranges.iter().map(|range| range.end - range.start);
            if !lengths.eq(fetched.iter().map(|chunk| chunk.len() as u64)) {
                return Err(damaged("it is shorter than its footer says"));
            }
            self.footer.check_page_headers(ranges, &fetched)?;
            Ok(fetched)
        };
        fetch.await.map_err(|error| self.failed(error))
    }

    pub(crate) fn failed(&self, source: ParquetError) -> Error {
        let path = self.path.clone();
        unreadable_source(&path, source)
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

fn unreadable_source(path: &Path, source: ParquetError) -> Error {
    err!(
        FAILED_READ_FILE,
        "Could not read the data file {path}: {source}. {WAY_OUT_OF_DAMAGE}"
    )
    .caused_by(source)
}
