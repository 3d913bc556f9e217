//! Small steps on a stream of batches, none of which changes its rows.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvium_parquet::batch_size;
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

/// How long a task may work before it yields at its next batch.
const TURN: Duration = Duration::from_millis(50);
/// A batch is copied if it keeps this many times its own size alive, and at least this many bytes.
const PINNED_FACTOR: usize = 3;
const PINNED_BYTES: usize = 2 << 20;
/// Wide rows come in batches of about this size.
const BATCH_BYTES: usize = 4 << 20;

/// How many rows of this size make a batch that is safe to hold many of.
pub fn rows_per_batch(row_bytes: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).max(1)
}

pub(crate) fn stream_of(
    schema: &SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(Arc::clone(schema), batches))
}

/// A batch that knows its `rows` even if it has no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}

/// Keeps `memory` until the rows end or are dropped.
pub(crate) fn holding(
    rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    memory: impl Send + 'static,
) -> BoxStream<'static, Result<RecordBatch>> {
    let release = stream::once(async move { drop(memory) });
    rows.chain(release.filter_map(|()| ready(None))).boxed()
}

/// `batches`, which give their `memory` back as they are read.
pub(crate) fn releasing(
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
) -> impl Stream<Item = Result<RecordBatch>> + Send {
    let share = memory.size() / batches.len().max(1);
    stream::iter(batches).map(move |batch| {
        memory.shrink(share);
        Ok(batch)
    })
}

/// Yields to the runtime at the first batch after each turn, so that the task can be cancelled.
pub fn yielding(rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let (schema, mut turn) = (rows.schema(), Instant::now());
    let rows = rows.then(move |batch| {
        let is_over = turn.elapsed() >= TURN;
        if is_over {
            turn = Instant::now();
        }
        async move {
            if is_over {
                tokio::task::yield_now().await;
            }
            batch
        }
    });
    stream_of(&schema, rows)
}

/// Copies a batch that is a small part of the buffers that it keeps alive.
pub(crate) fn unpin(batch: RecordBatch) -> Result<RecordBatch> {
    let pinned = get_record_batch_memory_size(&batch);
    if pinned < PINNED_BYTES || pinned < PINNED_FACTOR * batch_size(&batch) {
        return Ok(batch);
    }
    compact(take_rows(&batch, 0..batch.num_rows())?, 1)
}

/// Copies out the strings of views that keep more than `slack` times their own bytes alive.
pub(crate) fn compact(batch: RecordBatch, slack: usize) -> Result<RecordBatch> {
    let compact = |column: &ArrayRef| -> ArrayRef {
        if let Some(views) = column.as_string_view_opt() {
            let held: usize = views.data_buffers().iter().map(|b| b.len()).sum();
            if held > 0 && held > slack * views.total_buffer_bytes_used() {
                return Arc::new(views.gc());
            }
        }
        Arc::clone(column)
    };
    let columns = batch.columns().iter().map(compact).collect();
    batch_of(batch.schema_ref(), columns, batch.num_rows())
}

/// Some rows of `batch`, in buffers of their own but for the bytes of strings.
pub(crate) fn take_rows(batch: &RecordBatch, rows: Range<usize>) -> Result<RecordBatch> {
    let places = UInt32Array::from_iter_values(rows.map(|row| row as u32));
    batch_of(
        batch.schema_ref(),
        take_arrays(batch.columns(), &places, None)?,
        places.len(),
    )
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;
    use arrow::datatypes::Schema;
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_reader_that_has_had_its_turn_yields_once() {
        let batch = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let mut rows = yielding(stream_of(&batch.schema(), stream::repeat(batch).map(Ok)));
        std::thread::sleep(TURN);
        assert!(rows.next().now_or_never().is_none());
        assert!(rows.next().now_or_never().is_some());
    }

    #[test]
    fn a_slice_lets_go_of_the_rest_of_its_batch() {
        let texts = StringViewArray::from_iter_values((0..100_000).map(|n| format!("{n:040}")));
        let whole = RecordBatch::try_from_iter([("text", Arc::new(texts) as ArrayRef)]).unwrap();
        let copy = unpin(whole.slice(500, 100)).unwrap();
        assert_eq!(copy, whole.slice(500, 100));
        assert!(get_record_batch_memory_size(&copy) < 10_000);
    }
}
