//! Reads a file's footer and page index, and checks them before a decoder trusts them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::DecodeResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder,
};

use crate::errors::damaged;
use crate::seal::{self, Seal};
use crate::slips::{decode_footer, has_sound_offsets};

/// The end of a file is fetched first, in the hope that it holds all that is wanted.
const FOOTER_GUESS: usize = 64 << 10;
const FOOTER_AND_INDEX_GUESS: usize = 256 << 10;

/// The footer of a Parquet file, of any writer.
#[derive(Debug, Clone)]
pub struct Footer {
    metadata: Arc<ParquetMetaData>,
    /// Only our own files have one.
    seal: Option<Arc<Seal>>,
}

impl Footer {
    /// Reads the footer of a file of `size` bytes, without the page index.
    pub async fn read(store: &dyn ObjectStore, path: &Path, size: u64) -> Result<Self> {
        Self::parse(&mut FileEnd::new(store, path, size), FOOTER_GUESS).await
    }

    /// Reads the footer, and the page index if there is one.
    pub async fn read_with_page_index(
        store: &dyn ObjectStore,
        path: &Path,
        size: u64,
    ) -> Result<Self> {
        let mut end = FileEnd::new(store, path, size);
        let footer = Self::parse(&mut end, FOOTER_AND_INDEX_GUESS).await?;
        footer.add_page_index(&end).await
    }

    /// This footer with its file's page index, if there is one.
    pub async fn with_page_index(
        self,
        store: &dyn ObjectStore,
        path: &Path,
        size: u64,
    ) -> Result<Self> {
        self.add_page_index(&FileEnd::new(store, path, size)).await
    }

    pub fn metadata(&self) -> &Arc<ParquetMetaData> {
        &self.metadata
    }

    pub fn memory_size(&self) -> usize {
        self.metadata.memory_size() + self.seal.as_deref().map_or(0, Seal::memory_size)
    }

    /// Checks the headers of the pages that were fetched from `ranges`, each of which is a column
    /// chunk or some pages of one. The bodies are checked by whoever decodes or copies them.
    pub fn check_page_headers(&self, ranges: &[Range<u64>], fetched: &[Bytes]) -> Result<()> {
        let Some(seal) = &self.seal else {
            return Ok(());
        };
        ranges.iter().zip(fetched).try_for_each(|(range, pages)| {
            seal.check_headers(&self.metadata, range.start, pages.clone())
        })
    }

    async fn parse(end: &mut FileEnd<'_>, guess: usize) -> Result<Self> {
        end.prefetch(guess).await?;
        let tail = FooterTail::try_from(end.last(FOOTER_SIZE).await?.as_ref())?;
        if tail.is_encrypted_footer() {
            return Err(ParquetError::NYI("encrypted files".into()));
        }
        let length = tail.metadata_length();
        let from_end = length + FOOTER_SIZE;
        let footer = end.last(from_end).await?.slice(..length);
        // A file without rows has next to nothing before its footer.
        let reach = (from_end + seal::FIXED_BYTES).min(end.size as usize);
        let before = end.last(reach).await?.slice(..reach - from_end);
        let seal = match Seal::size(&before, length) {
            Some(size) => Some(Seal::open(
                &end.last(from_end + size).await?[..size],
                &footer,
            )?),
            None => None,
        };
        Ok(Self {
            metadata: Arc::new(decode_footer(&footer)?),
            seal: seal.map(Arc::new),
        })
    }

    async fn add_page_index(self, end: &FileEnd<'_>) -> Result<Self> {
        let metadata = Arc::unwrap_or_clone(self.metadata);
        let mut decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(end.size, metadata)?
            .with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            match decoder.try_decode()? {
                DecodeResult::Data(metadata) => {
                    let metadata = match self.seal.is_some() || has_sound_offsets(&metadata) {
                        true => metadata,
                        false => (metadata.into_builder())
                            .set_offset_index(None)
                            .set_column_index(None)
                            .build(),
                    };
                    let (metadata, seal) = (Arc::new(metadata), self.seal);
                    return Ok(Self { metadata, seal });
                }
                DecodeResult::Finished => return Err(damaged("the page index is missing")),
                // The decoder asks for the whole index as one range.
                DecodeResult::NeedsData(ranges) => {
                    for range in ranges {
                        let bytes = end.range(range.clone()).await?;
                        if let Some(seal) = &self.seal {
                            seal.check_page_index(&bytes)?;
                        }
                        decoder.push_range(range, bytes)?;
                    }
                }
            }
        }
    }
}

/// A file, and as much of its end as has been fetched.
struct FileEnd<'a> {
    store: &'a dyn ObjectStore,
    path: &'a Path,
    size: u64,
    fetched: Bytes,
}

impl<'a> FileEnd<'a> {
    fn new(store: &'a dyn ObjectStore, path: &'a Path, size: u64) -> Self {
        Self {
            store,
            path,
            size,
            fetched: Bytes::new(),
        }
    }

    async fn prefetch(&mut self, length: usize) -> Result<()> {
        let start = self.size.saturating_sub(length as u64);
        self.fetched = self.range(start..self.size).await?;
        Ok(())
    }

    async fn last(&mut self, length: usize) -> Result<Bytes> {
        let start = self.size.checked_sub(length as u64).ok_or_else(too_short)?;
        if length > self.fetched.len() {
            // Half as much again, so that the seal comes in one request with a long footer.
            self.prefetch(length + length / 2).await?;
        }
        self.range(start..self.size).await
    }

    async fn range(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(too_short());
        }
        let length = (range.end - range.start) as usize;
        if let Some(skipped) = (range.start).checked_sub(self.size - self.fetched.len() as u64) {
            return Ok(self.fetched.slice(skipped as usize..).slice(..length));
        }
        let bytes = self.store.get_range(self.path, range).await?;
        (bytes.len() == length)
            .then_some(bytes)
            .ok_or_else(too_short)
    }
}

fn too_short() -> ParquetError {
    damaged("it is cut short, or its footer is damaged")
}
