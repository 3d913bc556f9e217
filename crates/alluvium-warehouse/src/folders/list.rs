//! Listing the files below a folder without entering other Delta tables, and finding the table that
//! encloses a folder.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path as FsPath, PathBuf};
use std::time::UNIX_EPOCH;

use alluvium_log::{FileLocation, LOG_FOLDER, TableLocation};
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStoreExt};
use url::Url;

use super::paths::{below, local_path, parents, path_in, real_url};
use super::{FILES_PER_TASK, if_found, on_disk, unless_gone};

const CONCURRENT_REQUESTS: usize = 64;

#[derive(Debug, Clone)]
pub struct File {
    /// The path relative to the listed folder, such as `day=1/part-0.parquet`.
    pub name: String,
    pub size: u64,
    /// Milliseconds since the Unix epoch.
    pub modified: i64,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub files: Vec<File>,
    /// The subfolders, each after its parent. Empty for an object store, which has no folders.
    pub folders: Vec<File>,
    /// Whether any subfolder is itself a Delta table. Such a table's contents are not listed.
    pub has_tables: bool,
    /// The targets of the symbolic links that were found, where they lie inside the listed folder.
    pub link_targets: Vec<String>,
}

impl AsRef<str> for File {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

impl File {
    fn local(name: String, metadata: &Metadata) -> io::Result<Self> {
        let modified = metadata
            .modified()?
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Ok(Self {
            name,
            size: metadata.len(),
            modified: modified.as_millis() as i64,
        })
    }

    fn remote(folder: &TableLocation, object: &ObjectMeta) -> Self {
        Self {
            name: below(folder, &object.location).to_owned(),
            size: object.size,
            modified: object.last_modified.timestamp_millis(),
        }
    }
}

/// Whether the folder has a `_delta_log`. The log is not read, so it may be corrupt.
pub async fn has_log(folder: &TableLocation) -> Result<bool> {
    has_log_in(folder, "").await
}

async fn has_log_in(folder: &TableLocation, inner: &str) -> Result<bool> {
    if let Some(path) = local_path(folder.url()) {
        // A symbolic link counts as a log. It is not followed, as it may leave the allowed folders.
        let log = path.join(inner).join(LOG_FOLDER).symlink_metadata();
        return Ok(log.is_ok_and(|log| !log.is_file()));
    }
    let log = path_in(folder, inner)
        .unwrap_or_else(|| folder.root().clone())
        .join(LOG_FOLDER);
    match folder.store().list(Some(&log)).try_next().await {
        // Credentials may be limited to a folder further down.
        Err(StoreError::PermissionDenied { .. }) => Ok(false),
        found => Ok(found?.is_some()),
    }
}

/// The Delta table that encloses `folder`: the folder itself, or its nearest ancestor with a log.
/// The search stops at the edge of the allowed folders.
pub async fn table_around(folder: &TableLocation) -> Result<Option<Url>> {
    let mut next = Some(folder.clone());
    while let Some(folder) = next {
        if has_log(&folder).await? {
            return Ok(Some(folder.url().clone()));
        }
        next = folder.parent().filter(TableLocation::is_allowed);
    }
    Ok(None)
}

/// Lists `folder` recursively, skipping each file or folder whose own name passes `is_hidden`.
pub async fn list(folder: &TableLocation, is_hidden: fn(&str) -> bool) -> Result<Listing> {
    let Some(root) = local_path(folder.url()) else {
        return list_remote(folder, is_hidden).await;
    };
    let (mut listing, mut level) = (Listing::default(), vec![None]);
    while !level.is_empty() {
        let parents = std::mem::take(&mut level);
        let root = root.clone();
        let read = move |parent: Option<File>| {
            Ok((read_folder(&root, parent.as_ref(), is_hidden)?, parent))
        };
        for (found, parent) in on_disk(parents, 1, read).await? {
            listing.has_tables |= found.has_tables;
            listing.files.extend(found.files);
            listing.link_targets.extend(found.link_targets);
            level.extend(found.folders.into_iter().map(Some));
            listing.folders.extend(parent.filter(|_| !found.has_tables));
        }
    }
    Ok(listing)
}

/// Lists the direct children of one local folder. For a nested Delta table, only `has_tables` is
/// set.
fn read_folder(
    root: &FsPath,
    folder: Option<&File>,
    is_hidden: fn(&str) -> bool,
) -> io::Result<Listing> {
    let prefix = folder.map_or_else(String::new, |folder| format!("{}/", folder.name));
    let mut found = Listing::default();
    for entry in unless_gone(fs::read_dir(root.join(&prefix)))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else {
            continue;
        };
        if name == LOG_FOLDER && folder.is_some() {
            return Ok(Listing {
                has_tables: true,
                ..Listing::default()
            });
        }
        if !is_hidden(&name)
            && let Some(metadata) = unless_gone(entry.metadata())?
        {
            let file = File::local(format!("{prefix}{name}"), &metadata)?;
            if metadata.is_symlink() {
                found.link_targets.extend(link_target(root, &entry.path()));
            } else if metadata.is_dir() {
                found.folders.push(file);
            } else {
                found.files.push(file);
            }
        }
    }
    Ok(found)
}

fn link_target(root: &FsPath, link: &FsPath) -> Option<String> {
    let (root, target) = (root.canonicalize().ok()?, link.canonicalize().ok()?);
    Some(target.strip_prefix(root).ok()?.to_str()?.to_owned())
}

async fn list_remote(folder: &TableLocation, is_hidden: fn(&str) -> bool) -> Result<Listing> {
    let top = folder
        .store()
        .list_with_delimiter(Some(folder.root()))
        .await?;
    let inner = top
        .common_prefixes
        .into_iter()
        .filter(|path| !path.filename().is_some_and(is_hidden));
    let lists: Vec<_> = inner.map(|path| folder.store().list(Some(&path))).collect();
    let deeper: Vec<_> = stream::iter(lists)
        .flatten_unordered(CONCURRENT_REQUESTS)
        .try_collect()
        .await?;
    let mut files: Vec<_> = top
        .objects
        .iter()
        .chain(&deeper)
        .map(|object| File::remote(folder, object))
        .collect();
    let marker = format!("/{LOG_FOLDER}/");
    let tables: HashSet<_> = files
        .iter()
        .filter_map(|file| Some(file.name.split_once(&marker)?.0.to_owned()))
        .collect();
    files.retain(|file| {
        let in_table = parents(&file.name).any(|parent| tables.contains(parent));
        !in_table && !file.name.is_empty() && !file.name.split('/').any(is_hidden)
    });
    Ok(Listing {
        files,
        has_tables: !tables.is_empty(),
        ..Listing::default()
    })
}

/// Looks up `paths` without listing `folder`. Leaves out each file that does not exist, belongs to
/// a nested Delta table, or is reached through a symbolic link.
pub async fn find(folder: &TableLocation, paths: Vec<Path>) -> Result<Vec<File>> {
    let mut files = find_any(folder, paths).await?;
    let inner = files.iter().flat_map(|file| parents(&file.name)).unique();
    let inner: Vec<_> = inner.map(str::to_owned).collect();
    let if_table = |name: String| async move {
        let is_table = has_log_in(folder, &name).await?;
        Ok::<_, DataFusionError>(is_table.then_some(name))
    };
    let tables = stream::iter(inner)
        .map(if_table)
        .buffer_unordered(CONCURRENT_REQUESTS);
    let tables: Vec<_> = tables.try_collect().await?;
    let tables: HashSet<_> = tables.into_iter().flatten().collect();
    files.retain(|file| !parents(&file.name).any(|parent| tables.contains(parent)));
    Ok(files)
}

async fn find_any(folder: &TableLocation, paths: Vec<Path>) -> Result<Vec<File>> {
    let Some(root) = local_path(&real_url(folder.url())) else {
        let heads = paths
            .into_iter()
            .map(|path| async move { if_found(folder.store().head(&path).await) });
        let found: Vec<_> = stream::iter(heads)
            .buffer_unordered(CONCURRENT_REQUESTS)
            .try_collect()
            .await?;
        return Ok(found
            .iter()
            .flatten()
            .map(|object| File::remote(folder, object))
            .collect());
    };
    let look = move |name: String| {
        let path = root.join(&name);
        match unless_gone(path.canonicalize())? {
            Some(real) if real == path && real.is_file() => {
                File::local(name, &real.metadata()?).map(Some)
            }
            _ => Ok(None),
        }
    };
    let names = paths
        .iter()
        .map(|path| below(folder, path).to_owned())
        .collect();
    Ok(on_disk(names, FILES_PER_TASK, look)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// The URLs of the `files` that do not exist.
pub async fn missing(files: Vec<FileLocation>) -> Result<Vec<Url>> {
    // A local file whose path has no symbolic link is checked directly, which is fast. Any other
    // goes through the store, which refuses to follow a link out of the allowed folders.
    let unless_plain = |file: FileLocation| {
        let is_plain = |path: PathBuf| path.canonicalize().is_ok_and(|real| real == path);
        Ok((!local_path(&file.url).is_some_and(is_plain)).then_some(file))
    };
    let others = on_disk(files, FILES_PER_TASK, unless_plain).await?;
    let ask = |file: FileLocation| async move {
        Ok::<_, StoreError>(
            if_found(file.store.head(&file.path).await)?
                .is_none()
                .then_some(file.url),
        )
    };
    let asked: Vec<_> = stream::iter(others.into_iter().flatten().collect_vec())
        .map(ask)
        .buffered(CONCURRENT_REQUESTS)
        .try_collect()
        .await?;
    Ok(asked.into_iter().flatten().collect())
}
