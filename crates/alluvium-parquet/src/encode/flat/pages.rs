//! Compresses the pages of a flat column, and builds its metadata and page index.

use bytes::Bytes;
use parquet::basic::{BoundaryOrder, Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::bound::Bounds;

pub(super) struct DataPage {
    /// Definition levels and values, not yet compressed.
    pub body: Vec<u8>,
    pub rows: usize,
    pub nulls: usize,
    pub encoding: Encoding,
    pub bounds: Option<Bounds>,
}

/// The finished pages of one column chunk.
pub(super) struct PageSink {
    column: ColumnDescPtr,
    codec: Compression,
    pages: TrackedWrite<Vec<u8>>,
    uncompressed_size: usize,
    rows: usize,
    nulls: usize,
    bounds: Option<Bounds>,
    encodings: Vec<PageEncodingStats>,
    offsets: OffsetIndexBuilder,
    index: ColumnIndexBuilder,
    /// The previous page's entry in the index, and whether the entries rise so far.
    previous: Option<Bounds>,
    ascending: bool,
}

impl PageSink {
    /// A sink, unless the codec is one of the rare ones that are left to the library.
    pub fn new(column: ColumnDescPtr, codec: Compression) -> Option<Self> {
        use Compression::{SNAPPY, UNCOMPRESSED, ZSTD};
        matches!(codec, UNCOMPRESSED | SNAPPY | ZSTD(_)).then(|| Self {
            index: ColumnIndexBuilder::new(column.physical_type()),
            column,
            codec,
            pages: TrackedWrite::new(Vec::new()),
            uncompressed_size: 0,
            rows: 0,
            nulls: 0,
            bounds: None,
            encodings: Vec::new(),
            offsets: OffsetIndexBuilder::new(),
            previous: None,
            ascending: true,
        })
    }

    pub fn size(&self) -> usize {
        self.pages.bytes_written()
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn memory_size(&self) -> usize {
        self.pages.inner().capacity()
    }

    pub fn write(&mut self, page: DataPage) -> alluvium_error::Result<()> {
        let written = write_page(&page.body, self.codec, &mut self.pages, |buf| {
            Page::DataPage {
                buf,
                num_values: page.rows as u32,
                encoding: page.encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            }
        })?;
        self.uncompressed_size += written.uncompressed_size;
        self.rows += page.rows;
        self.nulls += page.nulls;
        self.count_page(PageType::DATA_PAGE, page.encoding);
        self.offsets.append_row_count(page.rows as i64);
        let size = i32::try_from(written.compressed_size).map_err(ParquetError::from)?;
        self.offsets
            .append_offset_and_size(written.offset as i64, size);
        self.index_page(page.bounds.as_ref().map(Bounds::for_page_index), page.nulls);
        if let Some(bounds) = page.bounds {
            Bounds::widen(&mut self.bounds, bounds);
        }
        Ok(())
    }

    /// The chunk, behind a dictionary page if there are any `entries`. Its offsets are not final.
    pub fn finish(
        mut self,
        entries: usize,
        dictionary: &[u8],
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let mut bytes = self.dictionary_page(entries, dictionary)?;
        let dictionary_size = bytes.len();
        let pages = self.pages.into_inner()?;
        match dictionary_size {
            0 => bytes = pages,
            _ => bytes.extend(pages),
        }
        let encodings = self.encodings.iter().map(|pages| pages.encoding);
        let statistics =
            Bounds::to_statistics(self.bounds.as_ref(), &self.column, self.nulls as u64);
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(self.codec)
            .set_encodings(encodings.chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(self.encodings)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.uncompressed_size as i64)
            .set_num_values(self.rows as i64)
            .set_statistics(statistics)
            .build()?;
        if self.ascending {
            self.index.set_boundary_order(BoundaryOrder::ASCENDING);
        }
        let description = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: self.rows as u64,
            metadata,
            bloom_filter: None,
            column_index: Some(self.index.build()?),
            offset_index: Some(self.offsets.build()),
        };
        Ok((bytes.into(), description))
    }

    fn dictionary_page(&mut self, entries: usize, dictionary: &[u8]) -> Result<Vec<u8>> {
        if entries == 0 {
            return Ok(Vec::new());
        }
        let mut page = TrackedWrite::new(Vec::new());
        let written = write_page(dictionary, self.codec, &mut page, |buf| {
            Page::DictionaryPage {
                buf,
                num_values: entries as u32,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            }
        })?;
        self.uncompressed_size += written.uncompressed_size;
        self.count_page(PageType::DICTIONARY_PAGE, Encoding::PLAIN);
        self.encodings.rotate_right(1);
        page.into_inner()
    }

    fn count_page(&mut self, page_type: PageType, encoding: Encoding) {
        match self.encodings.last_mut() {
            Some(last) if (last.page_type, last.encoding) == (page_type, encoding) => {
                last.count += 1;
            }
            _ => self.encodings.push(PageEncodingStats {
                page_type,
                encoding,
                count: 1,
            }),
        }
    }

    fn index_page(&mut self, bounds: Option<Bounds>, nulls: usize) {
        let statistics = Bounds::to_statistics(bounds.as_ref(), &self.column, nulls as u64);
        let min = statistics.min_bytes_opt().unwrap_or_default().to_vec();
        let max = statistics.max_bytes_opt().unwrap_or_default().to_vec();
        self.index.append(bounds.is_none(), min, max, nulls as i64);
        if let Some(bounds) = bounds {
            self.ascending &= self.previous.as_ref().is_none_or(|p| p.precedes(&bounds));
            self.previous = Some(bounds);
        }
    }
}

fn write_page(
    body: &[u8],
    codec: Compression,
    out: &mut TrackedWrite<Vec<u8>>,
    page: impl FnOnce(Bytes) -> Page,
) -> Result<PageWriteSpec> {
    let compressed = match codec {
        Compression::SNAPPY => snap::raw::Encoder::new().compress_vec(body)?,
        Compression::ZSTD(level) => zstd::bulk::compress(body, level.compression_level())?,
        _ => body.to_vec(),
    };
    let page = CompressedPage::new(page(compressed.into()), body.len());
    SerializedPageWriter::new(out).write_page(page)
}
