//! Tables that are loaded or derived step by step: `COPY INTO`, streaming tables and materialized
//! views. Each step's progress is in the same commit as its rows, so a step happens once, whatever
//! crashes or runs beside it.
//!
//! This crate is internal to Alluvium and has no stable API, except for what `alluvium::stream`
//! exports of it.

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
