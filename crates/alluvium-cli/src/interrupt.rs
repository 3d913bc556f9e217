//! Ctrl-C. SIGTERM always ends the process, and as tidily.
//!
//! | when | effect |
//! | --- | --- |
//! | a statement runs | its future is dropped |
//! | again, before that statement has stopped | the process ends |
//! | between a script's statements | the process ends |
//! | between the shell's statements | none |

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Builder;
#[cfg(unix)]
use tokio::signal::unix;
use tokio::sync::oneshot;

use crate::error::{Error, Result};

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Running(oneshot::Sender<()>),
    Stopping,
}

async fn termination() {
    #[cfg(unix)]
    if let Ok(mut signals) = unix::signal(unix::SignalKind::terminate()) {
        signals.recv().await;
        return;
    }
    std::future::pending().await
}

pub struct Interrupts {
    phase: Arc<Mutex<Phase>>,
}

impl Interrupts {
    /// Listens on a thread of its own, which busy workers or a full pipe cannot hold up.
    pub fn watch(interactive: bool, exit: impl Fn() + Send + 'static) -> io::Result<Self> {
        let phase = Arc::<Mutex<Phase>>::default();
        let watched = Arc::clone(&phase);
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let listen = async move {
            let mut termination = std::pin::pin!(termination());
            loop {
                tokio::select! {
                    Ok(()) = tokio::signal::ctrl_c() => {}
                    () = &mut termination => return exit(),
                }
                let mut phase = watched.lock();
                match std::mem::take(&mut *phase) {
                    Phase::Running(cancel) => {
                        *phase = Phase::Stopping;
                        let _ = cancel.send(());
                    }
                    Phase::Idle if interactive => {}
                    Phase::Idle | Phase::Stopping => exit(),
                }
            }
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(listen))?;
        Ok(Self { phase })
    }

    /// Runs `work` until it ends or is cancelled. Also returns whether Ctrl-C was pressed, which
    /// may have come too late to stop it.
    pub async fn cancellable(&self, work: impl Future<Output = Result<()>>) -> (Result<()>, bool) {
        let (cancel, cancelled) = oneshot::channel();
        *self.phase.lock() = Phase::Running(cancel);
        let outcome = tokio::select! {
            outcome = work => outcome,
            _ = cancelled => Err(Error::Cancelled),
        };
        let phase = std::mem::take(&mut *self.phase.lock());
        (outcome, matches!(phase, Phase::Stopping))
    }
}
