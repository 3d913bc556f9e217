//! Decodes some inputs of one row group, as many rows at a time as the caller asks for.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::{FilterBuilder, concat_batches};
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use parquet::arrow::arrow_reader::RowSelection;

use super::OpenFile;
use super::decoder::{self, Decoder};
use super::decoding::BATCH_BYTES;
use super::rows::{Positions, positions};
use super::source::{RawRows, Source};
use crate::errors;
use crate::leaves::leaves;

pub(super) struct Cursor {
    file: Arc<OpenFile>,
    sources: Arc<[Source]>,
    /// Absent if no source is stored in the file.
    decoder: Option<Decoder>,
    /// Decoded, but not yet taken.
    surplus: VecDeque<RecordBatch>,
    /// Whether converting a whole batch could take more than [`BATCH_BYTES`].
    may_be_large: bool,
    positions: Option<Positions>,
}

impl Cursor {
    /// Fetches what `sources` need for `selection`, which is not empty.
    pub async fn open(
        file: &Arc<OpenFile>,
        sources: &Arc<[Source]>,
        row_group: usize,
        first_position: u64,
        selection: RowSelection,
    ) -> Result<Self> {
        let needs_positions = sources.iter().any(Source::needs_positions);
        let positions = needs_positions.then(|| positions(&selection, first_position));
        let mut leaves = Vec::new();
        sources
            .iter()
            .for_each(|source| source.collect_leaves(&mut leaves));
        let decoder = match &file.data {
            Some(data) if !leaves.is_empty() => Some(
                decoder::open(
                    data,
                    &file.text,
                    row_group,
                    leaves,
                    selection,
                    file.batch_size(row_group),
                )
                .await?,
            ),
            _ => None,
        };
        Ok(Self {
            file: Arc::clone(file),
            sources: Arc::clone(sources),
            decoder,
            surplus: VecDeque::new(),
            may_be_large: sources.iter().any(Source::may_be_large),
            positions,
        })
    }

    pub fn may_be_large(&self) -> bool {
        self.may_be_large
    }

    /// How many of the next `len` rows to [`take`](Self::take) at once; at least one of them.
    pub fn rows_that_fit(&mut self, mut len: usize) -> Result<usize> {
        if !self.may_be_large || len <= 1 {
            return Ok(len);
        }
        let rows = self.decode(len);
        let rows = rows.map_err(|error| errors::reading(&self.file.url, error))?;
        while len > 1 && viewed_bytes(&rows.slice(0, len)) > BATCH_BYTES {
            len /= 2;
        }
        self.surplus.push_front(rows);
        Ok(len)
    }

    /// One array for each source, holding those of the next `len` rows that are `kept`.
    pub fn take(&mut self, len: usize, kept: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = self.take_raw(len, kept).and_then(|rows| {
            self.sources
                .iter()
                .map(|source| source.values(&rows))
                .collect()
        });
        values.map_err(|error| errors::reading(&self.file.url, error).into())
    }

    fn take_raw(&mut self, len: usize, kept: Option<&BooleanArray>) -> Result<RawRows> {
        let positions = self.positions.as_mut().map(|positions| positions.take(len));
        let positions = positions.map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
        let columns = self.decode(len)?;
        let Some(kept) = kept else {
            return Ok(RawRows { columns, positions });
        };
        let kept = FilterBuilder::new(kept).optimize().build();
        Ok(RawRows {
            columns: kept.filter_record_batch(&columns)?,
            positions: positions
                .map(|positions| kept.filter(&positions))
                .transpose()?,
        })
    }

    fn decode(&mut self, len: usize) -> Result<RecordBatch> {
        let Some(decoder) = &mut self.decoder else {
            let options = RecordBatchOptions::new().with_row_count(Some(len));
            return Ok(RecordBatch::try_new_with_options(
                Arc::new(Schema::empty()),
                vec![],
                &options,
            )?);
        };
        let (mut parts, mut missing) = (Vec::new(), len);
        loop {
            let mut batch = match self.surplus.pop_front() {
                Some(batch) => batch,
                None => decoder.next().ok_or_else(|| {
                    parquet::errors::ParquetError::EOF(
                        "a column has fewer rows than the footer says".into(),
                    )
                })??,
            };
            if batch.num_rows() > missing {
                self.surplus
                    .push_front(batch.slice(missing, batch.num_rows() - missing));
                batch = batch.slice(0, missing);
            }
            if batch.num_rows() == len {
                return Ok(batch);
            }
            missing -= batch.num_rows();
            let schema = batch.schema();
            parts.push(batch);
            if missing == 0 {
                return Ok(concat_batches(&schema, &parts)?);
            }
        }
    }
}

/// The size of the strings and binary values that `rows` holds as views.
fn viewed_bytes(rows: &RecordBatch) -> u64 {
    let bytes = |leaf: ArrayRef| match leaf.data_type() {
        DataType::Utf8View => leaf.as_string_view().lengths().map(u64::from).sum::<u64>(),
        DataType::BinaryView => leaf.as_binary_view().lengths().map(u64::from).sum(),
        _ => 0,
    };
    let columns = rows.columns().iter();
    columns.flat_map(|column| leaves(column)).map(bytes).sum()
}
