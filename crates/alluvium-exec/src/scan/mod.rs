//! Reading Delta tables.
//!
//! Planning (`provider`, `change_feed`) chooses files from the log, and hands them to a
//! `FileScanConfig` whose source is `source::DeltaSource`. DataFusion pushes projections, filters
//! and limits into that source and spreads its files over the cores; `read` reads each file.
//! Both stages ask `skipping` what statistics rule out.

mod change_feed;
mod file;
mod file_order;
mod inputs;
mod metrics;
mod plan;
mod provider;
pub(crate) mod read;
mod row_reader;
mod schema;
mod skipping;
mod source;
mod statistics;
pub(crate) mod text;
mod width;
pub(crate) mod wire;

pub use change_feed::ChangeFeedScan;
pub use provider::DeltaScan;
pub use read::Rows;
pub(crate) use row_reader::{FetchedRows, RowReader};
pub use skipping::{FilePruner, select_files};
pub use width::batch_size_of_wide_scan;

/// The `UInt32` column that tells which of a scan's files holds the row.
pub const FILE_ID: &str = "__alluvium_file_id";
/// The `Int64` column of the row's position in its file, counting deleted rows.
pub const ROW_INDEX: &str = "__alluvium_row_index";
/// The struct column that describes the row's file and its place there.
pub const METADATA_COLUMN: &str = "_metadata";
