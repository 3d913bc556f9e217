//! Incremental loading: `COPY INTO`, streaming tables and materialized views. Each batch commits
//! its progress together with its rows, so it takes effect exactly once, despite crashes and
//! concurrent runs.
//!
//! This crate is internal to Alluvium and has no stable API, except for the items that
//! `alluvium::stream` re-exports.

pub mod copy_into;
pub mod derived;
mod errors;
mod follow;
mod format;
mod guard;
mod metrics;
mod refresher;
mod source;

pub use follow::{Batch, follow};
pub use guard::GuardPipelines;
pub use metrics::{Refresh, RefreshMethod, RefreshMetrics};
pub use refresher::Refresher;
pub use source::{Offset, StreamOptions};
