//! Deleting files and folders. It is not an error if one has already been deleted.

use std::fs;

use alluvium_error::Error;
use alluvium_log::TableLocation;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::paths::{below, local_path, path_in};
use super::{FILES_PER_TASK, if_found, on_disk, unless_gone};

/// Deletes the files `names`, which are relative to `folder`. Local files are deleted without going
/// through the store, so the names must come from a listing.
pub async fn delete(folder: &TableLocation, names: Vec<String>) -> Result<()> {
    if let Some(root) = local_path(folder.url()) {
        return on_disk(names, FILES_PER_TASK, move |name| {
            unless_gone(fs::remove_file(root.join(name)))
        })
        .await
        .map(drop);
    }
    delete_by_store(folder, &names).await
}

/// Like [`delete`], for names that did not come from a listing. Each deletion goes through the
/// store, which refuses to follow a symbolic link out of the allowed folders.
pub async fn delete_by_store(folder: &TableLocation, names: &[String]) -> Result<()> {
    let paths: Vec<_> = names
        .iter()
        .filter_map(|name| path_in(folder, name))
        .map(Ok)
        .collect();
    let mut deletions = folder.store().delete_stream(stream::iter(paths).boxed());
    while let Some(outcome) = deletions.next().await {
        if_found(outcome)?;
    }
    Ok(())
}

/// Removes each of the folders `names` that is now empty. They are tried in reverse order, so list
/// a parent before its children.
pub async fn delete_empty(
    folder: &TableLocation,
    names: Vec<impl AsRef<str> + Send + 'static>,
) -> Result<()> {
    if let Some(root) = local_path(folder.url()) {
        // `remove_dir` fails on a folder that is not empty, so no separate check is needed.
        let remove = move || {
            names
                .iter()
                .rev()
                .for_each(|name| _ = fs::remove_dir(root.join(name.as_ref())))
        };
        SpawnedTask::spawn_blocking(remove)
            .join()
            .await
            .map_err(Error::from)?;
    }
    Ok(())
}

pub(crate) async fn delete_all(folder: &TableLocation) -> Result<()> {
    if let Some(root) = local_path(folder.url()) {
        return Ok(unless_gone(tokio::fs::remove_dir_all(root).await).map(drop)?);
    }
    let files: Vec<_> = folder
        .store()
        .list(Some(folder.root()))
        .try_collect()
        .await?;
    delete(
        folder,
        files
            .iter()
            .map(|file| below(folder, &file.location).to_owned())
            .collect(),
    )
    .await
}
