//! One encoded column chunk, waiting for its place in a file.
//!
//! Whoever encoded it, its pages pass through here, and get their checksums.

use std::collections::VecDeque;
use std::io::{Read, Write};

use alluvium_error::Result;
use bytes::Bytes;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedRowGroupWriter;

use crate::bound::Bounds;
use crate::errors::damaged;
use crate::page::StoredPage;

pub(crate) struct Chunk {
    /// The chunk's column in the file's Parquet schema.
    pub leaf: usize,
    pub pages: Vec<StoredPage>,
    /// Its offsets count from the first page.
    description: ColumnCloseResult,
}

impl Chunk {
    /// Checks the pages in `bytes` that have a checksum, and adds one to the others. That moves
    /// them, so the offsets in `description` are all made anew.
    pub fn new(
        leaf: usize,
        mut bytes: Bytes,
        mut description: ColumnCloseResult,
    ) -> Result<Self, ParquetError> {
        let old_size = bytes.len() as i64;
        let (mut pages, mut data_pages, mut size) = (Vec::new(), Vec::new(), 0);
        while !bytes.is_empty() {
            let page = StoredPage::take(&mut bytes)?.with_checksum()?;
            if page.is_data() {
                data_pages.push((size, i32::try_from(page.size())?));
            }
            size += page.size() as i64;
            pages.push(page);
        }
        if let Some(index) = &mut description.offset_index {
            if index.page_locations.len() != data_pages.len() {
                return Err(damaged("a column has other pages than the page index says"));
            }
            for (location, place) in index.page_locations.iter_mut().zip(data_pages) {
                (location.offset, location.compressed_page_size) = place;
            }
        }
        let dictionary = pages.first().filter(|page| page.is_dictionary());
        // Both totals include the headers.
        let uncompressed_size = description.metadata.uncompressed_size();
        description.bytes_written = size as u64;
        description.metadata = (description.metadata.into_builder())
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(dictionary.map_or(0, |page| page.size() as i64))
            .set_total_compressed_size(size)
            .set_total_uncompressed_size(uncompressed_size.saturating_add(size - old_size))
            .build()?;
        Ok(Self {
            leaf,
            pages,
            description,
        })
    }

    /// Removes the bounds of a chunk that holds NaN. Parquet's bounds cannot cover it, while SQL
    /// sorts it above every number, so a reader that trusted them would lose rows.
    pub fn drop_bounds(&mut self) -> Result<()> {
        let metadata = &self.description.metadata;
        let builder = metadata.clone().into_builder().clear_statistics();
        let builder = match metadata.statistics().and_then(|s| s.null_count_opt()) {
            Some(nulls) => {
                builder.set_statistics(Bounds::to_statistics(None, metadata.column_descr(), nulls))
            }
            None => builder,
        };
        self.description.metadata = builder.build()?;
        self.description.column_index = None;
        Ok(())
    }

    pub fn drop_page_index(&mut self) {
        self.description.column_index = None;
        self.description.offset_index = None;
    }

    pub fn append_to<W: Write + Send>(self, group: &mut SerializedRowGroupWriter<W>) -> Result<()> {
        let pages = self.pages.into_iter();
        let pieces = Pieces(pages.flat_map(|page| [page.header, page.body]).collect());
        Ok(group.append_column(&pieces, self.description)?)
    }
}

/// Headers and bodies, which the library reads as one chunk without their being joined first.
#[derive(Clone)]
struct Pieces(VecDeque<Bytes>);

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        while self.0.pop_front_if(|piece| piece.is_empty()).is_some() {}
        let Some(piece) = self.0.front_mut() else {
            return Ok(0);
        };
        let length = piece.len().min(out.len());
        out[..length].copy_from_slice(&piece.split_to(length));
        Ok(length)
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.0.iter().map(|piece| piece.len() as u64).sum()
    }
}

impl ChunkReader for Pieces {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self, ParquetError> {
        let mut rest = self.clone();
        std::io::copy(&mut rest.by_ref().take(start), &mut std::io::sink())?;
        Ok(rest)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
