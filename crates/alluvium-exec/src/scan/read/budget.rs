//! The memory that a scan may fill with bytes that it fetches before it needs them.

use std::sync::Arc;

use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

const MOST_BYTES: usize = 128 << 20;
/// Under a limit, one scan takes at most this fraction.
const POOL_FRACTION: usize = 16;

pub(super) struct Budget {
    pool: Arc<dyn MemoryPool>,
    limit: usize,
    /// Empty. The others are split from it.
    template: Room,
}

/// Bytes that count against both the scan's budget and the session's pool, until it is dropped.
pub(super) struct Room([MemoryReservation; 2]);

impl Budget {
    pub fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        let limit = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        let own: Arc<dyn MemoryPool> =
            Arc::new(GreedyMemoryPool::new(MOST_BYTES.min(limit / POOL_FRACTION)));
        let register = |pool| MemoryConsumer::new("DeltaReadAhead").register(pool);
        Self {
            template: Room([&own, pool].map(register)),
            pool: Arc::clone(pool),
            limit,
        }
    }

    /// A scan can do without, so it leaves the second half of the pool to operators that cannot.
    pub fn reserve(&self, bytes: usize) -> Option<Room> {
        let room = Room(self.template.0.each_ref().map(MemoryReservation::new_empty));
        let fits = self.pool.reserved().saturating_add(bytes) <= self.limit / 2
            && room.0.iter().all(|part| part.try_grow(bytes).is_ok());
        fits.then_some(room)
    }
}

impl Room {
    pub fn shrink_to(&self, bytes: usize) {
        for part in &self.0 {
            part.shrink(part.size().saturating_sub(bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_keeps_to_its_share_and_yields_to_other_work() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1600));
        let budget = Budget::new(&pool);
        let first = budget.reserve(80).unwrap();
        assert!(budget.reserve(30).is_none());
        first.shrink_to(70);
        let second = budget.reserve(30).unwrap();
        assert_eq!(pool.reserved(), 100);
        drop((first, second));
        assert_eq!(pool.reserved(), 0);

        let join = MemoryConsumer::new("join").register(&pool);
        join.grow(800);
        assert!(budget.reserve(1).is_none());
    }
}
