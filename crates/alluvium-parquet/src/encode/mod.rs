//! Encodes the columns of one row group in parallel.
//!
//! Batches gather into a *round*, and each column of a round is a task. The caller goes on to
//! produce the next round meanwhile, and waits only when that one is complete too.

mod chunk;
mod column;
mod flat;

use std::sync::Arc;

use alluvium_error::Result;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use tokio::task::JoinSet;

pub(crate) use self::chunk::Chunk;
use self::column::ColumnEncoder;
pub use self::flat::PAGE_ROWS;
use crate::FileFormat;

const ROUND_ROWS: usize = 32 << 10;
const ROUND_BYTES: usize = 8 << 20;
/// Less than this is encoded on the caller's thread, as tasks would cost more than they save.
const INLINE_BYTES: usize = 256 << 10;

/// Encodes some or all columns of one row group.
pub struct RowGroupEncoder {
    format: Arc<FileFormat>,
    columns: Vec<usize>,
    /// Encoders between rounds, each with its place in `columns`.
    idle: Vec<(usize, ColumnEncoder)>,
    busy: JoinSet<Result<(usize, ColumnEncoder)>>,
    busy_bytes: usize,
    round: Vec<RecordBatch>,
    round_rows: usize,
    round_bytes: usize,
    rows: usize,
    /// The encoders' sizes when they were last idle.
    encoded_size: usize,
    memory_size: usize,
}

impl RowGroupEncoder {
    /// An encoder for these top-level `columns` of the format, in ascending order.
    pub fn new(format: Arc<FileFormat>, columns: Vec<usize>) -> Self {
        Self {
            format,
            columns,
            idle: Vec::new(),
            busy: JoinSet::new(),
            busy_bytes: 0,
            round: Vec::new(),
            round_rows: 0,
            round_bytes: 0,
            rows: 0,
            encoded_size: 0,
            memory_size: 0,
        }
    }

    /// Appends rows. The batch holds just the encoder's columns.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        self.round_rows += batch.num_rows();
        self.round_bytes += batch_size(&batch);
        self.round.push(batch);
        if self.round_rows >= ROUND_ROWS || self.round_bytes >= ROUND_BYTES {
            self.start_round().await?;
        }
        Ok(())
    }

    /// The bytes held in memory.
    pub fn memory_size(&self) -> usize {
        self.memory_size + self.unencoded_size()
    }

    pub(crate) fn columns(&self) -> &[usize] {
        &self.columns
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn encoded_size(&self) -> usize {
        self.encoded_size
    }

    /// The Arrow size of the rows that [`Self::encoded_size`] does not cover yet.
    pub(crate) fn unencoded_size(&self) -> usize {
        self.round_bytes + self.busy_bytes
    }

    /// Hands every row to its encoders, and waits for them.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        self.start_round().await?;
        self.finish_round().await
    }

    pub(crate) async fn finish(mut self) -> Result<Vec<Chunk>> {
        self.settle().await?;
        let mut chunks = Vec::new();
        if self.memory_size < INLINE_BYTES {
            for (_, encoder) in self.idle {
                chunks.extend(encoder.finish()?);
            }
        } else {
            let encoders = self.idle.into_iter();
            let mut tasks: JoinSet<_> = encoders.map(|(_, e)| async { e.finish() }).collect();
            while let Some(column) = tasks.join_next().await {
                chunks.extend(column??);
            }
        }
        chunks.sort_by_key(|chunk| chunk.leaf);
        Ok(chunks)
    }

    async fn start_round(&mut self) -> Result<()> {
        self.finish_round().await?;
        if self.idle.is_empty() {
            for (place, &column) in self.columns.iter().enumerate() {
                self.idle
                    .push((place, ColumnEncoder::new(&self.format, column)?));
            }
        }
        let round = std::mem::take(&mut self.round);
        self.round_rows = 0;
        self.busy_bytes = std::mem::take(&mut self.round_bytes);
        for (place, mut encoder) in std::mem::take(&mut self.idle) {
            let arrays: Vec<ArrayRef> = round.iter().map(|b| Arc::clone(b.column(place))).collect();
            let encode = move || {
                arrays.iter().try_for_each(|array| encoder.write(array))?;
                Ok((place, encoder))
            };
            if self.busy_bytes < INLINE_BYTES {
                self.idle.push(encode()?);
            } else {
                self.busy.spawn(async { encode() });
            }
        }
        Ok(())
    }

    async fn finish_round(&mut self) -> Result<()> {
        while let Some(encoder) = self.busy.join_next().await {
            self.idle.push(encoder??);
        }
        self.busy_bytes = 0;
        self.encoded_size = self.idle.iter().map(|(_, e)| e.encoded_size()).sum();
        self.memory_size = self.idle.iter().map(|(_, e)| e.memory_size()).sum();
        Ok(())
    }
}

/// The bytes that the rows of `batch` occupy, without the rest of any buffer that they share.
pub fn batch_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|a| array_size(a.as_ref())).sum()
}

fn array_size(array: &dyn Array) -> usize {
    let rows = array.len();
    let listed = |offsets: &[i32], values: &dyn Array| {
        let (start, end) = (offsets[0] as usize, offsets[rows] as usize);
        4 * rows + array_size(&values.slice(start, end - start))
    };
    match array.data_type() {
        DataType::Utf8View => 16 * rows + array.as_string_view().total_buffer_bytes_used(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            listed(list.offsets(), list.values())
        }
        DataType::Map(..) => listed(array.as_map().offsets(), array.as_map().entries()),
        DataType::Struct(_) => {
            let children = array.as_struct().columns().iter();
            children.map(|child| array_size(child)).sum()
        }
        other => match other.primitive_width() {
            Some(width) => width * rows,
            None => (array.to_data().get_slice_memory_size())
                .unwrap_or_else(|_| array.get_buffer_memory_size()),
        },
    }
}
