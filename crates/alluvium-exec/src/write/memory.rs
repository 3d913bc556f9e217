//! How much memory one part of a write may hold.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Working memory that is kept even when the pool refuses it. It does not grow with the data, and
/// with less a writer would only produce slivers.
const FLOOR: usize = 8 << 20;
/// What all buffers of a write may hold together, and what each may hold at least, however large
/// the pool is.
const TOTAL_BUFFER_BYTES: usize = 512 << 20;
const MIN_BUFFER_BYTES: usize = 64 << 20;
/// Under a limit, buffers take this fraction and leave the rest to the joins and sorts below.
const POOL_FRACTION: usize = 4;

/// A reservation whose holder can shrink, by spilling or flushing, when it is refused.
pub(crate) struct Allowance {
    pool: Arc<dyn MemoryPool>,
    name: &'static str,
    /// Registered on first use, as each consumer lowers the others' share of a fair pool.
    reservation: Option<MemoryReservation>,
    buffer_limit: usize,
}

impl Allowance {
    /// The allowance of one of `buffers` that fill at the same time.
    pub fn new(context: &TaskContext, name: &'static str, buffers: usize) -> Self {
        let pool = Arc::clone(context.memory_pool());
        let buffers = buffers.max(1);
        let mut buffer_limit = (TOTAL_BUFFER_BYTES / buffers).max(MIN_BUFFER_BYTES);
        if let MemoryLimit::Finite(limit) = pool.memory_limit() {
            buffer_limit = buffer_limit.min(limit / POOL_FRACTION / buffers);
        }
        Self {
            pool,
            name,
            reservation: None,
            buffer_limit: buffer_limit.max(FLOOR),
        }
    }

    /// The size at which a buffer spills although the pool has room.
    pub fn buffer_limit(&self) -> usize {
        self.buffer_limit
    }

    /// Sets the reservation to `bytes`, and tells whether that much may be held.
    pub fn allows(&mut self, bytes: usize) -> bool {
        let reservation = self.reservation.get_or_insert_with(|| {
            let consumer = MemoryConsumer::new(self.name).with_can_spill(true);
            consumer.register(&self.pool)
        });
        reservation.try_resize(bytes).is_ok() || bytes <= FLOOR
    }

    /// Gives back everything, and the share of a fair pool too.
    pub fn release(&mut self) {
        self.reservation = None;
    }
}
