//! Time that passes only while every task waits.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use alluvium_log::Clock;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep_until};

const EPOCH_MILLIS: i64 = 1_700_000_000_000;

#[derive(Debug, Clone, Copy)]
pub struct VirtualClock {
    origin: Instant,
    skew_millis: i64,
}

impl VirtualClock {
    pub fn start() -> Self {
        Self {
            origin: Instant::now(),
            skew_millis: 0,
        }
    }

    /// The clock of a machine that is somewhat off.
    pub fn skewed(self, skew_millis: i64) -> Self {
        Self {
            skew_millis,
            ..self
        }
    }

    /// Milliseconds since the start.
    pub fn elapsed(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    pub async fn wait_until(&self, elapsed: u64) {
        sleep_until(self.origin + Duration::from_millis(elapsed)).await;
    }
}

impl Clock for VirtualClock {
    fn now_millis(&self) -> i64 {
        EPOCH_MILLIS + self.elapsed().cast_signed() + self.skew_millis
    }

    fn jitter(&self, longest: Duration) -> Duration {
        longest.mul_f64(dice(self.now_millis()).random())
    }
}

/// Random numbers that depend on `occasion` alone. A shared generator would make them depend on
/// the order of the draws, which hash maps and random file names change from run to run.
pub fn dice(occasion: impl Hash) -> SmallRng {
    let mut hasher = DefaultHasher::new();
    occasion.hash(&mut hasher);
    SmallRng::seed_from_u64(hasher.finish())
}
