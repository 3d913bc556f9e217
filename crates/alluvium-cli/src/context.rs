//! DataFusion's session, as the options describe it.

use std::path::Path;
use std::sync::Arc;

use alluvium::Options;
use datafusion::error::Result;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::args::{Action, Args};

pub fn new_context(args: &Args, warehouse: &Path) -> Result<SessionContext> {
    let mut config = SessionConfig::new().with_target_partitions(args.threads());
    let mut environment = RuntimeEnvBuilder::new();
    if let Some(limit) = args.memory_limit {
        environment = environment.with_memory_pool(Arc::new(FairSpillPool::new(limit)));
        // Each sort sets this aside for merging, which must not use up a small pool.
        let reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *reserve = (*reserve).min(limit / args.threads() / 4);
    }
    let context = SessionContext::new_with_config_rt(config, environment.build_arc()?);
    let options = args
        .cluster
        .apply(Options::new().with_warehouse(warehouse))?;
    let options = match &args.action {
        Some(Action::Serve(serve)) => serve.confine(options),
        Some(Action::Worker(worker)) => worker.options(),
        _ => options,
    };
    alluvium::install(&context, options)?;
    Ok(context)
}

pub fn with_settings(options: Options, settings: &[(String, String)]) -> Options {
    (settings.iter()).fold(options, |options, (key, value)| {
        options.with_setting(key, value)
    })
}

/// Removes the spill folders, which their owner does only if every task has let go of it.
pub struct SpillFolders(pub Arc<RuntimeEnv>);

impl SpillFolders {
    pub fn remove(&self) {
        for folder in self.0.disk_manager.temp_dir_paths() {
            // Nothing more can be done about a failure this late.
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

impl Drop for SpillFolders {
    fn drop(&mut self) {
        self.remove();
    }
}
