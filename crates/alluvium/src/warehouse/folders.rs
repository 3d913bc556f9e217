//! Listing and deleting below a folder.
//!
//! The local disk is reached directly: its store would follow symbolic links, hide half-written
//! files and leave empty folders behind.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path as FsPath, PathBuf};
use std::time::UNIX_EPOCH;

use alluvium_exec::external;
use alluvium_log::{FileLocation, TableLocation};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStoreExt};
use url::Url;

pub(crate) const LOG_FOLDER: &str = "_delta_log";
const CONCURRENT_REQUESTS: usize = 64;
const LOCAL_TASKS: usize = 8;
const FILES_PER_TASK: usize = 512;

#[derive(Debug, Clone)]
pub(crate) struct File {
    /// Its path below the folder.
    pub name: String,
    pub size: u64,
    pub modified: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub files: Vec<File>,
    /// Only a local disk has any. Each comes after its parent.
    pub folders: Vec<File>,
    /// Whether Delta tables lie further down. Nothing of them is listed.
    pub has_tables: bool,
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

/// The name of a file that lies in `folder`.
pub(crate) fn below<'a>(folder: &TableLocation, path: &'a Path) -> &'a str {
    path.as_ref()
        .strip_prefix(folder.root().as_ref())
        .unwrap_or_default()
        .trim_start_matches('/')
}

/// `None` for a name that a store cannot have.
pub(crate) fn path_in(folder: &TableLocation, name: &str) -> Option<Path> {
    Path::parse(format!("{}/{name}", folder.root())).ok()
}

fn local_path(url: &Url) -> Option<PathBuf> {
    (url.scheme() == "file").then(|| url.to_file_path().ok())?
}

/// One spelling for a folder that symbolic links or another scheme give several names.
pub(crate) fn real_url(url: &Url) -> Url {
    let real = |path: PathBuf| {
        let resolved = path.ancestors().find_map(|base| {
            Some(
                base.canonicalize()
                    .ok()?
                    .join(path.strip_prefix(base).ok()?),
            )
        });
        Url::from_directory_path(resolved?).ok()
    };
    let plain = || Url::parse(&format!("s3:{}", url.as_str().strip_prefix("s3a:")?)).ok();
    local_path(url)
        .and_then(real)
        .or_else(plain)
        .unwrap_or_else(|| url.clone())
}

/// Whether `inner` is the folder `outer`, or lies in it.
pub(crate) fn contains(outer: &Url, inner: &Url) -> bool {
    real_url(inner)
        .as_str()
        .starts_with(real_url(outer).as_str())
}

/// Whether the folder has a Delta log, sound or not.
pub(crate) async fn has_log(folder: &TableLocation) -> Result<bool> {
    if let Some(path) = local_path(folder.url()) {
        return Ok(path.join(LOG_FOLDER).is_dir());
    }
    match folder
        .store()
        .list(Some(&folder.root().clone().join(LOG_FOLDER)))
        .try_next()
        .await
    {
        // Credentials may be limited to a folder further down.
        Err(StoreError::PermissionDenied { .. }) => Ok(false),
        found => Ok(found?.is_some()),
    }
}

/// What lies below `folder`, without the files and folders whose own name `is_hidden`.
pub(crate) async fn list(folder: &TableLocation, is_hidden: fn(&str) -> bool) -> Result<Listing> {
    let Some(root) = local_path(folder.url()) else {
        return list_remote(folder, is_hidden).await;
    };
    let (mut listing, mut level) = (Listing::default(), vec![None]);
    while !level.is_empty() {
        let parents = std::mem::take(&mut level);
        let root = root.clone();
        for found in on_disk(parents, 1, move |parent| {
            read_folder(&root, parent, is_hidden)
        })
        .await?
        {
            let Some((parent, files, folders)) = found else {
                listing.has_tables = true;
                continue;
            };
            listing.folders.extend(parent);
            listing.files.extend(files);
            level.extend(folders.into_iter().map(Some));
        }
    }
    Ok(listing)
}

/// A folder, and the files and folders in it.
type Contents = (Option<File>, Vec<File>, Vec<File>);

/// `None` if the folder is another table's.
fn read_folder(
    root: &FsPath,
    folder: Option<File>,
    is_hidden: fn(&str) -> bool,
) -> io::Result<Option<Contents>> {
    let prefix = folder
        .as_ref()
        .map_or_else(String::new, |folder| format!("{}/", folder.name));
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for entry in unless_gone(fs::read_dir(root.join(&prefix)))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else {
            continue;
        };
        if name == LOG_FOLDER && folder.is_some() {
            return Ok(None);
        }
        if !is_hidden(&name)
            && let Some(metadata) =
                unless_gone(entry.metadata())?.filter(|metadata| !metadata.is_symlink())
        {
            let list = if metadata.is_dir() {
                &mut folders
            } else {
                &mut files
            };
            list.push(File::local(format!("{prefix}{name}"), &metadata)?);
        }
    }
    Ok(Some((folder, files, folders)))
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
        let in_table = file
            .name
            .match_indices('/')
            .any(|(end, _)| tables.contains(&file.name[..end]));
        !in_table && !file.name.is_empty() && !file.name.split('/').any(is_hidden)
    });
    Ok(Listing {
        files,
        folders: Vec::new(),
        has_tables: !tables.is_empty(),
    })
}

/// Those of `paths` that are there, and that no symbolic link leads to.
pub(crate) async fn find(folder: &TableLocation, paths: Vec<Path>) -> Result<Vec<File>> {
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

/// The URLs of those `files` that are not there.
pub(crate) async fn missing(files: Vec<FileLocation>) -> Result<Vec<Url>> {
    let (local, remote): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|file| file.url.scheme() == "file");
    let look = |file: FileLocation| {
        Ok((!local_path(&file.url).unwrap_or_default().try_exists()?).then_some(file.url))
    };
    let mut missing = on_disk(local, FILES_PER_TASK, look).await?;
    let ask = |file: FileLocation| async move {
        Ok::<_, StoreError>(
            if_found(file.store.head(&file.path).await)?
                .is_none()
                .then_some(file.url),
        )
    };
    let asked: Vec<_> = stream::iter(remote)
        .map(ask)
        .buffered(CONCURRENT_REQUESTS)
        .try_collect()
        .await?;
    missing.extend(asked);
    Ok(missing.into_iter().flatten().collect())
}

pub(crate) async fn delete(folder: &TableLocation, names: Vec<String>) -> Result<()> {
    if let Some(root) = local_path(folder.url()) {
        return on_disk(names, FILES_PER_TASK, move |name| {
            unless_gone(fs::remove_file(root.join(name)))
        })
        .await
        .map(drop);
    }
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

/// Removes those of a listing's `folders` that are empty by now.
pub(crate) async fn delete_empty(folder: &TableLocation, folders: Vec<File>) -> Result<()> {
    if let Some(root) = local_path(folder.url()) {
        // Only an empty folder can be removed, so the failure is the test.
        let remove = move || {
            folders
                .iter()
                .rev()
                .for_each(|folder| _ = fs::remove_dir(root.join(&folder.name)))
        };
        SpawnedTask::spawn_blocking(remove)
            .join()
            .await
            .map_err(external)?;
    }
    Ok(())
}

pub(super) async fn delete_all(folder: &TableLocation) -> Result<()> {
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

/// Does `work` for each item off the async threads, and gives the results in order.
async fn on_disk<I: Send + 'static, T: Send + 'static>(
    items: Vec<I>,
    per_task: usize,
    work: impl Fn(I) -> io::Result<T> + Clone + Send + 'static,
) -> Result<Vec<T>> {
    let chunks: Vec<Vec<I>> = items
        .into_iter()
        .chunks(per_task)
        .into_iter()
        .map(Iterator::collect)
        .collect();
    let start = move |chunk: Vec<I>| {
        let work = work.clone();
        SpawnedTask::spawn_blocking(move || {
            chunk.into_iter().map(work).collect::<io::Result<Vec<T>>>()
        })
        .join()
    };
    let (mut tasks, mut results) = (
        stream::iter(chunks).map(start).buffered(LOCAL_TASKS),
        Vec::new(),
    );
    while let Some(done) = tasks.try_next().await.map_err(external)? {
        results.extend(done?);
    }
    Ok(results)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn if_found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(StoreError::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
