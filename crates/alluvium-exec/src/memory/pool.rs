//! A memory pool in which no operator can starve the others.
//!
//! DataFusion's `FairSpillPool` splits the limit evenly among all operators that could spill, idle
//! ones too, so a plan spills long before memory is short. And once those have filled the pool, an
//! operator that cannot spill fails.
//!
//! Here an operator that can spill holds no more than it leaves free. Alone it gets half of the
//! limit, and two get a third each. The rest is there for the next operator or client, and for the
//! copies that operators make without reserving them.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{human_readable_size, resources_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// An aggregate copies its table to grow it, to emit it and to spill it, and reserves no copy.
const AGGREGATE_COPIES: usize = 4;
/// However full the pool is, an operator gets this much to work in, if the limit is not tiny.
const WORKING_BYTES: usize = 32 << 20;
/// By how much those grants, and operators that cannot spill, may together pass the limit.
const OVERDRAFT_BYTES: usize = 64 << 20;
/// What the process takes besides its pool: code, stacks, and batches on their way.
const UNRESERVED_BYTES: usize = 256 << 20;

#[derive(Debug)]
pub struct SharingPool {
    limit: usize,
    used: AtomicUsize,
}

impl SharingPool {
    pub fn new(limit: usize) -> Self {
        let used = AtomicUsize::new(0);
        Self { limit, used }
    }

    /// Whether one reservation may hold `own` bytes while all hold `total`.
    fn allows(&self, reservation: &MemoryReservation, own: usize, total: usize) -> bool {
        let consumer = reservation.consumer();
        let must_leave_free = match consumer.name() {
            // What holds nothing has nothing to spill.
            _ if reservation.size() == 0 || own <= WORKING_BYTES.min(self.limit / 4) => None,
            name if consumer.can_spill() && name.contains("Aggregate") => {
                Some(own.saturating_mul(AGGREGATE_COPIES))
            }
            _ if consumer.can_spill() => Some(own),
            // It takes as much as it gets, to merge more files at once.
            name if name.starts_with("ExternalSorterMerge") => Some(own / 2),
            _ => None,
        };
        match must_leave_free {
            Some(bytes) => bytes < self.limit.saturating_sub(total),
            None => total.saturating_sub(self.limit) <= OVERDRAFT_BYTES.min(self.limit / 2),
        }
    }
}

impl MemoryPool for SharingPool {
    fn name(&self) -> &str {
        "sharing"
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        self.used.fetch_add(additional, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, shrink: usize) {
        self.used.fetch_sub(shrink, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let own = reservation.size().saturating_add(additional);
        let grow = |used: usize| {
            let total = used.checked_add(additional)?;
            (additional == 0 || self.allows(reservation, own, total)).then_some(total)
        };
        match self.used.fetch_update(Relaxed, Relaxed, grow) {
            Ok(_) => Ok(()),
            Err(used) => Err(resources_datafusion_err!(
                "{} needs {} at once. The memory limit is {}, of which other work holds {}",
                reservation.consumer().name(),
                human_readable_size(own),
                human_readable_size(self.limit),
                human_readable_size(used.saturating_sub(reservation.size()))
            )),
        }
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for SharingPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = human_readable_size(self.limit);
        write!(f, "{}(pool_size: {limit})", self.name())
    }
}

/// A share of the memory that this process may use: the machine's, or its container's. `None` if
/// the system does not tell.
pub fn default_limit() -> Option<usize> {
    static USABLE: LazyLock<Option<usize>> = LazyLock::new(usable_memory);
    USABLE.map(share_of)
}

fn share_of(usable: usize) -> usize {
    let spare = (usable / 4).max(UNRESERVED_BYTES);
    usable.saturating_sub(spare).max(usable / 4)
}

fn usable_memory() -> Option<usize> {
    let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
    let container = system.process(own).and_then(|own| own.cgroup_limits());
    let usable = container.map_or(u64::MAX, |limits| limits.total_memory);
    let usable = usize::try_from(usable.min(system.total_memory()));
    usable.ok().filter(|bytes| *bytes > 0)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::execution::memory_pool::MemoryConsumer;

    use super::*;

    const MIB: usize = 1 << 20;

    /// Reservations that grow in turn, until none is granted more.
    fn greedy(pool: &Arc<dyn MemoryPool>, count: usize, can_spill: bool) -> Vec<MemoryReservation> {
        let consumer = || MemoryConsumer::new("test").with_can_spill(can_spill);
        let all: Vec<_> = (0..count).map(|_| consumer().register(pool)).collect();
        while all.iter().filter(|one| one.try_grow(MIB).is_ok()).count() > 0 {}
        all
    }

    #[test]
    fn operators_that_can_spill_leave_room_for_the_next() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SharingPool::new(900 * MIB));
        let first = greedy(&pool, 2, true);
        assert!(
            first
                .iter()
                .all(|one| one.size().abs_diff(300 * MIB) <= MIB)
        );
        let later = greedy(&pool, 1, true);
        assert!(later[0].size().abs_diff(150 * MIB) <= MIB);
        let unspillable = greedy(&pool, 1, false);
        assert_eq!(pool.reserved(), 900 * MIB + OVERDRAFT_BYTES);
        drop((first, later, unspillable));
        assert_eq!(pool.reserved(), 0);
    }

    #[test]
    fn small_operators_work_in_a_full_pool_but_cannot_add_up() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SharingPool::new(900 * MIB));
        let large = MemoryConsumer::new("large").register(&pool);
        large.grow(900 * MIB);
        assert_eq!(greedy(&pool, 1, true)[0].size(), WORKING_BYTES);
        let _many = greedy(&pool, 100, true);
        assert_eq!(pool.reserved(), 900 * MIB + OVERDRAFT_BYTES);
    }

    #[test]
    fn the_default_leaves_room_for_the_rest_of_the_process() {
        assert_eq!(share_of(16_000 * MIB), 12_000 * MIB);
        assert_eq!(share_of(512 * MIB), 256 * MIB);
        assert_eq!(share_of(256 * MIB), 64 * MIB);
    }
}
