//! The `parquet` crate's decoding of some columns of a row group.
//!
//! That crate validates strings a page or a dictionary at a time, which is far quicker than doing
//! so value by value, and fails on one bad byte. Only after a failure are the columns decoded
//! again, as bytes, to [replace the bad ones](crate::scan::text). Any other failure just happens again.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use alluvium_error::Error;
use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowSelection};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::errors::ParquetError;

use super::data_file::DataFile;
use super::decoding::with_strings_as_bytes;
use crate::scan::text::TextDecoder;

/// What to decode.
pub(super) struct Wanted {
    pub row_group: usize,
    pub leaves: Vec<usize>,
    /// `None` for all rows.
    pub selection: Option<RowSelection>,
    pub batch_size: usize,
}

impl Wanted {
    fn decoder(&self, metadata: &ArrowReaderMetadata) -> Result<ParquetPushDecoder, ParquetError> {
        let leaves = self.leaves.iter().copied();
        let builder = ParquetPushDecoderBuilder::new_with_metadata(metadata.clone())
            .with_row_groups(vec![self.row_group])
            .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), leaves))
            .with_batch_size(self.batch_size);
        match self.selection.clone() {
            Some(selection) => builder.with_row_selection(selection).build(),
            None => builder.build(),
        }
    }
}

pub(super) struct Batches {
    reader: ParquetRecordBatchReader,
    schema: SchemaRef,
    text: TextDecoder,
    /// How many batches have been given out.
    count: usize,
    /// Absent once `reader` decodes strings as bytes.
    restart: Option<Restart>,
}

/// All that is needed to decode the same rows again, without another request to the store.
struct Restart {
    wanted: Wanted,
    metadata: ArrowReaderMetadata,
    fetched: Vec<(Range<u64>, Bytes)>,
}

impl Batches {
    /// Fetches only the pages that hold the selection, unless they were `fetched` already.
    pub async fn open(
        file: &DataFile,
        wanted: Wanted,
        mut fetched: Vec<(Range<u64>, Bytes)>,
        text: &TextDecoder,
    ) -> Result<Self, Error> {
        let metadata = file.decoding().clone();
        let mut decoder = wanted
            .decoder(&metadata)
            .map_err(|error| file.error(error))?;
        let mut pushed = 0;
        let reader = loop {
            let next = push(&mut decoder, &fetched[pushed..]);
            let ranges = match next.map_err(|error| file.error(error))? {
                DecodeResult::Data(reader) => break reader,
                DecodeResult::Finished => return Err(file.error("a row group is missing")),
                DecodeResult::NeedsData(ranges) => ranges,
            };
            let buffers = file.fetch(&ranges).await?;
            pushed = fetched.len();
            fetched.extend(ranges.into_iter().zip(buffers));
        };
        Ok(Self {
            schema: reader.schema(),
            reader,
            text: text.clone(),
            count: 0,
            restart: Some(Restart {
                wanted,
                metadata,
                fetched,
            }),
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        if let Some(restart) = &self.restart {
            let error = match self.reader.next().transpose() {
                Ok(batch) => {
                    self.count += 1;
                    return Ok(batch);
                }
                Err(error) => error,
            };
            self.reader = restart.reader_of_bytes().ok_or(error)?;
            self.restart = None;
            let mut given = self.reader.by_ref().take(self.count);
            given.try_for_each(|batch| batch.map(drop))?;
        }
        let Some(batch) = self.reader.next().transpose()? else {
            return Ok(None);
        };
        let columns = (batch.columns().iter().zip(self.schema.fields()))
            .map(|(column, field)| self.text.decode(column, field.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        RecordBatch::try_new(Arc::clone(&self.schema), columns).map(Some)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        // That crate panics on some damage that no checksum covers, as in other writers' headers.
        let batch = catch_unwind(AssertUnwindSafe(|| self.next_batch()));
        let panicked = |_| Err(ArrowError::ParquetError("a page cannot be decoded".into()));
        batch.unwrap_or_else(panicked).transpose()
    }
}

impl Restart {
    fn reader_of_bytes(&self) -> Option<ParquetRecordBatchReader> {
        let metadata = with_strings_as_bytes(&self.metadata).ok()?;
        match push(&mut self.wanted.decoder(&metadata).ok()?, &self.fetched).ok()? {
            DecodeResult::Data(reader) => Some(reader),
            _ => None,
        }
    }
}

fn push(
    decoder: &mut ParquetPushDecoder,
    fetched: &[(Range<u64>, Bytes)],
) -> Result<DecodeResult<ParquetRecordBatchReader>, ParquetError> {
    let (ranges, buffers) = fetched.iter().cloned().unzip();
    decoder.push_ranges(ranges, buffers)?;
    decoder.try_next_reader()
}
