//! The threads that run statements.

use std::time::Duration;

use datafusion::error::Result;
use tokio::runtime::{Builder, Handle};

use crate::args::{Action, Args};
use crate::{STACK_SIZE, errors};

/// Scans yield seldom. With a thread for each core they would keep a worker from the network,
/// and workers would take turns at waiting for each other.
const WORKER_THREADS_PER_CORE: usize = 4;
/// Each thread that waits for files keeps a heap of its own. Under steady load they are used in
/// turn, so with a longer wait none would ever end, and a server's memory would grow.
const SERVER_THREAD_WAIT: Duration = Duration::from_millis(20);
/// A cancelled statement may be in the middle of a long batch, which nobody needs.
const LAST_WAIT: Duration = Duration::from_millis(300);

pub struct Runtime {
    pub handle: Handle,
    threads: Option<tokio::runtime::Runtime>,
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // A task that waits for workers may panic at being cancelled, when all results are given.
        if !std::thread::panicking() {
            std::panic::set_hook(Box::new(|_| {}));
        }
        if let Some(threads) = self.threads.take() {
            threads.shutdown_timeout(LAST_WAIT);
        }
    }
}

pub fn start(args: &Args) -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(args.threads());
    match args.action {
        Some(Action::Worker(_)) => builder.worker_threads(args.threads() * WORKER_THREADS_PER_CORE),
        Some(Action::Serve(_)) => builder.thread_keep_alive(SERVER_THREAD_WAIT),
        _ => &mut builder,
    };
    let threads = builder.thread_stack_size(STACK_SIZE).enable_all().build();
    let threads = threads.map_err(errors::no_thread)?;
    Ok(Runtime {
        handle: threads.handle().clone(),
        threads: Some(threads),
    })
}
