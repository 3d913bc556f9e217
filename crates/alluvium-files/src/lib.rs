//! Reading and writing plain CSV, JSON and Parquet files.
//!
//! This crate is internal to Alluvium and has no stable API.
//!
//! A text file is read in three stages: `decode` turns its bytes into text, `blocks` cuts that
//! where records end, and the blocks are parsed on all cores. Types are inferred by a first pass
//! over every value, so no later one can contradict them.

mod blocks;
mod csv;
mod decode;
mod error;
mod export;
mod faults;
mod json;
mod listing;
mod options;
mod parquet_files;
mod source;
mod text_table;

pub use error::Error;
pub use export::{Export, ExportOptions};
pub use listing::{FileList, ListedFile};
pub use options::ReadOptions;
pub use parquet_files::{ParquetFiles, stored_columns};
pub use text_table::TextTable;

fn external(
    error: impl std::error::Error + Send + Sync + 'static,
) -> datafusion::error::DataFusionError {
    datafusion::error::DataFusionError::External(Box::new(error))
}
