//! The clustering keys of one version.

use alluvium_error::Result;
use itertools::Itertools;
use serde::Deserialize;

use super::Snapshot;
use crate::errors::Cause;
use crate::{CLUSTERING_DOMAIN, errors};

impl Snapshot {
    /// The logical paths of the clustering columns. Empty if the table is not clustered.
    pub fn clustering_columns(&self) -> Result<Vec<Vec<String>>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Configuration {
            clustering_columns: Vec<Vec<String>>,
        }
        let Some(text) = self.domain(CLUSTERING_DOMAIN) else {
            return Ok(Vec::new());
        };
        let damaged = |cause: Cause| errors::damaged_domain(CLUSTERING_DOMAIN, cause);
        let stored: Configuration =
            serde_json::from_str(text).map_err(|error| damaged(error.into()))?;
        let logical = |path: &Vec<String>| {
            let unknown =
                || damaged(format!("the table has no column {}", path.iter().join(".")).into());
            self.table()
                .logical_path(path)
                .filter(|path| !path.is_empty())
                .ok_or_else(unknown)
        };
        stored.clustering_columns.iter().map(logical).collect()
    }
}
