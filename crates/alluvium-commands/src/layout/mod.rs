//! Commands that change how rows are stored but not the rows themselves: `OPTIMIZE`, `REORG`,
//! `ANALYZE` and auto compaction. `bins.rs` chooses the files, and `rewrite.rs` replaces them.

mod analyze;
mod auto_compaction;
mod bins;
mod dropped_columns;
mod metrics;
mod new_files;
mod optimize;
mod rewrite;

pub(crate) use self::analyze::Analyze;
pub use self::auto_compaction::AutoCompaction;
pub(crate) use self::new_files::join_new_files;
pub(crate) use self::optimize::{bind_optimize, bind_purge};
pub(crate) use self::rewrite::rewrite_files;
