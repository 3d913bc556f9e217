//! Rows held back by key, in memory and then on disk.
//!
//! Batches are kept whole, and each key lists its rows in them. Splitting a batch among thousands
//! of keys would cost more in array headers than the rows themselves take.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use alluvium_parquet::batch_size;
use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{interleave_record_batch, take_record_batch};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::DiskManager;
use datafusion::physical_plan::metrics::SpillMetrics;

use super::memory::Allowance;
use super::spill::{Segment, Spill};
use crate::streams::{batch_of, compact};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
/// What an array costs beyond its values.
const ARRAY_OVERHEAD: usize = 256;

/// The rows of one batch that share a key, in ascending order.
pub(crate) struct Group {
    pub key: u64,
    pub rows: Vec<u32>,
}

/// Groups the rows of a batch by their keys, in order of first appearance.
pub(crate) fn group_rows(keys: impl Iterator<Item = u64>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut places = HashMap::<u64, usize, ahash::RandomState>::default();
    let mut place = 0;
    for (row, key) in (0..).zip(keys) {
        if groups.get(place).is_none_or(|group| group.key != key) {
            place = *places.entry(key).or_insert(groups.len());
            if place == groups.len() {
                groups.push(Group {
                    key,
                    rows: Vec::new(),
                });
            }
        }
        groups[place].rows.push(row);
    }
    groups
}

/// Moves each group's rows together while the batch is in the cache. Fetching a group later
/// would otherwise load the whole batch from memory again.
pub(crate) fn arrange(batch: RecordBatch, groups: &mut [Group]) -> Result<RecordBatch> {
    if groups.len() < 2 {
        return Ok(batch);
    }
    let mut order = Vec::with_capacity(batch.num_rows());
    for group in groups {
        let start = order.len() as u32;
        order.extend_from_slice(&group.rows);
        (group.rows.iter_mut().zip(start..)).for_each(|(row, place)| *row = place);
    }
    Ok(take_record_batch(&batch, &UInt32Array::from(order))?)
}

/// The given rows of `batch`. As many as it has are taken to be all of them, in order.
pub(crate) fn select(batch: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    Ok(take_record_batch(batch, &UInt32Array::from(rows.to_vec()))?)
}

pub(crate) struct KeyedBuffer {
    backlogs: BTreeMap<u64, Backlog>,
    memory: Arc<AtomicUsize>,
    disk: Arc<DiskManager>,
    spill: Option<Spill>,
    metrics: SpillMetrics,
}

impl KeyedBuffer {
    pub fn new(context: &TaskContext, metrics: SpillMetrics) -> Self {
        Self {
            backlogs: BTreeMap::new(),
            memory: Arc::default(),
            disk: Arc::clone(&context.runtime_env().disk_manager),
            spill: None,
            metrics,
        }
    }

    /// Holds the rows of `batch`, each of which is in one of the `groups`.
    pub fn push(&mut self, batch: RecordBatch, groups: Vec<Group>) -> Result<()> {
        let batch = compact(batch, 2)?;
        let bytes = batch_size(&batch);
        let lists = groups
            .iter()
            .map(|g| 4 * g.rows.capacity() + 2 * size_of::<Piece>());
        let size = bytes + ARRAY_OVERHEAD * batch.num_columns() + lists.sum::<usize>();
        self.memory.fetch_add(size, Relaxed);
        let held = Arc::new(Held {
            row_bytes: bytes.div_ceil(batch.num_rows().max(1)),
            batch,
            size,
            memory: Arc::clone(&self.memory),
        });
        for Group { key, rows } in groups {
            let backlog = self.backlogs.entry(key).or_default();
            backlog.bytes += rows.len() * held.row_bytes;
            backlog.in_memory.push_back(Piece {
                held: Arc::clone(&held),
                rows,
            });
        }
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        self.memory.load(Relaxed)
    }

    /// The size of a key's rows, spilled ones included.
    pub fn bytes_of(&self, key: u64) -> usize {
        self.backlogs.get(&key).map_or(0, Backlog::bytes)
    }

    pub fn take(&mut self, key: u64) -> Backlog {
        self.backlogs.remove(&key).unwrap_or_default()
    }

    pub fn into_backlogs(self) -> BTreeMap<u64, Backlog> {
        self.backlogs
    }

    /// Reserves what is held, or spills it if that is more than `allowance` gives.
    pub fn spill_beyond(&mut self, allowance: &mut Allowance) -> Result<()> {
        let size = self.memory_size();
        if size > allowance.buffer_limit() || !allowance.allows(size) {
            self.spill()?;
            allowance.allows(0);
        }
        Ok(())
    }

    /// Moves every row that is in memory to disk.
    pub fn spill(&mut self) -> Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            empty => {
                self.metrics.spill_file_count.add(1);
                empty.insert(Spill::new(&self.disk)?)
            }
        };
        for backlog in self.backlogs.values_mut() {
            while let Some(batch) = backlog.gather()? {
                let segment = spill.append(&compact(batch.clone(), 1)?)?;
                self.metrics.spilled_rows.add(batch.num_rows());
                self.metrics.spilled_bytes.add(segment.length);
                backlog.spilled.push_back(segment);
            }
            backlog.in_memory.shrink_to_fit();
        }
        Ok(())
    }
}

/// A batch that counts toward its buffer's memory until no key needs it.
struct Held {
    batch: RecordBatch,
    row_bytes: usize,
    size: usize,
    memory: Arc<AtomicUsize>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.fetch_sub(self.size, Relaxed);
    }
}

#[derive(Clone)]
struct Piece {
    held: Arc<Held>,
    rows: Vec<u32>,
}

/// The rows of one key. It yields them as batches, in the order of their arrival.
#[derive(Clone, Default)]
pub(crate) struct Backlog {
    spilled: VecDeque<Segment>,
    in_memory: VecDeque<Piece>,
    bytes: usize,
}

impl Backlog {
    /// The size of all the rows that were added.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The same rows, in parts of one batch that can be read in any order.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        let on_disk = self.spilled.iter().map(|segment| Self {
            spilled: [segment.clone()].into(),
            ..Self::default()
        });
        on_disk.chain(self.in_memory.iter().map(|piece| Self {
            in_memory: [piece.clone()].into(),
            ..Self::default()
        }))
    }

    /// The next batch of the rows that are in memory.
    fn gather(&mut self) -> Result<Option<RecordBatch>> {
        let (mut pieces, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < BATCH_ROWS / 2
            && bytes < BATCH_BYTES
            && let Some(piece) = self.in_memory.pop_front()
        {
            rows += piece.rows.len();
            bytes += piece.rows.len() * piece.held.row_bytes;
            pieces.push(piece);
        }
        Ok(match pieces.as_slice() {
            [] => None,
            [piece] => Some(select(&piece.held.batch, &piece.rows)?),
            [piece, ..] if piece.held.batch.num_columns() == 0 => {
                Some(batch_of(piece.held.batch.schema_ref(), Vec::new(), rows)?)
            }
            _ => {
                let batches: Vec<_> = pieces.iter().map(|piece| &piece.held.batch).collect();
                let mut places = Vec::with_capacity(rows);
                for (batch, piece) in pieces.iter().enumerate() {
                    places.extend(piece.rows.iter().map(|&row| (batch, row as usize)));
                }
                Some(interleave_record_batch(&batches, &places)?)
            }
        })
    }
}

impl Iterator for Backlog {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.spilled.pop_front() {
            Some(segment) => Some(segment.read()),
            None => self.gather().transpose(),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, StringViewArray};
    use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_key_gets_its_rows_back_in_order() {
        let context = TaskContext::default();
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let mut buffer = KeyedBuffer::new(&context, metrics);
        let mut expected = BTreeMap::<u64, Vec<String>>::new();
        let mut random = StdRng::seed_from_u64(7);
        for round in 0..40 {
            let (rows, spread) = (random.random_range(1..600), random.random_range(1..30));
            let keys: Vec<u64> = (0..rows).map(|_| random.random_range(0..spread)).collect();
            let texts: Vec<_> = (0..rows)
                .map(|row| format!("row {row} of round {round}"))
                .collect();
            for (key, text) in keys.iter().zip(&texts) {
                expected.entry(*key).or_default().push(text.clone());
            }
            let column: ArrayRef = Arc::new(StringViewArray::from(texts));
            let batch = RecordBatch::try_from_iter([("text", column)]).unwrap();
            buffer.push(batch, group_rows(keys.into_iter())).unwrap();
            assert!(buffer.memory_size() > 0);
            if round % 7 == 3 {
                buffer.spill().unwrap();
                assert_eq!(buffer.memory_size(), 0);
            }
        }
        let texts = |batch: Result<RecordBatch>| -> Vec<String> {
            let column = batch.unwrap().column(0).as_string_view().clone();
            column.iter().flatten().map(str::to_owned).collect()
        };
        let backlogs = buffer.into_backlogs().into_iter();
        let read = backlogs.map(|(key, backlog)| (key, backlog.flat_map(texts).collect()));
        assert_eq!(read.collect::<BTreeMap<_, Vec<_>>>(), expected);
        assert_eq!(context.runtime_env().disk_manager.used_disk_space(), 0);
    }
}
