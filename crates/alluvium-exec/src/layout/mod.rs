//! Moving rows between files without changing them: compaction and clustering.
//!
//! [`compact`] joins files in their order. [`cluster`] orders rows by several keys at once, without
//! a sort of the whole:
//!
//! 1. A sample gives each key's quantiles, so that a value becomes a *rank* whatever its type or skew.
//! 2. The sample's ranks are halved again and again, each time along the key that is spread widest,
//!    into *cells* of equal size. Cells do not overlap, and a file is a run of cells.
//! 3. Rows are dealt to their cells, in a buffer that spills.
//! 4. Each cell is ordered by further halving, and becomes a row group.

mod cells;
pub(crate) mod cluster;
mod compact;
mod exec;
mod origins;
mod ranks;
mod statistics;

use std::sync::Arc;

use alluvium_log::{Add, TableDescriptor};

pub use self::exec::RewriteExec;
pub use self::origins::Origins;
pub use self::statistics::recompute_statistics;
use crate::write::WriteSpec;

/// The tag that files clustered together share.
pub const CUBE_TAG: &str = "ZCUBE_ID";
/// The tag that lists the keys by which a file was clustered.
pub const KEYS_TAG: &str = "ZCUBE_ZORDER_BY";
/// The tag that gives the size at which the writer of a file aimed.
pub const TARGET_TAG: &str = "OPTIMIZE_TARGET_SIZE";
/// The `clusteringProvider` of liquid clustering.
pub const LIQUID: &str = "liquid";

/// The order to give rows.
#[derive(Debug, Clone)]
pub struct Clustering {
    /// Columns and struct fields, under their exact names.
    pub keys: Vec<Vec<String>>,
    /// Whether these are the table's own clustering keys, rather than those of a `ZORDER BY`.
    pub liquid: bool,
}

impl Clustering {
    /// The value of [`KEYS_TAG`].
    pub fn tag(&self) -> String {
        serde_json::Value::from_iter(self.keys.iter().map(|path| path.join("."))).to_string()
    }
}

/// Which files to replace by which.
#[derive(Debug, Clone)]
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
