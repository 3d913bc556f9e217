//! What the refresh of one table did.

use std::fmt;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;

use crate::command::results::AFFECTED_ROWS;

/// One table's part in a [round](super::Refresher::refresh).
#[derive(Debug)]
#[non_exhaustive]
pub struct Refresh {
    /// Its full name, as SQL spells it.
    pub table: String,
    /// If a table that it reads has failed, the error has the class `UPSTREAM_FAILED`.
    pub outcome: Result<RefreshMetrics>,
}

/// The result of a `REFRESH`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RefreshMetrics {
    /// How the table was brought up to date.
    pub method: RefreshMethod,
    /// Why in that way, for people to read.
    pub reason: String,
    /// The number of rows that were written or deleted.
    pub affected_rows: u64,
    /// How long the oldest commit or file that it took in had waited.
    pub lag: Option<Duration>,
}

/// How a table was brought up to date.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefreshMethod {
    /// It was so already.
    None,
    /// From what has changed.
    Incremental,
    /// From all of its sources' rows.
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

impl RefreshMetrics {
    pub(super) fn of(result: &[RecordBatch]) -> Result<Self> {
        (result.iter().find_map(Self::of_first_row))
            .ok_or_else(|| internal_datafusion_err!("REFRESH gave no result"))
    }

    fn of_first_row(rows: &RecordBatch) -> Option<Self> {
        use RefreshMethod as Method;
        let text = |name| {
            rows.column_by_name(name)?
                .as_string_opt::<i32>()?
                .iter()
                .next()?
        };
        let counts = rows
            .column_by_name(AFFECTED_ROWS)?
            .as_primitive_opt::<Int64Type>()?;
        let lags = rows
            .column_by_name("lag_seconds")?
            .as_primitive_opt::<Float64Type>()?;
        let mut methods = [Method::None, Method::Incremental, Method::Full].into_iter();
        Some(Self {
            method: methods.find(|method| text("method") == Some(&method.to_string()))?,
            reason: text("reason")?.to_owned(),
            affected_rows: counts.iter().next()??.unsigned_abs(),
            lag: (lags.iter().next()?).and_then(|lag| Duration::try_from_secs_f64(lag).ok()),
        })
    }
}
