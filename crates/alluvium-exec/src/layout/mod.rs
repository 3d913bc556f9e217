//! Moving rows between files without changing them: compaction and clustering.
//!
//! `compact` joins files in their order. `cluster` orders rows by several keys at once, without
//! a sort of the whole:
//!
//! 1. A sample gives each key's quantiles, so that a value becomes a *rank* whatever its type or skew.
//! 2. The sample's ranks are halved again and again, each time along the key that is spread widest,
//!    into *cells* of equal size. Cells do not overlap, and a file is a run of cells.
//! 3. Rows are dealt to their cells, in a buffer that spills.
//! 4. Each cell is ordered by further halving, and becomes a row group.

mod cells;
mod cluster;
mod compact;
mod cube;
mod exec;
mod keys;
pub(crate) mod landing;
mod origins;
mod ranks;
mod sample;
mod statistics;

use std::sync::Arc;

use alluvium_log::{Add, TableDescriptor};
use arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub use self::exec::RewriteExec;
pub use self::origins::Origins;
pub use self::statistics::recompute_statistics;
use crate::write::WriteSpec;
pub use crate::write::{Clustering, KEYS_TAG, LIQUID, TARGET_TAG};

/// The tag that files clustered together share.
pub const CUBE_TAG: &str = "ZCUBE_ID";
/// The tag that gives a compacted file the place in time of its first rows, in microseconds.
const INSERTION_TAG: &str = "INSERTION_TIME";
/// The most keys by which rows can be ordered.
pub const MAX_KEYS: usize = 8;
/// How much larger rows are in memory than in a file, as a guess.
const EXPANSION: u64 = 4;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Which files to replace by which.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RewriteSpec {
    /// With clustering each bin becomes files of the target size, and without it one file.
    pub write: WriteSpec,
    /// What the old files are read with.
    pub source: Arc<TableDescriptor>,
    /// The files of a bin are of one partition.
    pub bins: Vec<Arc<[Add]>>,
    /// Whether encoded row groups may be copied, and so keep their codec.
    pub copies: bool,
}

/// The part of a file's size that falls to rows which are not deleted.
pub fn live_bytes(file: &Add) -> u64 {
    let rows = file
        .deletion_vector
        .as_ref()
        .and_then(|_| file.num_records());
    let deleted = rows.map_or(0.0, |rows| file.deleted_rows() as f64 / rows.max(1) as f64);
    (file.size as f64 * (1.0 - deleted)) as u64
}

/// When a file's rows entered the table, in microseconds.
pub fn insertion_time(file: &Add) -> i64 {
    let tagged = file.tag(INSERTION_TAG).and_then(|time| time.parse().ok());
    tagged.unwrap_or(file.modification_time.saturating_mul(1000))
}
