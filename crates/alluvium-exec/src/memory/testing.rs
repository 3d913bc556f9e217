//! A pool that makes one kind of operator spill, and leaves the others alone.

use std::fmt;
use std::sync::Arc;

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

/// A context in which each reservation of this `name` gets at most `bytes`.
pub(crate) fn limiting(name: &'static str, bytes: usize) -> Arc<TaskContext> {
    let all = UnboundedMemoryPool::default();
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(Limiting { name, bytes, all }));
    Arc::new(TaskContext::default().with_runtime(runtime.build_arc().unwrap()))
}

#[derive(Debug)]
struct Limiting {
    name: &'static str,
    bytes: usize,
    all: UnboundedMemoryPool,
}

impl fmt::Display for Limiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl MemoryPool for Limiting {
    fn name(&self) -> &str {
        self.name
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.all.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.all.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        match reservation.consumer().name() == self.name {
            true if reservation.size() + additional > self.bytes => resources_err!("refused"),
            _ => self.all.try_grow(reservation, additional),
        }
    }

    fn reserved(&self) -> usize {
        self.all.reserved()
    }
}
