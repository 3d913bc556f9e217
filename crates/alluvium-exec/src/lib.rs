//! Physical plan nodes for Delta tables: scan, write, row-level change and layout. Also what lets
//! DataFusion's own nodes keep to a memory limit.
//!
//! This crate is internal to Alluvium and has no stable API. Use `alluvium`.

pub mod change;
pub mod errors;
mod fed;
pub mod growth;
pub mod join;
pub mod layout;
mod leaves;
pub mod memory;
mod nan;
mod ordinals;
pub mod scan;
pub mod sorting;
mod source;
mod spool;
mod stores;
pub mod streams;
mod time_zone;
pub mod window;
pub mod wire;
pub mod write;
mod write_exec;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
pub use fed::with_batch_size;
pub use nan::with_positive_nans;
pub use scan::read::calendar::Rebase;
pub use scan::text::{MayStoreRows, guard_replaced_text};
pub use source::{Rereading, Source, source_as};
pub use spool::Spool;
pub use stores::{SessionStores, table_location};
pub use time_zone::{SessionTimeZone, partition_values, session_time_zone};
pub use write_exec::WriteExec;

/// Decodes a node's next expression, which is over this schema.
pub type NextExpr<'a> = &'a mut dyn FnMut(&Schema) -> Result<PhysicalExprRef>;
