//! A session of Alluvium's own, for a program that has no `SessionContext` to install it on.

use std::num::NonZero;
use std::sync::Arc;

use alluvium_engine::plan::spill_shuffles_by_batch;
use alluvium_exec::memory::{AnonymousFiles, SharingPool, default_limit};
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::install::{Options, install};

/// Each part of a statement needs about this much to work in, so a small limit allows fewer parts.
const BYTES_PER_PARTITION: usize = 64 << 20;

/// Builds a [`SessionContext`] with Alluvium [installed](install), as the command line, the server
/// and the workers do.
///
/// ```
/// use alluvium::{Options, SessionBuilder};
///
/// let ctx = SessionBuilder::new(Options::new().with_warehouse("warehouse"))
///     .with_memory_limit(Some(2 << 30))
///     .build()?;
/// # Ok::<(), alluvium::datafusion::error::DataFusionError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct SessionBuilder {
    options: Options,
    threads: Option<NonZero<usize>>,
    memory_limit: Option<usize>,
}

impl SessionBuilder {
    /// A session that uses every core, and a share of the memory that the process may use.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            threads: None,
            memory_limit: None,
        }
    }

    /// Into how many parts a statement's work is split; 0 for one per core. The threads that run
    /// them are those of the caller's Tokio runtime.
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.threads = NonZero::new(threads);
        self
    }

    /// The bytes that queries and writes may hold together. Past them, work spills to disk. `None`
    /// is three quarters of the memory of the machine or the container.
    pub fn with_memory_limit(mut self, bytes: Option<usize>) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// Touches no file.
    pub fn build(self) -> Result<SessionContext> {
        let disk = DiskManager::builder().with_temp_file_factory(Arc::new(AnonymousFiles));
        let mut environment = RuntimeEnvBuilder::new().with_disk_manager_builder(disk);
        let mut config = SessionConfig::new();
        spill_shuffles_by_batch(config.options_mut());
        if let Some(threads) = self.threads {
            config = config.with_target_partitions(threads.get());
        }
        if let Some(limit) = self.memory_limit.or_else(default_limit) {
            environment = environment.with_memory_pool(Arc::new(SharingPool::new(limit)));
            let partitions = (limit / BYTES_PER_PARTITION)
                .max(2)
                .min(config.target_partitions());
            config = config.with_target_partitions(partitions);
            // Each sort sets this aside for merging, which must not use up a small pool.
            let share = limit / partitions / 8;
            let reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
            *reserve = share.min(*reserve);
        }
        let ctx = SessionContext::new_with_config_rt(config, environment.build_arc()?);
        install(&ctx, self.options)?;
        Ok(ctx)
    }
}
