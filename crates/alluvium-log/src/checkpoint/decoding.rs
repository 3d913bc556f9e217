//! Decodes a checkpoint's row groups in background tasks, with bounded read-ahead.
//!
//! Because decoding runs in separate tasks, a decoder that panics on a damaged file produces an
//! error instead of taking down the caller.

use alluvium_error::Result;
use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tokio::task::{JoinHandle, spawn_blocking};

use super::parquet_file::RowGroup;
use crate::errors::Cause;

/// Batches that one task decodes while the previous ones are consumed.
const BATCHES_PER_TASK: usize = 2;
/// The budget, in compressed bytes, for row groups fetched ahead of the consumer.
const READ_AHEAD_BYTES: u64 = 64 << 20;
const MOST_ROW_GROUPS: u64 = 8;

type Decode<T> = fn(RecordBatch) -> Result<T, Cause>;
/// A running decode task. It returns its batches, and the reader if more may follow.
type Step<T> = JoinHandle<Result<(Vec<T>, Option<ParquetRecordBatchReader>), Cause>>;

pub(super) fn decode<T: Send + 'static>(
    groups: Vec<RowGroup>,
    decode: Decode<T>,
) -> BoxStream<'static, Result<T>> {
    let largest = groups
        .iter()
        .map(|group| group.bytes().0)
        .max()
        .unwrap_or(0);
    let at_once = (READ_AHEAD_BYTES / largest.max(1)).clamp(1, MOST_ROW_GROUPS);
    stream::iter(groups)
        .map(move |group| start(group, decode))
        .buffered(at_once as usize)
        .try_flatten()
        .boxed()
}

async fn start<T: Send + 'static>(
    group: RowGroup,
    decode: Decode<T>,
) -> Result<BoxStream<'static, Result<T>>> {
    let fetched = group.clone();
    let first = tokio::spawn(async move {
        fetched
            .fetch()
            .await
            .map(|reader| reader.map(|reader| step(reader, decode)))
    });
    let first = first
        .await
        .map_err(|error| group.damaged(error))?
        .map_err(|error| group.damaged(error))?;
    let steps = stream::try_unfold(first, move |running: Option<Step<T>>| async move {
        let Some(running) = running else {
            return Ok::<_, Cause>(None);
        };
        let (batches, reader) = running.await??;
        Ok(Some((
            stream::iter(batches).map(Ok),
            reader.map(|reader| step(reader, decode)),
        )))
    });
    Ok(steps
        .map_err(move |cause| group.damaged(cause))
        .try_flatten()
        .boxed())
}

fn step<T: Send + 'static>(mut reader: ParquetRecordBatchReader, decode: Decode<T>) -> Step<T> {
    spawn_blocking(move || {
        let batches = reader
            .by_ref()
            .take(BATCHES_PER_TASK)
            .map(|batch| decode(batch?));
        let batches = batches.collect::<Result<Vec<T>, Cause>>()?;
        let has_more = batches.len() == BATCHES_PER_TASK;
        Ok((batches, has_more.then_some(reader)))
    })
}
