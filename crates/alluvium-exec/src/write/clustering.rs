//! The keys by which a write orders its rows, and the tags that tell so on its files.

use serde::{Deserialize, Serialize};

/// The tag that lists the keys by which a file was clustered.
pub const KEYS_TAG: &str = "ZCUBE_ZORDER_BY";
/// The tag that gives the size at which the writer of a file aimed.
pub const TARGET_TAG: &str = "OPTIMIZE_TARGET_SIZE";
/// The `clusteringProvider` of liquid clustering.
pub const LIQUID: &str = "liquid";

/// The order to give rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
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
