//! A session's object stores: the local disk, stores that the host application registered with
//! DataFusion, and cloud stores, which are configured by environment variables and `SET`.

#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
mod cloud;
mod confined;
mod guarded;
mod names;
mod options;
mod secrets;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use alluvium_catalog::Move;
use alluvium_error::Result;
use alluvium_log::{DurableLocalStore, LOG_FOLDER, StoreRegistry, TableLocation};
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use parking_lot::{Mutex, RwLock};
use url::{Position, Url};

pub use self::confined::Roots;
use self::guarded::Guarded;
pub use self::names::{INSTANCE_CREDENTIALS, check_setting, is_setting};
pub use self::options::StoreOptions;
use self::secrets::Secrets;
pub use self::secrets::{
    SECRET_PREFIX, check_records_no_secret, is_secret, is_signed, secret_in, shown,
};

/// Finds the store for a URL, and caches it. A store that the host registered takes precedence over
/// building one, except for `file:` URLs.
pub struct Stores {
    runtime: Arc<RuntimeEnv>,
    local: Arc<dyn ObjectStore>,
    remote: Mutex<Remote>,
    /// The allowed folders. `None` allows every path.
    roots: Option<Roots>,
    moves: RwLock<Vec<Move>>,
}

#[derive(Default)]
struct Remote {
    options: StoreOptions,
    /// The stores opened so far, by root URL such as `s3://bucket`.
    open: HashMap<String, Arc<Guarded>>,
}

impl Stores {
    pub fn new(runtime: Arc<RuntimeEnv>, roots: Option<Roots>) -> Self {
        Self {
            runtime,
            roots,
            local: Arc::new(DurableLocalStore::new()),
            remote: Mutex::default(),
            moves: RwLock::default(),
        }
    }

    /// Records the folders that have moved, so that the absolute paths in a shallow clone's log are
    /// redirected to the new locations.
    pub(crate) fn set_moves(&self, moves: Vec<Move>) {
        *self.moves.write() = moves;
    }

    /// Sets the options, and returns whether they changed. If so, the cached stores are dropped,
    /// and the caller must drop whatever still holds one.
    pub fn configure(&self, options: StoreOptions) -> bool {
        let mut remote = self.remote.lock();
        let differs = remote.options != options;
        if differs {
            *remote = Remote {
                options,
                open: HashMap::new(),
            };
        }
        differs
    }

    /// Does ahead of time what the first commit to the store of `table` would have to wait for.
    pub(crate) async fn prepare_commit(&self, table: &TableLocation) {
        let root = &table.url()[..Position::BeforePath];
        let Some(store) = self.remote.lock().open.get(root).cloned() else {
            return;
        };
        store
            .probe_early(table.root().clone().join(LOG_FOLDER))
            .await;
    }

    fn open(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if url.scheme() == "file" {
            return Ok(Arc::clone(&self.local));
        }
        let (root, mut remote) = (&url[..Position::BeforePath], self.remote.lock());
        let hosts = self.runtime.object_store_registry.get_store(url).ok();
        if let Some(open) = remote.open.get(root)
            && hosts.as_ref().is_none_or(|store| open.wraps(store))
        {
            return Ok(Arc::clone(open) as _);
        }
        let config = remote.options.for_url(url)?;
        let secrets = Secrets::of(&config);
        let inner = match hosts {
            Some(store) => store,
            None => build(url, &config, remote.options.instance_credentials)
                .map_err(|error| secrets.scrub(error))?
                .ok_or_else(|| alluvium_log::errors::no_store(url))?,
        };
        let store = Arc::new(Guarded::new(root, inner, secrets));
        remote.open.insert(root.to_owned(), Arc::clone(&store));
        Ok(store)
    }
}

impl StoreRegistry for Stores {
    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let store = self.open(url)?;
        Ok(match &self.roots {
            Some(roots) => roots.confine(store, url),
            None => store,
        })
    }

    fn check_allowed(&self, url: &Url) -> Result<()> {
        self.roots.as_ref().map_or(Ok(()), |roots| roots.check(url))
    }

    fn moved(&self, table: &Url, file: &Url) -> Option<Url> {
        let moves = self.moves.read();
        let mut own = moves.iter().filter(|moved| moved.borrower == *table);
        own.find_map(|moved| {
            let name = file.as_str().strip_prefix(moved.from.as_str())?;
            Url::parse(&format!("{}{name}", moved.to)).ok()
        })
    }
}

#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
use self::cloud::build;

#[cfg(not(any(feature = "aws", feature = "azure", feature = "gcp")))]
fn build(
    _: &Url,
    _: &options::Config,
    _: bool,
) -> object_store::Result<Option<Arc<dyn ObjectStore>>> {
    Ok(None)
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}
