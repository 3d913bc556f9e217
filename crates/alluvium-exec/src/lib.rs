//! Physical plan nodes for Delta tables: scan, write, row-level change and layout.
//!
//! This crate is internal to Alluvium and has no stable API. Use `alluvium`.

pub mod change;
pub mod errors;
pub mod layout;
mod leaves;
mod nan;
pub mod scan;
mod spool;
mod stores;
mod text;
mod time_zone;
pub mod wire;
pub mod write;

use datafusion::error::DataFusionError;
pub use nan::with_positive_nans;
pub use spool::Spool;
pub use stores::{SessionStores, table_location};
pub use text::{MayStoreRows, guard_replaced_text};
pub use time_zone::{SessionTimeZone, partition_values, session_time_zone};
