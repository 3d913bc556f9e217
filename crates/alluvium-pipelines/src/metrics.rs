//! What the refresh of one table did.

use std::fmt;
use std::time::Duration;

use alluvium_engine::command::{Driver, Outcome};
use alluvium_engine::results::{columns, from_json};
use alluvium_log::Clock;
use datafusion::error::Result;
use serde_json::json;

/// The outcome for one table of a call to [`Refresher::refresh`](crate::Refresher::refresh).
#[derive(Debug)]
#[non_exhaustive]
pub struct Refresh {
    /// The table's full name, as written in SQL.
    pub table: String,
    /// The metrics or the error. If the table was skipped because one that it reads failed, the
    /// error has the class `UPSTREAM_FAILED`.
    pub outcome: Result<RefreshMetrics>,
}

/// The result of a `REFRESH`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RefreshMetrics {
    /// How the table was brought up to date.
    pub method: RefreshMethod,
    /// A human-readable explanation of the method.
    pub reason: String,
    /// The number of rows that were written or deleted.
    pub affected_rows: u64,
    /// The number of rows that were dropped because a watermark had passed them.
    pub late_rows: u64,
    /// The age, at the end of the refresh, of the oldest source commit or file that it processed.
    pub lag: Option<Duration>,
}

/// How a table was brought up to date.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefreshMethod {
    /// The table was already up to date.
    None,
    /// Only the sources' changes were processed.
    Incremental,
    /// The table was recomputed from all of its sources' rows.
    Full,
}

impl fmt::Display for RefreshMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Incremental => "incremental",
            Self::Full => "full",
        })
    }
}

/// The result columns of a `REFRESH`.
pub(crate) const RESULT: &str =
    "method STRING, reason STRING, num_affected_rows BIGINT, lag_seconds DOUBLE";

impl RefreshMetrics {
    pub(crate) fn of(method: RefreshMethod, reason: String) -> Self {
        Self {
            method,
            reason,
            affected_rows: 0,
            late_rows: 0,
            lag: None,
        }
    }

    /// How long a change that was made at `since_ms` has waited by now.
    pub(crate) fn lag_since(since_ms: Option<i64>, clock: &dyn Clock) -> Option<Duration> {
        let waited = clock.now_millis() - since_ms?;
        Some(Duration::from_millis(waited.max(0).unsigned_abs()))
    }

    /// Reports the metrics to a listening [`Refresher`](crate::Refresher), and returns them as the
    /// statement's result row.
    pub(crate) fn into_outcome(self, driver: &Driver) -> Result<Outcome> {
        let row = json!({
            "method": self.method.to_string(),
            "reason": self.reason,
            "num_affected_rows": self.affected_rows,
            "lag_seconds": self.lag.map(|lag| lag.as_millis() as f64 / 1000.0),
        });
        driver.report(self);
        from_json(columns(RESULT), &[row]).map(Outcome::from)
    }
}
