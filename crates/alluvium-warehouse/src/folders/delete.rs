//! Deleting files and folders. What is gone already is no error.

use std::fs;

use alluvium_error::Error;
use alluvium_log::TableLocation;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::paths::{below, local_path, path_in};
use super::{FILES_PER_TASK, if_found, on_disk, unless_gone};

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

/// For names that no listing gave: the store knows where a symbolic link must not lead.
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

/// Removes those of the folders `names` that are empty by now, the last first.
pub async fn delete_empty(
    folder: &TableLocation,
    names: Vec<impl AsRef<str> + Send + 'static>,
) -> Result<()> {
    if let Some(root) = local_path(folder.url()) {
        // Only an empty folder can be removed, so the failure is the test.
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
