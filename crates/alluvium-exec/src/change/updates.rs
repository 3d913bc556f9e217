//! The new values of updated rows: buffered in any order, read back in file order.
//!
//! They are keyed by file and by a short range of positions, so putting them in order takes only
//! a sort of one such bucket at a time, in memory.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch, interleave_record_batch};
use arrow::datatypes::Int64Type;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use itertools::Itertools;

use crate::streams::compact;
use crate::write::buffer::{Backlog, KeyedBuffer, group_rows};
use crate::write::destination::Destination;
use crate::write::memory::Allowance;

const BUCKET_BITS: u32 = 15;
/// The ranges that updates are read by start and end at multiples of this.
pub(super) const BUCKET_ROWS: u64 = 1 << BUCKET_BITS;
/// The most of a bucket that is in memory at once.
const SORTED_BYTES: usize = 32 << 20;

fn key(file: u32, position: u64) -> u64 {
    u64::from(file) << 32 | (position >> BUCKET_BITS).min(u32::MAX.into())
}

/// Collects the updates that one task meets.
pub(super) struct UpdateBuffer {
    buffer: KeyedBuffer,
    allowance: Allowance,
}

impl UpdateBuffer {
    /// One of `buffers` that fill at the same time.
    pub fn new(destination: &Destination, buffers: usize) -> Self {
        Self {
            buffer: KeyedBuffer::new(&destination.context, destination.spill_metrics.clone()),
            allowance: Allowance::new(&destination.context, "DeltaUpdates", buffers),
        }
    }

    /// `rows` holds each row's position, and then its assigned columns.
    pub fn push(&mut self, file_ids: &UInt32Array, rows: RecordBatch) -> Result<()> {
        let addresses = file_ids.values().iter().zip(positions(&rows));
        let groups = group_rows(addresses.map(|(file, position)| key(*file, *position as u64)));
        self.buffer.push(rows, groups)?;
        self.buffer.spill_beyond(&mut self.allowance)
    }
}

/// All updates of a statement.
#[derive(Default)]
pub(super) struct Updates {
    buckets: BTreeMap<u64, Vec<Backlog>>,
    _allowances: Vec<Allowance>,
}

impl FromIterator<UpdateBuffer> for Updates {
    fn from_iter<I: IntoIterator<Item = UpdateBuffer>>(buffers: I) -> Self {
        let mut updates = Self::default();
        for UpdateBuffer { buffer, allowance } in buffers {
            for (key, backlog) in buffer.into_backlogs() {
                updates.buckets.entry(key).or_default().push(backlog);
            }
            updates._allowances.push(allowance);
        }
        updates
    }
}

impl Updates {
    /// Reads the updates at these positions of a file.
    pub fn read(&self, file: u32, positions: Range<u64>) -> UpdateCursor<'_> {
        let keys = key(file, positions.start)..key(file, positions.end);
        UpdateCursor {
            buckets: self
                .buckets
                .range(keys)
                .map(|(_, bucket)| bucket.as_slice())
                .collect(),
            bucket: Box::new(std::iter::empty()),
            ready: None,
        }
    }
}

pub(super) struct UpdateCursor<'a> {
    buckets: VecDeque<&'a [Backlog]>,
    bucket: Batches,
    /// The rest of the last batch.
    ready: Option<RecordBatch>,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

impl UpdateCursor<'_> {
    /// The assigned columns of the next `count` updated rows, of which there is at least one.
    pub fn next(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let (mut parts, mut missing) = (Vec::new(), count);
        while missing > 0 {
            let Some(batch) = self
                .ready
                .take()
                .map(Ok)
                .or_else(|| self.bucket.next())
                .transpose()?
            else {
                let bucket = self.buckets.pop_front();
                let bucket =
                    bucket.ok_or_else(|| internal_datafusion_err!("an update was lost"))?;
                self.bucket = match bucket.iter().map(Backlog::bytes).sum() {
                    bytes @ SORTED_BYTES.. => in_order_by_parts(bucket, bytes)?,
                    _ => Box::new(
                        in_order(bucket.iter().cloned().flatten().try_collect()?)?
                            .into_iter()
                            .map(Ok),
                    ),
                };
                continue;
            };
            let taken = missing.min(batch.num_rows());
            if taken < batch.num_rows() {
                self.ready = Some(batch.slice(taken, batch.num_rows() - taken));
            }
            parts.push(batch.slice(0, taken));
            missing -= taken;
        }
        let rows = concat_batches(&parts[0].schema(), &parts)?;
        Ok(rows.columns()[1..].iter().map(Arc::clone).collect())
    }
}

fn positions(rows: &RecordBatch) -> &[i64] {
    rows.column(0).as_primitive::<Int64Type>().values()
}

/// Like [`in_order`], for a bucket of wide rows. It is sorted one range of positions at a time, and
/// each range reads only the batches that have rows in it.
fn in_order_by_parts(bucket: &[Backlog], bytes: usize) -> Result<Batches> {
    let parts: Vec<_> = bucket.iter().flat_map(Backlog::parts).collect();
    let mut places = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        for batch in part.clone() {
            places.extend(positions(&batch?).iter().map(|position| (*position, index)));
        }
    }
    places.sort_unstable();
    let rows = places.len().div_ceil(bytes.div_ceil(SORTED_BYTES));
    let ranges = places.chunks(rows).map(|range| {
        let touched = range
            .iter()
            .map(|(_, part)| *part)
            .sorted()
            .dedup()
            .collect_vec();
        (range[0].0..=range[range.len() - 1].0, touched)
    });
    let read = move |(range, touched): (RangeInclusive<i64>, Vec<usize>)| {
        let batches = touched
            .into_iter()
            .flat_map(|part| parts[part].clone())
            .map(|batch| {
                let batch = batch?;
                let is_wanted = positions(&batch)
                    .iter()
                    .map(|position| range.contains(position));
                compact(
                    filter_record_batch(&batch, &BooleanArray::new(is_wanted.collect(), None))?,
                    1,
                )
            });
        in_order(batches.try_collect()?)
    };
    Ok(Box::new(
        ranges.collect_vec().into_iter().map(read).flatten_ok(),
    ))
}

/// The rows sorted by position.
fn in_order(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    if batches.iter().flat_map(positions).is_sorted() {
        return Ok(batches);
    }
    let mut places = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        places.extend(
            (0..)
                .zip(positions(batch))
                .map(|(row, position)| (*position, (index, row))),
        );
    }
    places.sort();
    let places: Vec<_> = places.into_iter().map(|(_, place)| place).collect();
    let batches: Vec<_> = batches.iter().collect();
    Ok(vec![interleave_record_batch(&batches, &places)?])
}
