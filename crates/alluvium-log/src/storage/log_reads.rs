//! Fast paths for a `_delta_log` on the local disk, where handing a read to another thread costs
//! more than the read. Each returns `None` in any unusual case, and the caller then falls back to
//! `LocalFileSystem`.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::Path as FsPath;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{Error, GetOptions, GetResult, GetResultPayload, ObjectMeta, Result};

use crate::storage::LOG_FOLDER;

const SMALL_FILE_BYTES: u64 = 64 << 10;

/// Serves a HEAD of a log file, or a GET of a small one, on the calling thread.
pub(super) fn get(
    file: &FsPath,
    location: &Path,
    options: &GetOptions,
) -> Option<Result<GetResult>> {
    if options.range.is_some() || !file.parent()?.ends_with(LOG_FOLDER) {
        return None;
    }
    let (meta, bytes) = match read(file, location, options.head) {
        Ok(found) => found?,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (path, source) = (file.display().to_string(), error.into());
            return Some(Err(Error::NotFound { path, source }));
        }
        Err(_) => return None,
    };
    Some(options.check_preconditions(&meta).map(|()| GetResult {
        payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
        range: 0..meta.size,
        meta,
        attributes: Default::default(),
    }))
}

fn read(file: &FsPath, location: &Path, head: bool) -> io::Result<Option<(ObjectMeta, Bytes)>> {
    if head {
        let meta = describe(location.clone(), &fs::metadata(file)?);
        return Ok(meta.map(|meta| (meta, Bytes::new())));
    }
    let mut file = File::open(file)?;
    let meta = describe(location.clone(), &file.metadata()?);
    let Some(meta) = meta.filter(|meta| meta.size <= SMALL_FILE_BYTES) else {
        return Ok(None);
    };
    let mut bytes = vec![0; meta.size as usize];
    file.read_exact(&mut bytes)?;
    Ok(Some((meta, bytes.into())))
}

/// Lists the files after `offset`, with a third of the system calls of `LocalFileSystem`. `None` if
/// the folder has a subfolder or an unusual file name.
pub(super) fn list(
    folder: &FsPath,
    prefix: &Path,
    offset: Option<&Path>,
) -> Option<Vec<ObjectMeta>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).ok()? {
        let entry = entry.ok()?;
        let name = entry.file_name().into_string().ok()?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !entry.file_type().ok()?.is_file() || !name.bytes().all(is_plain) {
            return None;
        }
        let location = prefix.clone().join(name);
        if offset.is_none_or(|offset| location > *offset) {
            files.push(describe(location, &entry.metadata().ok()?)?);
        }
    }
    Some(files)
}

/// Builds the same metadata as `LocalFileSystem`, because a snapshot compares ETags from both.
fn describe(location: Path, metadata: &Metadata) -> Option<ObjectMeta> {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    let inode = 0;
    let (modified, size) = (metadata.modified().ok()?, metadata.len());
    let micros = modified.duration_since(UNIX_EPOCH).ok()?.as_micros();
    metadata.is_file().then(|| ObjectMeta {
        location,
        last_modified: modified.into(),
        size,
        e_tag: Some(format!("{inode:x}-{micros:x}-{size:x}")),
        version: None,
    })
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use object_store::local::LocalFileSystem;
    use object_store::{ObjectStore, ObjectStoreExt};

    use super::*;
    use crate::DurableLocalStore;

    async fn seen_by(store: &dyn ObjectStore, log: &Path) -> Vec<String> {
        let mut seen = Vec::new();
        for listing in [
            store.list(Some(log)),
            store.list_with_offset(Some(log), &log.clone().join("1.json")),
        ] {
            let mut files: Vec<_> = listing.try_collect().await.unwrap();
            files.sort_by(|a, b| a.location.cmp(&b.location));
            seen.push(format!("{files:?}"));
        }
        for name in ["1.json", "2.json", "empty", "large", "missing", "_sidecars"] {
            let path = log.clone().join(name);
            let is_absent = |error| matches!(error, Error::NotFound { .. });
            let bytes = async { store.get(&path).await?.bytes().await };
            seen.push(format!("{:?}", store.head(&path).await.map_err(is_absent)));
            seen.push(format!("{:?}", bytes.await.map_err(is_absent)));
        }
        seen
    }

    #[tokio::test]
    async fn the_shortcuts_see_what_the_plain_store_sees() {
        let table = tempfile::tempdir().unwrap();
        let folder = table.path().join(LOG_FOLDER);
        fs::create_dir(&folder).unwrap();
        let log = Path::from_filesystem_path(&folder).unwrap();
        let large = "x".repeat(SMALL_FILE_BYTES as usize + 1);
        for (name, text, is_usual) in [
            ("1.json", "one", true),
            ("2.json", "two", true),
            ("empty", "", true),
            ("large", &large, true),
            ("3.json#17", "staged", false),
            ("_sidecars/a b.parquet", "nested", false),
        ] {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), text).unwrap();
            assert_eq!(list(&folder, &log, None).is_some(), is_usual);
            let expected = seen_by(&LocalFileSystem::new(), &log).await;
            assert_eq!(seen_by(&DurableLocalStore::new(), &log).await, expected);
        }
    }
}
