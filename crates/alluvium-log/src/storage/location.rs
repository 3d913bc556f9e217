//! A table's root, and the resolution of the log's paths against it.

use std::borrow::Cow;
use std::fmt::{self, Debug, Display};
use std::sync::Arc;

use alluvium_error::{Error, Result, err};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::DurableLocalStore;
use crate::errors;
use crate::storage::LOG_FOLDER;

/// The characters to percent-encode in a path. They include the colon, which could be mistaken for
/// the end of a URI scheme.
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'=')
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',')
    .remove(b';')
    .remove(b'@');

/// Finds the object store that serves a URL.
pub trait StoreRegistry: Debug + Send + Sync {
    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>>;

    /// Fails if access to the file or folder at `url` is forbidden.
    fn check_allowed(&self, _url: &Url) -> Result<()> {
        Ok(())
    }

    /// The current URL of `file`, which `table` references in another table's folder, if that
    /// folder has moved since the reference was written.
    fn moved(&self, _table: &Url, _file: &Url) -> Option<Url> {
        None
    }
}

/// Serves `file://` and nothing else.
#[derive(Debug, Default, Clone, Copy)]
pub struct LocalStores;

impl StoreRegistry for LocalStores {
    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        match url.scheme() {
            "file" => Ok(Arc::new(DurableLocalStore::new())),
            _ => Err(errors::no_store(url)),
        }
    }
}

#[derive(Debug, Clone)]
pub struct TableLocation {
    url: Url,
    root: Path,
    store: Arc<dyn ObjectStore>,
    stores: Arc<dyn StoreRegistry>,
}

/// A file that the log refers to, which may lie outside the table and in another store.
#[derive(Debug, Clone)]
pub struct FileLocation {
    pub url: Url,
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
}

impl FileLocation {
    /// Up to this size, one request to a remote store for a whole file beats several for its parts.
    pub const SMALL_BYTES: u64 = 1 << 20;

    /// Fetches the file, which has `size` bytes, and gives the place of the copy.
    pub async fn copy_to_memory(self, size: u64) -> object_store::Result<Self> {
        let content = self.store.get_range(&self.path, 0..size).await?;
        let store = Arc::new(InMemory::new());
        store.put(&self.path, content.into()).await?;
        Ok(Self { store, ..self })
    }
}

impl TableLocation {
    pub fn new(mut url: Url, stores: Arc<dyn StoreRegistry>) -> Result<Self> {
        if url.cannot_be_a_base() || url.query().is_some() || url.fragment().is_some() {
            return Err(invalid(url.as_str(), "it is not the URL of a folder"));
        }
        if !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        let root = store_path(&url)?;
        stores.check_allowed(&url)?;
        Ok(Self {
            root,
            store: stores.store(&url)?,
            url,
            stores,
        })
    }

    /// The table's root, ending in a slash.
    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// Whether the table is on a disk, where a request costs next to nothing. Elsewhere the number
    /// of round trips in a row decides how long a statement takes.
    pub fn is_local(&self) -> bool {
        self.url.scheme() == "file"
    }

    /// The table's root within its store.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder above, unless this is its store's root.
    pub fn parent(&self) -> Option<Self> {
        let url = self.url.join("..").ok().filter(|url| *url != self.url)?;
        Some(Self {
            root: store_path(&url).ok()?,
            url,
            ..self.clone()
        })
    }

    /// Whether access to this folder is allowed. [`Self::new`] checks this, but [`Self::parent`]
    /// does not.
    pub fn is_allowed(&self) -> bool {
        self.stores.check_allowed(&self.url).is_ok()
    }

    /// The absolute URL of a path in the log, without following [`StoreRegistry::moved`].
    pub fn recorded_url(&self, log_path: &str) -> Result<Url> {
        // Writers leave some characters unescaped that a URL parser treats as syntax.
        const SYNTAX: &AsciiSet = &percent_encoding::CONTROLS
            .add(b' ')
            .add(b'#')
            .add(b'?')
            .add(b'\\');
        let escaped = utf8_percent_encode(log_path, SYNTAX);
        let url = if has_scheme(log_path) {
            Url::parse(&escaped.to_string())
        } else if log_path.starts_with('/') {
            self.url.join(&escaped.to_string())
        } else {
            self.url.join(&format!("./{escaped}"))
        };
        url.map_err(|error| invalid(log_path, error))
    }

    /// Resolves a path in the log, which is a URI, either absolute or relative to the table's root
    /// (PROTOCOL.md, "Add File and Remove File").
    pub fn resolve(&self, log_path: &str) -> Result<FileLocation> {
        let mut url = self.recorded_url(log_path)?;
        if !url.as_str().starts_with(self.url.as_str()) {
            url = self.stores.moved(&self.url, &url).unwrap_or(url);
            self.stores.check_allowed(&url)?;
        }
        let same_store =
            url.scheme() == self.url.scheme() && url.authority() == self.url.authority();
        let store = if same_store {
            Arc::clone(&self.store)
        } else {
            self.stores.store(&url)?
        };
        Ok(FileLocation {
            path: store_path(&url)?,
            url,
            store,
        })
    }

    /// The path under which a listing of this folder returns `file`, if the file is in the folder.
    ///
    /// One folder can have several URLs, such as `s3://` and `s3a://`, or a symbolic link. VACUUM
    /// must not treat a file as unreferenced because a log uses a different one.
    pub fn own_path(&self, file: FileLocation) -> Option<Path> {
        if file.path.prefix_matches(&self.root) && bucket(&file.url) == bucket(&self.url) {
            return Some(file.path);
        }
        let real = |url: &Url| {
            (url.scheme() == "file").then(|| url.to_file_path().ok()?.canonicalize().ok())?
        };
        let (folder, root) = (real(&file.url.join(".").ok()?)?, real(&self.url)?);
        let below = folder.strip_prefix(root).ok()?.to_str()?;
        Path::parse(format!("{}/{below}/{}", self.root, file.path.filename()?).replace("//", "/"))
            .ok()
    }

    pub(crate) fn log_dir(&self) -> Path {
        self.root.clone().join(LOG_FOLDER)
    }

    /// The local path of a file under the table's root, if the table is local and access is
    /// allowed.
    pub(crate) fn allowed_disk_path(&self, path: &Path) -> Option<std::path::PathBuf> {
        let url = self.log_file(path).ok()?.url;
        self.stores.check_allowed(&url).ok()?;
        url.to_file_path().ok()
    }

    /// A file under the table's root, from its path in the store.
    pub(crate) fn log_file(&self, path: &Path) -> Result<FileLocation> {
        let relative = path
            .as_ref()
            .strip_prefix(self.root.as_ref())
            .unwrap_or(path.as_ref());
        self.resolve(&encode_path(relative.trim_start_matches('/')))
    }

    /// The URL of a file in `_delta_log`, for error messages.
    pub fn describe(&self, log_file: &Path) -> String {
        format!(
            "{}_delta_log/{}",
            self.url,
            log_file.filename().unwrap_or_default()
        )
    }
}

impl fmt::Display for TableLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.as_str().trim_end_matches('/'))
    }
}

/// Turns a file's path relative to the table's root into the URI that the log holds.
pub fn encode_path(relative: &str) -> String {
    utf8_percent_encode(relative, ESCAPED_IN_PATHS).to_string()
}

/// Normalizes a path of the log for comparison. Writers escape paths differently, so `a%3D1/f` and
/// `a=1/f` must be the same file, as must `file:/t/f` and `file:///t/f`.
pub fn canonical_path(log_path: &str) -> Cow<'_, str> {
    let path = match log_path.strip_prefix("file:") {
        Some(local) if local.starts_with("///") => &local[2..],
        Some(local) if local.starts_with('/') => local,
        _ => log_path,
    };
    if !path.contains('%') {
        return path.into();
    }
    percent_decode_str(path)
        .decode_utf8()
        .unwrap_or(path.into())
}

/// Whether a path of the log is absolute, rather than relative to the table's root.
pub fn is_absolute(log_path: &str) -> bool {
    log_path.starts_with('/') || has_scheme(log_path)
}

fn has_scheme(log_path: &str) -> bool {
    log_path.split_once(":/").is_some_and(|(scheme, _)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    })
}

/// An Azure container is the user in `abfss://container@account`, and the host in `az://container`.
fn bucket(url: &Url) -> &str {
    Some(url.username())
        .filter(|name| !name.is_empty())
        .or(url.host_str())
        .unwrap_or_default()
}

fn store_path(url: &Url) -> Result<Path> {
    Path::from_url_path(url.path()).map_err(|error| invalid(url.as_str(), error))
}

fn invalid(path: &str, reason: impl Display) -> Error {
    err!(
        DELTA_INVALID_PATH,
        "`{path}` is not a usable path: {reason}"
    )
}
