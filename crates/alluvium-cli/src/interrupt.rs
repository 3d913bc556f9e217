//! Ctrl-C. SIGTERM is the same to a server; otherwise it ends the process, and as tidily.
//!
//! | when | effect |
//! | --- | --- |
//! | a statement runs | its future is dropped |
//! | again, before that statement has stopped | the process ends |
//! | a script's statement does not stop at once | the process ends |
//! | between a script's statements | the process ends |
//! | between the shell's statements | none |

use std::io;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use futures::{FutureExt, Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Builder;
#[cfg(unix)]
use tokio::signal::unix;
use tokio::sync::oneshot;

use crate::errors;

/// A statement stops between batches, and one batch can be long.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Script,
    Shell,
    Server,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    CtrlC,
    Terminate,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Running(oneshot::Sender<()>),
    Stopping,
}

#[cfg(unix)]
fn terminations() -> io::Result<impl Stream<Item = ()> + Unpin> {
    let mut signals = unix::signal(unix::SignalKind::terminate())?;
    Ok(stream::poll_fn(move |context| signals.poll_recv(context)))
}

#[cfg(not(unix))]
fn terminations() -> io::Result<impl Stream<Item = ()> + Unpin> {
    Ok(stream::pending())
}

pub struct Interrupts {
    phase: Arc<Mutex<Phase>>,
}

impl Interrupts {
    /// Listens on a thread of its own, which busy workers or a full pipe cannot hold up.
    pub fn watch(role: Role, exit: impl Fn(Signal) + Send + 'static) -> io::Result<Self> {
        let phase = Arc::<Mutex<Phase>>::default();
        let watched = Arc::clone(&phase);
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let mut terminations = runtime.block_on(async { terminations() })?;
        let listen = async move {
            loop {
                let reason = tokio::select! {
                                   Ok(()) = tokio::signal::ctrl_c() => Signal::CtrlC,
                _ = terminations.next() => Signal::Terminate,
                               };
                if reason == Signal::Terminate && role != Role::Server {
                    return exit(reason);
                }
                let mut phase = watched.lock();
                match std::mem::take(&mut *phase) {
                    Phase::Running(cancel) => {
                        *phase = Phase::Stopping;
                        let _ = cancel.send(());
                    }
                    Phase::Idle if role == Role::Shell => {}
                    Phase::Idle | Phase::Stopping => return exit(reason),
                }
                drop(phase);
                if role == Role::Script {
                    std::thread::sleep(PATIENCE);
                    if matches!(*watched.lock(), Phase::Stopping) {
                        return exit(reason);
                    }
                }
            }
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(listen))?;
        Ok(Self { phase })
    }

    /// Ends at the next interrupt, which then does not end the process.
    pub fn next(&self) -> impl Future<Output = ()> + use<> {
        let (cancel, cancelled) = oneshot::channel();
        *self.phase.lock() = Phase::Running(cancel);
        cancelled.map(drop)
    }

    /// Runs `work` until it ends or is cancelled. Also returns whether Ctrl-C was pressed, which
    /// may have come too late to stop it.
    pub async fn cancellable<T>(&self, work: impl Future<Output = Result<T>>) -> (Result<T>, bool) {
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = self.next() => Err(errors::cancelled()),
        };
        let phase = std::mem::take(&mut *self.phase.lock());
        (outcome, matches!(phase, Phase::Stopping))
    }
}
