//! The search for the files of a shallow clone whose source has moved.
//!
//! Tables mostly move together, with their warehouse or a folder above them. So the end of a file's
//! old path is looked for below each folder that lies above the clone, or above the warehouse.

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
    /// For an old folder, those that it may have become.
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

    /// The new URL of a file that is `lost`. It must have the same name, and the `size` if known.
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

    /// The folders with files whose paths end as `old` does, those that share most of it first.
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
