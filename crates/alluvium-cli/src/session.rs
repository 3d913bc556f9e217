//! One session: runs statements, and reports their results, warnings, errors and times.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvium::{DeltaSessionExt, Options};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use tokio::runtime::{Builder, Runtime};

use crate::STACK_SIZE;
use crate::args::{Args, Format};
use crate::error::{Error, Result, note, report};
use crate::interrupt::Interrupts;
use crate::output::ResultWriter;
use crate::refresh;

pub struct Session {
    context: SessionContext,
    runtime: Runtime,
    /// After `runtime`, so that it is dropped once no task can spill any more.
    _spill_folders: SpillFolders,
    interrupts: Interrupts,
    format: Format,
    timing: bool,
    interactive: bool,
    /// Why no further statement may start.
    stop: Option<Error>,
    all_succeeded: bool,
}

impl Session {
    pub fn start(args: &Args, interactive: bool) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(args.threads())
            .thread_stack_size(STACK_SIZE)
            .enable_all()
            .build()
            .map_err(Error::Start)?;
        let context = new_context(args)?;
        let spill_folders = SpillFolders(context.runtime_env());
        let abandoned = SpillFolders(context.runtime_env());
        let interrupts = Interrupts::watch(interactive, move || {
            abandoned.remove();
            report(&Error::Cancelled);
            std::process::exit(1);
        });
        Ok(Self {
            context,
            runtime,
            _spill_folders: spill_folders,
            interrupts: interrupts.map_err(Error::Start)?,
            format: args.format,
            timing: args.timing,
            interactive,
            stop: None,
            all_succeeded: true,
        })
    }

    pub fn all_succeeded(&self) -> bool {
        self.all_succeeded
    }

    /// An error that this returns has been reported, with the statement's `place` in its script.
    pub fn run(&mut self, sql: &str, place: Option<&str>) -> Result<()> {
        let started = Instant::now();
        let outcome = match self.stop.take() {
            Some(reason) => Err(reason),
            None => self.run_cancellably(sql),
        };
        let elapsed = started.elapsed();
        for warning in self.context.take_delta_warnings() {
            note(format_args!("Warning: {warning}"));
        }
        if let Err(error) = &outcome {
            self.all_succeeded = false;
            report(error);
            if let Some(place) = place {
                note(format_args!("The statement starts on {place}."));
            }
        }
        if self.timing {
            note(format_args!("Elapsed {:.6} s", elapsed.as_secs_f64()));
        }
        outcome
    }

    /// Refreshes once, or with `watch` until Ctrl-C, which is then no failure.
    pub fn refresh(&mut self, names: &[String], watch: Option<Duration>) -> Result<()> {
        let work = refresh::run(
            &self.context,
            names,
            watch,
            self.format,
            &mut self.all_succeeded,
        );
        match self.runtime.block_on(self.interrupts.cancellable(work)) {
            (Err(Error::Cancelled), _) if watch.is_some() => Ok(()),
            (outcome, _) => outcome,
        }
    }

    fn run_cancellably(&mut self, sql: &str) -> Result<()> {
        let work = self.interrupts.cancellable(self.execute(sql));
        let (outcome, interrupted) = self.runtime.block_on(work);
        if interrupted && !self.interactive {
            self.stop = Some(Error::Cancelled);
        }
        match outcome {
            // The reader has all it wants, as with `| head`.
            Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => {
                self.stop = Some(Error::OutputClosed);
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        let frame = self.context.delta_sql(sql).await?;
        let mut batches = frame.execute_stream().await?;
        let zone = alluvium_spark::parse_time_zone(&self.context.delta_time_zone())?;
        let mut writer = ResultWriter::new(self.format, &batches.schema(), zone)?;
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch)?;
            // A stream that is always ready would never let a cancellation through.
            tokio::task::yield_now().await;
        }
        writer.finish()
    }
}

fn new_context(args: &Args) -> Result<SessionContext> {
    let mut config = SessionConfig::new().with_target_partitions(args.threads());
    let mut environment = RuntimeEnvBuilder::new();
    if let Some(limit) = args.memory_limit {
        environment = environment.with_memory_pool(Arc::new(FairSpillPool::new(limit)));
        // Each sort sets this aside for merging, which must not use up a small pool.
        let reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *reserve = (*reserve).min(limit / args.threads() / 4);
    }
    let context = SessionContext::new_with_config_rt(config, environment.build_arc()?);
    alluvium::install(&context, Options::new().with_warehouse(&args.warehouse))?;
    Ok(context)
}

/// Removes the spill folders, which their owner does only if every task has let go of it.
struct SpillFolders(Arc<RuntimeEnv>);

impl SpillFolders {
    fn remove(&self) {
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
