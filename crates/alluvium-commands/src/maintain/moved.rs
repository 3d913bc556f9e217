//! Finds the files of a shallow clone after its source has moved.
//!
//! Tables usually move together, with their warehouse or a common parent folder. So each suffix of
//! a file's old path is tried below each ancestor of the clone and of the warehouse. If the clone
//! is now at `/new/clone`, then `/old/source/a.parquet` is found at `/new/source/a.parquet`.

use std::collections::HashMap;

use alluvium_log::{FileLocation, TableLocation};
use alluvium_warehouse::Warehouse;
use futures::StreamExt;
use futures::future::join_all;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use url::Url;

pub(super) struct MovedFiles<'a> {
    warehouse: &'a Warehouse,
    bases: Vec<Url>,
    /// A cache: for each old folder, the folders that it may have moved to.
    folders: HashMap<Url, Vec<TableLocation>>,
}

impl<'a> MovedFiles<'a> {
    pub fn around(clone: &TableLocation, warehouse: &'a Warehouse) -> Self {
        let root = (warehouse.root.as_ref()).and_then(|root| warehouse.location(root).ok());
        let bases = [clone.parent(), root]
            .into_iter()
            .flat_map(|first| std::iter::successors(first, TableLocation::parent));
        Self {
            warehouse,
            bases: bases.map(|base| base.url().clone()).unique().collect(),
            folders: HashMap::new(),
        }
    }

    /// The new URL of the file `lost`. A match has the same file name, and the same `size` if
    /// given.
    pub async fn find(&mut self, lost: &FileLocation, size: Option<u64>) -> Option<Url> {
        let (old, name) = (
            lost.url.join(".").ok()?,
            lost.url.path_segments()?.next_back()?,
        );
        if !self.folders.contains_key(&old) {
            let found = self.namesakes(&old).await;
            self.folders.insert(old.clone(), found);
        }
        for folder in &self.folders[&old] {
            if let Ok(file) = folder.resolve(name)
                && let Ok(found) = file.store.head(&file.path).await
                && size.is_none_or(|size| size == found.size)
            {
                return Some(file.url);
            }
        }
        None
    }

    /// The non-empty folders whose paths end in a suffix of `old`, longest suffix first.
    async fn namesakes(&self, old: &Url) -> Vec<TableLocation> {
        let mut folders = Vec::new();
        for (slash, _) in old.path().trim_end_matches('/').match_indices('/') {
            let end = format!(".{}", &old.path()[slash..]);
            let urls = self.bases.iter().filter_map(|base| base.join(&end).ok());
            folders.extend(urls.filter_map(|url| self.warehouse.location(&url).ok()));
        }
        let asked: Vec<_> = folders.into_iter().map(if_it_has_files).collect();
        join_all(asked).await.into_iter().flatten().collect()
    }
}

async fn if_it_has_files(folder: TableLocation) -> Option<TableLocation> {
    let first = folder.store().list(Some(folder.root())).next().await;
    first?.ok().map(|_| folder)
}
