//! The local file system as an object store whose writes survive a power cut.
//!
//! A file is written under a staging name, synced, given its final name, and then its folder is
//! synced. So a final name never holds a partial file, and a write that returned is on the disk.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path as FsPath, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use uuid::Uuid;

use super::log_reads;
use crate::storage::LOG_FOLDER;

const NAME: &str = "DurableLocalStore";

#[derive(Debug, Default, Clone)]
pub struct DurableLocalStore {
    files: LocalFileSystem,
}

impl DurableLocalStore {
    pub fn new() -> Self {
        Self::default()
    }

    fn listing(
        &self,
        prefix: Option<&Path>,
        offset: Option<&Path>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let any = match offset {
            Some(offset) => self.files.list_with_offset(prefix, offset),
            None => self.files.list(prefix),
        };
        let log = prefix.filter(|prefix| prefix.filename() == Some(LOG_FOLDER));
        let Some((log, Ok(folder))) =
            log.map(|log| (log.clone(), self.files.path_to_filesystem(log)))
        else {
            return any;
        };
        let offset = offset.cloned();
        let plain = blocking(folder, move |folder| {
            Ok(log_reads::list(folder, &log, offset.as_ref()))
        });
        let files = plain.map(|files| match files {
            Ok(Some(files)) => stream::iter(files).map(Ok).boxed(),
            _ => any,
        });
        files.flatten_stream().boxed()
    }
}

impl fmt::Display for DurableLocalStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}

#[async_trait]
impl ObjectStore for DurableLocalStore {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let overwrite = match options.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return Err(not_implemented("a put with PutMode::Update")),
        };
        if !options.attributes.is_empty() {
            return Err(not_implemented("a put with attributes"));
        }
        let target = self.files.path_to_filesystem(location)?;
        blocking(target, move |target| {
            let (staged, mut file) = Staged::create(target)?;
            payload.iter().try_for_each(|bytes| file.write_all(bytes))?;
            match options.extensions.get() {
                Some(Expendable) => staged.name(overwrite),
                None => staged.publish(file, overwrite),
            }
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        if !options.attributes.is_empty() {
            return Err(not_implemented("a put with attributes"));
        }
        let target = self.files.path_to_filesystem(location)?;
        let (staged, _) = blocking(target, Staged::create).await?;
        Ok(Box::new(Upload {
            staged: Arc::new(staged),
            length: 0,
        }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let file = self.files.path_to_filesystem(location)?;
        match log_reads::get(&file, location, &options) {
            Some(found) => found,
            None => self.files.get_opts(location, options).await,
        }
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.files.get_ranges(location, ranges).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, None)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, Some(offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let source = self.files.path_to_filesystem(from)?;
        let mut source = blocking(source, |source| File::open(source)).await?;
        blocking(self.files.path_to_filesystem(to)?, move |target| {
            let (staged, mut file) = Staged::create(target)?;
            io::copy(&mut source, &mut file)?;
            staged
                .publish(file, options.mode == CopyMode::Overwrite)
                .map(drop)
        })
        .await
    }
}

/// A `PutOptions` extension that skips the fsync, for a file such as a version checksum that may be
/// lost or left empty by a power cut.
#[derive(Clone)]
pub(crate) struct Expendable;

/// The error for a put whose folder could not be synced. The file is visible under its final name,
/// but may not survive a power cut.
#[derive(Debug)]
struct Unsynced(io::Error);

impl std::fmt::Display for Unsynced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "its folder could not be synced: {}", self.0)
    }
}

impl std::error::Error for Unsynced {}

pub(crate) fn is_unsynced(error: &Error) -> bool {
    matches!(error, Error::Generic { source, .. } if source.is::<Unsynced>())
}

/// A file under its staging name, which is removed on drop.
#[derive(Debug)]
struct Staged {
    path: PathBuf,
    target: PathBuf,
}

impl Staged {
    fn create(target: &FsPath) -> io::Result<(Self, File)> {
        // `LocalFileSystem` hides names that end in `#` and digits from its listings.
        let mut path = target.as_os_str().to_owned();
        path.push(format!("#{}", Uuid::new_v4().as_u64_pair().1));
        let file = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create_folder(parent(target)?)?;
                File::create_new(&path)
            }
            other => other,
        }?;
        Ok((
            Self {
                path: path.into(),
                target: target.to_owned(),
            },
            file,
        ))
    }

    fn reopen(&self) -> io::Result<File> {
        File::options().write(true).open(&self.path)
    }

    fn publish(&self, file: File, overwrite: bool) -> io::Result<PutResult> {
        file.sync_all()?;
        drop(file);
        let named = self.name(overwrite)?;
        sync_folder(parent(&self.target)?).map_err(|error| io::Error::other(Unsynced(error)))?;
        Ok(named)
    }

    fn name(&self, overwrite: bool) -> io::Result<PutResult> {
        if overwrite {
            fs::rename(&self.path, &self.target)?;
        } else {
            // Unlike a rename, a link fails if the name is taken.
            fs::hard_link(&self.path, &self.target)?;
            self.discard();
        }
        Ok(PutResult {
            e_tag: None,
            version: None,
        })
    }

    fn discard(&self) {
        // A leftover is invisible to readers, so failing to remove it does no harm.
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.discard();
    }
}

/// A multipart upload. It reopens its file for each part, because a writer may have thousands of
/// uploads open and would run out of file descriptors.
#[derive(Debug)]
struct Upload {
    staged: Arc<Staged>,
    length: u64,
}

impl Upload {
    fn with_file<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Staged, File) -> io::Result<T> + Send + 'static,
    {
        let staged = Arc::clone(&self.staged);
        blocking(staged.target.clone(), move |_| {
            work(&staged, staged.reopen()?)
        })
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let offset = self.length;
        self.length += data.content_length() as u64;
        self.with_file(move |_, mut file| {
            file.seek(SeekFrom::Start(offset))?;
            data.iter().try_for_each(|bytes| file.write_all(bytes))
        })
        .boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.with_file(|staged, file| staged.publish(file, true))
            .await
    }

    async fn abort(&mut self) -> Result<()> {
        self.staged.discard();
        Ok(())
    }
}

/// Creates a folder and its missing ancestors, syncing the entry of each.
fn create_folder(folder: &FsPath) -> io::Result<()> {
    let above = parent(folder)?;
    if !above.exists() {
        create_folder(above)?;
    }
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(above),
    }
}

fn sync_folder(folder: &FsPath) -> io::Result<()> {
    // Only Unix can open a folder as a file in order to sync it.
    if cfg!(unix) {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}

fn parent(path: &FsPath) -> io::Result<&FsPath> {
    path.parent().ok_or_else(|| ErrorKind::InvalidInput.into())
}

/// Runs `work` off the async threads, naming `path` in its error.
async fn blocking<T, F>(path: PathBuf, work: F) -> Result<T>
where
    T: Send + 'static,
    F: FnOnce(&FsPath) -> io::Result<T> + Send + 'static,
{
    let run = move || work(&path).map_err(|error| store_error(&path, error));
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(run).await?,
        Err(_) => run(),
    }
}

fn store_error(path: &FsPath, error: io::Error) -> Error {
    let path = path.display().to_string();
    let error = match error.downcast::<Unsynced>() {
        Ok(unsynced) => {
            return Error::Generic {
                store: NAME,
                source: Box::new(unsynced),
            };
        }
        Err(error) => error,
    };
    match error.kind() {
        ErrorKind::AlreadyExists => Error::AlreadyExists {
            path,
            source: error.into(),
        },
        ErrorKind::NotFound => Error::NotFound {
            path,
            source: error.into(),
        },
        ErrorKind::PermissionDenied => Error::PermissionDenied {
            path,
            source: error.into(),
        },
        kind => Error::Generic {
            store: NAME,
            source: io::Error::new(kind, format!("cannot write {path}: {error}")).into(),
        },
    }
}

fn not_implemented(operation: &str) -> Error {
    Error::NotImplemented {
        operation: operation.to_owned(),
        implementer: NAME.to_owned(),
    }
}
