//! The threads that run statements, and the waiting for them.
//!
//! A caller never runs a future itself: its stack may be small, and it must be free for Ctrl-C.

use std::panic::AssertUnwindSafe;
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use alluvium::front_end::share_read;
use alluvium_cli::STACK_SIZE;
use alluvium_error::{bail, err};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::errors::raised;

const SIGNAL_PERIOD: Duration = Duration::from_millis(50);
/// A statement stops between batches, and one batch can be long.
const PATIENCE: Duration = Duration::from_millis(500);
const PROGRESS_DELAY: Duration = Duration::from_secs(2);

/// The runtime of this process. A forked child has none of its parent's threads, so it starts its own.
pub fn handle(_holds_off_forks: Python) -> PyResult<Handle> {
    static RUNTIME: Mutex<Option<Owned<Runtime>>> = Mutex::new(None);
    let mut runtime = RUNTIME.lock();
    if let Some(Ok(own)) = runtime.as_ref().map(Owned::get) {
        return Ok(own.handle().clone());
    }
    let new = Builder::new_multi_thread()
        .thread_name("alluvium")
        .thread_stack_size(STACK_SIZE)
        .enable_all()
        .build();
    let new = new.map_err(|cause| raised(err!(START_FAILED, "Cannot start a thread: {cause}")))?;
    let handle = new.handle().clone();
    *runtime = Some(Owned::new(new));
    Ok(handle)
}

/// A value that only the process that made it can use. In a forked child its locks may be held for
/// good, and dropping it would delete the parent's temporary files.
pub struct Owned<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self {
            process: process::id(),
            value: Some(value),
        }
    }

    pub fn get(&self) -> Result<&T> {
        match &self.value {
            Some(value) if self.process == process::id() => Ok(value),
            _ => bail!(
                ALLUVIUM_FORKED,
                "a connection and its results cannot be used after a fork; connect again in this process"
            ),
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

/// Tells the progress of some work, and lets another thread stop it.
#[derive(Clone, Default)]
pub struct Watch {
    plan: Arc<Mutex<Option<Weak<dyn ExecutionPlan>>>>,
    interrupts: Arc<AtomicU64>,
}

impl Watch {
    /// For other work, which the same interrupts stop.
    pub fn another(&self) -> Self {
        Self {
            plan: Arc::default(),
            interrupts: Arc::clone(&self.interrupts),
        }
    }

    /// Stops the work that is being waited for.
    pub fn interrupt(&self) {
        self.interrupts.fetch_add(1, Ordering::Relaxed);
    }

    pub fn follow(&self, plan: &Arc<dyn ExecutionPlan>) {
        *self.plan.lock() = Some(Arc::downgrade(plan));
    }

    fn share(&self) -> Option<f64> {
        let (done, all) = share_read(self.plan.lock().as_ref()?.upgrade()?.as_ref())?;
        Some(done as f64 / all as f64)
    }
}

/// Runs `work` without the GIL. Ctrl-C cancels it.
pub fn wait<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    wait_watching(py, None, work)
}

/// Like [`wait`], with a progress bar in a notebook.
pub fn wait_watching<T: Send + 'static>(
    py: Python,
    watch: Option<&Watch>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = sync_channel(1);
    let work = AssertUnwindSafe(work.boxed()).catch_unwind();
    let task = handle(py)?.spawn(work.map(move |outcome| drop(sender.send(outcome))));
    let mut receive = |limit| {
        let receiver = &mut receiver;
        py.detach(move || receiver.recv_timeout(limit))
    };
    let (started, mut bar) = (Instant::now(), None);
    let interrupts = || watch.map(|watch| watch.interrupts.load(Ordering::Relaxed));
    let before = interrupts();
    let mut tick = || -> PyResult<()> {
        if interrupts() != before {
            return Err(raised(err!(CANCELLED, "the statement was interrupted")));
        }
        if let Some(watch) = watch.filter(|_| started.elapsed() >= PROGRESS_DELAY) {
            let bar = match &mut bar {
                Some(bar) => bar,
                none => none.insert(
                    py.import("alluvium._display")?
                        .call_method0("ProgressBar")?,
                ),
            };
            bar.call_method1("show", (watch.share(), started.elapsed().as_secs_f64()))?;
        }
        py.check_signals()
    };
    let outcome = loop {
        match receive(SIGNAL_PERIOD) {
            Ok(Ok(outcome)) => break outcome.map_err(raised),
            Err(RecvTimeoutError::Timeout) => {}
            _ => {
                break Err(raised(err!(
                    INTERNAL_ERROR,
                    "the statement ended in a panic, which is a bug in Alluvium"
                )));
            }
        }
        if let Err(interrupt) = tick() {
            task.abort();
            drop(receive(PATIENCE));
            break Err(interrupt);
        }
    };
    bar.map(|bar| bar.call_method0("clear")).transpose()?;
    outcome
}
