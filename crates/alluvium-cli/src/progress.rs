//! A bar on the terminal for a long statement: the share of its Delta files that has been read.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tokio::time::sleep;

const DELAY: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_millis(200);

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        Self(ProgressBar::hidden().with_finish(ProgressFinish::AndClear))
    }

    /// Draws for as long as it is polled.
    pub async fn follow(&self, plan: &dyn ExecutionPlan) -> Infallible {
        if std::io::stderr().is_terminal() {
            sleep(DELAY).await;
            self.0.set_draw_target(ProgressDrawTarget::stderr());
            while !self.0.is_finished() {
                self.draw(plan);
                sleep(PERIOD).await;
            }
        }
        std::future::pending().await
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }

    fn draw(&self, plan: &dyn ExecutionPlan) {
        let (done, all) = (sum(plan, "bytes_passed"), sum(plan, "bytes_kept"));
        // Other work, and what follows the reading, has no known end.
        let template = match done < all {
            true => "{spinner} {elapsed} [{wide_bar}] {percent}%",
            false => "{spinner} {elapsed}",
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.0.set_style(style.progress_chars("=> "));
        }
        self.0.update(|state| {
            state.set_len(all);
            state.set_pos(done);
        });
    }
}

fn sum(plan: &dyn ExecutionPlan, metric: &str) -> u64 {
    let own = plan
        .metrics()
        .and_then(|metrics| metrics.sum_by_name(metric));
    let below = plan
        .children()
        .into_iter()
        .map(|child| sum(child.as_ref(), metric));
    own.map_or(0, |value| value.as_usize() as u64) + below.sum::<u64>()
}
