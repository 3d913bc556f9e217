//! Incremental loading: `COPY INTO`, streaming tables and materialized views. Each batch commits
//! its progress together with its rows, so it takes effect exactly once, despite crashes and
//! concurrent runs.
//!
//! This crate is internal to Alluvium and has no stable API, except for the items that
//! `alluvium::stream` re-exports.

mod cdc;
pub mod copy_into;
pub mod derived;
mod errors;
mod follow;
mod format;
mod guard;
mod incremental;
#[cfg_attr(not(feature = "kafka"), path = "kafka_absent.rs")]
mod kafka;
mod kafka_position;
mod metrics;
mod plans;
mod refresher;
mod schedule;
mod source;
mod state;
mod stateful;
mod summary;

pub use follow::{Batch, follow};
pub use guard::GuardPipelines;
pub use kafka::KafkaClients;
pub use metrics::{Refresh, RefreshMethod, RefreshMetrics};
pub use refresher::Refresher;
pub use source::{Offset, StreamOptions, read_kafka};
