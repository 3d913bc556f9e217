//! The source of time for commits, injected so that tests can control it.

use std::fmt::Debug;
use std::time::Duration;

use uuid::Uuid;

pub trait Clock: Debug + Send + Sync {
    /// Milliseconds since the Unix epoch.
    fn now_millis(&self) -> i64;

    /// A random duration up to `longest`, so that writers that collided do not retry together.
    fn jitter(&self, longest: Duration) -> Duration {
        longest * u32::from(Uuid::new_v4().as_bytes()[0]) / 255
    }
}

#[derive(Debug, Default, Clone, Copy)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now_millis(&self) -> i64 {
        chrono::Utc::now().timestamp_millis()
    }
}

/// The instant that lies `duration` before `now`, in milliseconds.
pub fn before(now: i64, duration: Duration) -> i64 {
    now.saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX))
}
