//! Resolving a statement's relative paths: against the working directory, or, in a stored query,
//! against the folder in which the query was defined.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium_warehouse::{TableId, folder_url, path_url};
use datafusion::error::Result;
use url::Url;

use crate::errors;

#[derive(Default)]
pub struct Paths {
    /// The URL of the folder that a stored query was defined in. `None` means the working
    /// directory.
    settled: Option<String>,
    has_used_current_folder: AtomicBool,
}

impl Paths {
    pub(super) fn starting_in(settled: Option<&String>) -> Arc<Self> {
        Arc::new(Self {
            settled: settled.cloned(),
            ..Self::default()
        })
    }

    /// Resolves a user's path to a URL.
    pub fn url(&self, path: &str) -> Result<Url> {
        if self.depends_on_current_folder(path) {
            self.has_used_current_folder.store(true, Ordering::Relaxed);
        }
        let Some(folder) = self.settled.as_ref().filter(|_| TableId::is_relative(path)) else {
            return folder_url(path);
        };
        let local = folder_url(folder)?.to_file_path();
        let local = local.map_err(|()| errors::invalid_path(folder, "it is no local folder"))?;
        path_url(&local.join(path))
    }

    pub fn depends_on_current_folder(&self, path: &str) -> bool {
        self.settled.is_none() && TableId::is_relative(path)
    }

    /// The URL of the working directory, if any path has been resolved against it.
    pub fn used_current_folder(&self) -> Result<Option<String>> {
        let is_used = self.has_used_current_folder.load(Ordering::Relaxed);
        is_used
            .then(|| folder_url(".").map(String::from))
            .transpose()
    }
}
