//! Which rows of which files a statement has matched, deleted and updated.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use alluvium_error::bail;
use arrow::array::{Array, Int64Array, UInt32Array};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::RowChange;
use crate::errors;
use crate::write::RowCounts;

/// The bitmaps are measured after this many rows, as measuring visits them all.
const ROWS_PER_MEASURE: usize = 1 << 20;
/// No file has this many rows, and the keys of buffered updates rely on it.
const POSITION_LIMIT: u64 = 1 << 40;

/// The physical positions that a statement has met in one file. No position is in two sets.
#[derive(Debug, Default)]
pub(super) struct FileMarks {
    kept: RoaringTreemap,
    pub deleted: RoaringTreemap,
    pub updated: RoaringTreemap,
}

impl FileMarks {
    pub fn changed_rows(&self) -> u64 {
        self.deleted.len() + self.updated.len()
    }

    /// Marks a position, unless it has been marked before.
    fn mark(&mut self, position: u64, change: RowChange) -> bool {
        let Self {
            kept,
            deleted,
            updated,
        } = self;
        let (set, others) = match change {
            RowChange::Keep => (kept, [deleted, updated]),
            update if update.is_update() => (updated, [kept, deleted]),
            _ => (deleted, [kept, updated]),
        };
        !others.iter().any(|other| other.contains(position)) && set.insert(position)
    }

    fn memory_size(&self) -> usize {
        let sets = [&self.kept, &self.deleted, &self.updated];
        sets.iter().map(|set| set.serialized_size()).sum()
    }
}

/// Shared by the tasks that drain the input, as any of them may meet any row.
pub(super) struct Marks {
    files: Vec<Mutex<FileMarks>>,
    allow_repeated_deletes: bool,
    unmeasured_rows: AtomicUsize,
    reservation: Mutex<MemoryReservation>,
}

impl Marks {
    pub fn new(files: usize, allow_repeated_deletes: bool, context: &TaskContext) -> Self {
        let reservation = MemoryConsumer::new("DeltaChangedRows").register(context.memory_pool());
        Self {
            files: std::iter::repeat_with(Mutex::default).take(files).collect(),
            allow_repeated_deletes,
            unmeasured_rows: AtomicUsize::new(0),
            reservation: Mutex::new(reservation),
        }
    }

    /// Marks and counts the changes of one batch.
    pub fn record(
        &self,
        file_ids: &UInt32Array,
        positions: &Int64Array,
        changes: &[RowChange],
        counts: &mut RowCounts,
    ) -> Result<()> {
        let mut locked = None;
        for (row, &change) in changes.iter().enumerate() {
            if change != RowChange::Insert {
                let (id, position) = (file_ids.value(row), positions.value(row) as u64);
                if file_ids.is_null(row) || positions.is_null(row) || position >= POSITION_LIMIT {
                    return Err(errors::invalid_change().into());
                }
                // Only one file is locked at a time, so tasks cannot wait on each other in a ring.
                locked.take_if(|(locked_id, _)| *locked_id != id);
                let file = self
                    .files
                    .get(id as usize)
                    .ok_or_else(errors::invalid_change)?;
                let (_, marks) = locked.get_or_insert_with(|| (id, file.lock()));
                if !marks.mark(position, change) {
                    if self.allow_repeated_deletes && change == RowChange::Delete {
                        continue;
                    }
                    bail!(
                        DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE,
                        "MERGE matched a row of the target with more than one row of the source, \
                         so its result would be ambiguous. Remove duplicate keys from the source, \
                         or make the ON condition stricter."
                    );
                }
            }
            count(change, counts);
        }
        drop(locked);
        self.reserve(changes.len())
    }

    /// Takes the marks of the files that change, each with its id.
    pub fn take_changed(&self) -> impl Iterator<Item = (u32, FileMarks)> {
        let files = self
            .files
            .iter()
            .map(|file| std::mem::take(&mut *file.lock()));
        (0..)
            .zip(files)
            .filter(|(_, marks)| marks.changed_rows() > 0)
    }

    fn reserve(&self, rows: usize) -> Result<()> {
        if self.unmeasured_rows.fetch_add(rows, Relaxed) + rows < ROWS_PER_MEASURE {
            return Ok(());
        }
        self.unmeasured_rows.store(0, Relaxed);
        let size = self
            .files
            .iter()
            .map(|file| file.lock().memory_size())
            .sum();
        self.reservation.lock().try_resize(size)
    }
}

fn count(change: RowChange, counts: &mut RowCounts) {
    match change {
        RowChange::Keep => {}
        RowChange::Delete => counts.deleted += 1,
        RowChange::Update => counts.updated += 1,
        RowChange::Insert => counts.inserted += 1,
        RowChange::DeleteNotMatchedBySource => counts.deleted_not_matched_by_source += 1,
        RowChange::UpdateNotMatchedBySource => counts.updated_not_matched_by_source += 1,
    }
}
