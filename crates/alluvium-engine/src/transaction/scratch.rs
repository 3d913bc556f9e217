//! The files that a transaction has written, and no commit refers to yet.

use std::collections::HashMap;

use alluvium_log::FileLocation;
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;

pub(crate) const CONCURRENT_REQUESTS: usize = 16;

/// Dropping it deletes the files in the background. What that misses is left to `VACUUM`.
///
/// The files go by their names, which are unique, since statements may spell the folder differently.
#[derive(Default)]
pub struct Scratch(HashMap<String, FileLocation>);

impl Scratch {
    pub(super) fn extend(&mut self, files: impl IntoIterator<Item = FileLocation>) {
        let files = files.into_iter();
        self.0
            .extend(files.map(|file| (name_of(&file).to_owned(), file)));
    }

    /// Gives up `file`, if it is one of these.
    pub(super) fn take(&mut self, file: &FileLocation) -> Option<FileLocation> {
        self.0.remove(name_of(file))
    }

    /// Leaves all files to `VACUUM`.
    pub(super) fn spare(&mut self) {
        self.0.clear();
    }

    pub async fn delete(mut self) {
        delete_all(self.drain()).await;
    }

    fn drain(&mut self) -> Vec<FileLocation> {
        self.0.drain().map(|(_, file)| file).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.0.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(delete_all(self.drain()));
        }
    }
}

fn name_of(file: &FileLocation) -> &str {
    file.path.filename().unwrap_or_default()
}

pub(super) async fn delete_all(files: Vec<FileLocation>) {
    let delete = |file: FileLocation| async move { _ = file.store.delete(&file.path).await };
    stream::iter(files)
        .for_each_concurrent(CONCURRENT_REQUESTS, delete)
        .await;
}
