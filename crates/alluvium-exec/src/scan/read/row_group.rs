//! Reads one row group: first the columns that the filters need, then the others.
//!
//! The first batch decides how. If few of its rows pass, the filters run to the end of the
//! group, and the other columns are fetched and decoded only for the rows that passed. If many
//! pass, nothing could be stepped over, so both halves are decoded side by side and nothing is
//! held back. Either way no column is decoded twice.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{BatchCoalescer, filter_record_batch};
use datafusion::error::Result;

use super::OpenFile;
use super::cursor::Cursor;
use super::decoding::BATCH_BYTES;
use super::filter::RowFilter;
use super::rows::{GroupRows, narrow};
use crate::streams::batch_of;

/// The other columns wait for the filters if at most one row in this many passes.
const SPARSE: usize = 4;

pub(super) struct RowGroupReader {
    file: Arc<OpenFile>,
    /// Rows that went through the filters, waiting for their other columns.
    filtered: VecDeque<Filtered>,
    /// The rest of the filters' work, if they have not run ahead.
    probe: Option<Probe>,
    others: Cursor,
}

/// The filters' inputs that the output uses too, and which of their rows passed (`None`: all).
struct Filtered {
    shared: RecordBatch,
    passed: Option<BooleanArray>,
}

/// Decodes the filters' inputs and evaluates the filters.
struct Probe {
    file: Arc<OpenFile>,
    cursor: Cursor,
    filter: RowFilter,
    wanted: Option<BooleanBuffer>,
    offset: usize,
    len: usize,
    batch_size: usize,
}

impl RowGroupReader {
    /// `None` if no row passes.
    pub async fn open(
        file: &Arc<OpenFile>,
        row_group: usize,
        rows: GroupRows,
        filter: RowFilter,
    ) -> Result<Option<Self>> {
        let GroupRows {
            first_position,
            mut decoded,
            wanted,
        } = rows;
        let len = decoded.row_count();
        let cursor = Cursor::open(
            file,
            &file.filter_sources,
            row_group,
            first_position,
            decoded.clone(),
        )
        .await?;
        let mut probe = Probe {
            file: Arc::clone(file),
            cursor,
            filter,
            wanted,
            offset: 0,
            len,
            batch_size: file.batch_size(row_group),
        };
        let Some(first) = probe.next()? else {
            return Ok(None);
        };
        let is_sparse = first.count() <= first.shared.num_rows() / SPARSE;
        let (filtered, probe) = if is_sparse && file.has_other_stored_columns() {
            let (filtered, passed) = probe.run_ahead(first)?;
            if filtered.is_empty() {
                return Ok(None);
            }
            decoded = narrow(&decoded, passed);
            (filtered, None)
        } else {
            (VecDeque::from([first]), Some(probe))
        };
        let others = Cursor::open(
            file,
            &file.other_sources,
            row_group,
            first_position,
            decoded,
        )
        .await?;
        Ok(Some(Self {
            file: Arc::clone(file),
            filtered,
            probe,
            others,
        }))
    }

    /// The next batch of output, which may be empty.
    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        let filtered = match (self.filtered.pop_front(), &mut self.probe) {
            (None, Some(probe)) => probe.next()?,
            (waiting, _) => waiting,
        };
        let Some(mut filtered) = filtered else {
            return Ok(None);
        };
        let len = filtered.shared.num_rows();
        let fitting = self.others.rows_that_fit(len)?;
        if fitting < len {
            self.filtered
                .push_front(filtered.slice(fitting, len - fitting));
            filtered = filtered.slice(0, fitting);
        }
        let Filtered { mut shared, passed } = filtered;
        let others = self.others.take(shared.num_rows(), passed.as_ref())?;
        if let Some(passed) = &passed {
            shared = filter_record_batch(&shared, passed)?;
        }
        self.file
            .request
            .project(&shared, others, &self.file.url)
            .map(Some)
    }
}

impl Probe {
    fn next(&mut self) -> Result<Option<Filtered>> {
        let request = &self.file.request;
        let len = self.batch_size.min(self.len - self.offset);
        if len == 0 {
            return Ok(None);
        }
        let len = self.cursor.rows_that_fit(len)?;
        let wanted = match &self.wanted {
            Some(wanted) => wanted.slice(self.offset, len),
            None => BooleanBuffer::new_set(len),
        };
        self.offset += len;
        let inputs = batch_of(&request.filter_schema, self.cursor.take(len, None)?, len)?;
        let before = wanted.count_set_bits();
        let passed = self.filter.apply(&inputs, wanted)?;
        let count = passed.count_set_bits();
        request.metrics.rows_filtered.add(before - count);
        Ok(Some(Filtered {
            shared: inputs.project(&request.shared_slots)?,
            passed: (count < len).then(|| passed.into()),
        }))
    }

    /// Filters the whole group. Returns the passing rows in full batches, and their mask.
    fn run_ahead(mut self, first: Filtered) -> Result<(VecDeque<Filtered>, BooleanBuffer)> {
        let mut mask = BooleanBufferBuilder::new(self.len);
        let mut batches = BatchCoalescer::new(first.shared.schema(), self.batch_size);
        let (mut next, mut bytes) = (Some(first), 0);
        while let Some(Filtered { shared, passed }) = next {
            // Rows that were cut apart for their size must not be joined again.
            if self.cursor.may_be_large() {
                let size = shared.get_array_memory_size() as u64;
                bytes += size;
                if bytes > BATCH_BYTES {
                    batches.finish_buffered_batch()?;
                    bytes = size;
                }
            }
            match passed {
                Some(passed) => {
                    mask.append_buffer(passed.values());
                    batches.push_batch_with_filter(shared, &passed)?;
                }
                None => {
                    mask.append_n(shared.num_rows(), true);
                    batches.push_batch(shared)?;
                }
            }
            next = self.next()?;
        }
        batches.finish_buffered_batch()?;
        let batches = std::iter::from_fn(|| batches.next_completed_batch());
        Ok((
            batches
                .map(|shared| Filtered {
                    shared,
                    passed: None,
                })
                .collect(),
            mask.finish(),
        ))
    }
}

impl Filtered {
    fn slice(&self, offset: usize, len: usize) -> Self {
        Self {
            shared: self.shared.slice(offset, len),
            passed: (self.passed.as_ref()).map(|passed| passed.slice(offset, len)),
        }
    }

    fn count(&self) -> usize {
        self.passed
            .as_ref()
            .map_or(self.shared.num_rows(), BooleanArray::true_count)
    }
}
