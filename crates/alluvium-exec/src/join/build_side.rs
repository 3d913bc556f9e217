//! The rows that a join holds in memory, and their reservation.

use alluvium_parquet::batch_size;
use arrow::array::RecordBatch;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::Stream;

use crate::streams::{releasing, unpin};
use crate::write::stored::Stored;

/// The most that DataFusion's hash table takes for a row.
const TABLE_BYTES_PER_ROW: usize = 40;

pub(super) struct BuildSide {
    batches: Vec<RecordBatch>,
    buffers: RecordBatchMemoryCounter,
    reservation: MemoryReservation,
}

impl BuildSide {
    pub fn new(context: &TaskContext) -> Self {
        Self {
            batches: Vec::new(),
            buffers: RecordBatchMemoryCounter::new(),
            reservation: new_reservation(context),
        }
    }

    /// Holds `batch` in any case, and returns it if the pool has room for it.
    pub fn admit(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        let batch = unpin(batch)?;
        let bytes =
            self.buffers.count_batch(&batch) + joined_size(batch_size(&batch), batch.num_rows());
        self.batches.push(batch.clone());
        Ok(self.reservation.try_grow(bytes).is_ok().then_some(batch))
    }

    pub fn into_parts(self) -> (Vec<RecordBatch>, MemoryReservation) {
        (self.batches, self.reservation)
    }

    /// The rows, which give their memory back as they are read.
    pub fn drain(self) -> impl Stream<Item = Result<RecordBatch>> + Send {
        releasing(self.batches, self.reservation)
    }
}

/// The memory for a join that builds on `rows`, if the pool has it.
pub(super) fn reserve(rows: &Stored, context: &TaskContext) -> Option<MemoryReservation> {
    let reservation = new_reservation(context);
    // The pool would take a first request for the least that the join can work in.
    reservation.grow(1);
    reservation.try_grow(size_in_join(rows)).ok()?;
    Some(reservation)
}

pub(super) fn size_in_join(rows: &Stored) -> usize {
    rows.bytes() + joined_size(rows.bytes(), rows.rows())
}

/// What a join adds to the batches that it is given: one copy of them, and its table.
fn joined_size(bytes: usize, rows: usize) -> usize {
    bytes + rows * TABLE_BYTES_PER_ROW
}

fn new_reservation(context: &TaskContext) -> MemoryReservation {
    let can_spill = context.runtime_env().disk_manager.tmp_files_enabled();
    let consumer = MemoryConsumer::new("JoinBuildSide").with_can_spill(can_spill);
    consumer.register(context.memory_pool())
}
