//! A bar on the terminal for a long statement: the share of its Delta files that has been read.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::Builder;
use std::time::Duration;

use alluvium::front_end::share_read;
use datafusion::physical_plan::ExecutionPlan;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::STACK_SIZE;

const DELAY: Duration = Duration::from_millis(800);
const PERIOD: Duration = Duration::from_millis(200);

static IS_SHOWN: AtomicBool = AtomicBool::new(false);

pub struct Progress {
    bar: ProgressBar,
    /// Dropping it ends the drawing.
    _running: Sender<()>,
}

impl Progress {
    /// Draws from a thread of its own, which a busy statement cannot hold up.
    pub fn follow(plan: &Arc<dyn ExecutionPlan>) -> Self {
        let (bar, (_running, end)) = (ProgressBar::hidden(), channel());
        if std::io::stderr().is_terminal() {
            let (bar, plan) = (bar.clone(), Arc::downgrade(plan));
            let goes_on = move |wait| end.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            // A statement runs as well without its bar.
            let _ = Builder::new().stack_size(STACK_SIZE).spawn(move || {
                if goes_on(DELAY) && !bar.is_finished() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    IS_SHOWN.store(true, Ordering::Relaxed);
                    while goes_on(PERIOD) && !bar.is_finished() {
                        if let Some(plan) = plan.upgrade() {
                            draw(&bar, plan.as_ref());
                        }
                    }
                }
            });
        }
        Self { bar, _running }
    }

    pub fn clear(&self) {
        if !self.bar.is_finished() {
            self.bar.finish_and_clear();
            IS_SHOWN.store(false, Ordering::Relaxed);
        }
    }
}

/// For a process that ends while a bar may be shown.
pub fn erase() {
    if IS_SHOWN.load(Ordering::Relaxed) {
        let _ = write!(std::io::stderr(), "\r\x1b[2K");
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn draw(bar: &ProgressBar, plan: &dyn ExecutionPlan) {
    let share = share_read(plan);
    let template = match share {
        Some(_) => "{spinner} {elapsed} [{wide_bar}] {percent}%",
        None => "{spinner} {elapsed}",
    };
    let (done, all) = share.unwrap_or_default();
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style.progress_chars("=> "));
    }
    bar.update(|state| {
        state.set_len(all);
        state.set_pos(done);
    });
}
