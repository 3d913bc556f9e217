//! A session's catalog, stores and cached Delta logs. The submodules track the files that shallow
//! clones read, and purge dropped tables.

mod clones;
mod mapping;
mod needed;
mod notes;
mod private;
mod purge;
mod room;
mod temporary;

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_catalog::{
    Annotating, Catalog, Content, Entry, Folder, Loan, Loans, LogCatalog, MANAGED_FOLDER,
    Namespace, QualifiedName, Routines, Undropping, VOLUME_FOLDER, split_managed_volume,
};
use alluvium_error::{Kind, bail, err};
use alluvium_log::{Clock, DeltaLog, TableLocation};
use datafusion::error::Result;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

pub use self::clones::manages;
pub use self::mapping::{Mapped, mount_path};
pub use self::needed::Needed;
pub use self::notes::{Claim, Note};
pub use self::room::is_out_of_space;
pub use self::temporary::TemporaryFolder;
use crate::folders;
use crate::names::TableId;
use crate::stores::{StoreOptions, Stores};

/// Past this many, the cached snapshots of tables that no statement is using are dropped.
const MAX_IDLE_LOGS: usize = 256;

/// Resolves table names and URLs to Delta logs, and caches one log per table.
#[derive(Debug)]
pub struct Warehouse {
    /// The folder of the catalog and the managed tables. Without it, tables can only be named by
    /// path.
    pub root: Option<Url>,
    pub clock: Arc<dyn Clock>,
    stores: Arc<Stores>,
    /// Opened on first use, so that `SET` can supply credentials first.
    catalog: Mutex<Option<Arc<dyn Catalog>>>,
    logs: Mutex<HashMap<Url, Arc<DeltaLog>>>,
}

impl Warehouse {
    pub fn new(root: Option<Url>, stores: Arc<Stores>, clock: Arc<dyn Clock>) -> Self {
        Self {
            root,
            clock,
            stores,
            catalog: Mutex::default(),
            logs: Mutex::default(),
        }
    }

    /// Applies store options. If they changed, the catalog and the logs are reopened on next use.
    pub fn configure_stores(&self, options: StoreOptions) {
        if self.stores.configure(options) {
            *self.catalog.lock() = None;
            self.logs.lock().clear();
        }
    }

    /// The current time in epoch milliseconds, as the catalog records it.
    pub fn now_ms(&self) -> u64 {
        self.clock.now_millis().unsigned_abs()
    }

    pub fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(self.try_catalog()?.ok_or_else(|| {
            err!(
                ALLUVIUM_NO_WAREHOUSE,
                "this session has no warehouse to keep named tables in; give it one, or name the \
             table as delta.`path`"
            )
        })?)
    }

    /// The catalog, or `None` if the session has no warehouse folder.
    pub fn try_catalog(&self) -> Result<Option<Arc<dyn Catalog>>> {
        let mut catalog = self.catalog.lock();
        if let (None, Some(root)) = (&*catalog, &self.root) {
            let store = Arc::clone(self.location(root)?.store());
            *catalog = Some(Arc::new(LogCatalog::new(store, root.clone())?));
        }
        Ok(catalog.clone())
    }

    /// The catalog, if it supports `UNDROP`.
    pub fn undropping(&self) -> Result<Option<Arc<dyn Undropping>>> {
        Ok(self.try_catalog()?.and_then(Catalog::undropping))
    }

    /// The tables that `UNDROP` can restore, the most recently dropped first.
    pub async fn dropped(&self) -> Result<Vec<Entry>> {
        match self.undropping()? {
            Some(catalog) => Ok(catalog.dropped(self.now_ms()).await?),
            None => Ok(Vec::new()),
        }
    }

    /// The catalog, if it stores functions and procedures.
    pub fn routines(&self) -> Result<Option<Arc<dyn Routines>>> {
        Ok(self.try_catalog()?.and_then(Catalog::routines))
    }

    /// The catalog, if it records shallow clones.
    pub fn lending(&self) -> Result<Option<Arc<dyn Loans>>> {
        Ok(self.try_catalog()?.and_then(Catalog::lending))
    }

    /// The catalog's records of which shallow clones read files in which folders.
    pub async fn loans(&self) -> Result<Vec<Loan>> {
        match self.lending()? {
            Some(catalog) => Ok(catalog.loans().await?),
            None => Ok(Vec::new()),
        }
    }

    /// Looks up the table or view `id`. A path always resolves to a Delta table, without checking
    /// that one exists there.
    pub async fn content(&self, id: &TableId) -> Result<Option<Content>> {
        let name = match id {
            TableId::Path(url) => {
                return Ok(Some(Content::Delta(Folder {
                    location: url.clone(),
                    managed: false,
                })));
            }
            TableId::Named(name) => name,
        };
        let Some(catalog) = self.try_catalog()? else {
            return Ok(None);
        };
        let entry = catalog.get(name).await?;
        if let Some(loans) = catalog.lending() {
            self.follow_moves(loans.as_ref()).await;
        }
        Ok(entry.map(|entry| entry.content))
    }

    /// Tells the stores which folders have moved, so that shallow clones still find their sources'
    /// files after the warehouse is relocated.
    async fn follow_moves(&self, catalog: &dyn Loans) {
        // After a failed read the catalog has no state, and gives `None`. The known moves are then
        // kept, as a running scan may rely on them.
        if let Some(moves) = catalog.moves().await {
            self.stores.set_moves(moves);
        }
    }

    pub async fn entries(&self, namespace: &Namespace) -> Result<Vec<Entry>> {
        match self.try_catalog()? {
            Some(catalog) => catalog.list(namespace).await.map_err(Into::into),
            None => Ok(Vec::new()),
        }
    }

    pub fn annotating(&self) -> Result<Option<Arc<dyn Annotating>>> {
        Ok(self.try_catalog()?.and_then(Catalog::annotating))
    }

    /// The folders whose contents a `DROP` deletes, in the warehouse and in the locations of its schemas and catalogs.
    async fn managed_roots(&self) -> Result<Vec<Url>> {
        let names = [MANAGED_FOLDER, VOLUME_FOLDER, temporary::TEMPORARY_FOLDER];
        let mut roots = Vec::from_iter(
            names
                .iter()
                .filter_map(|name| self.root.as_ref()?.join(name).ok()),
        );
        // A table that is named by its path must stay usable while the catalog is damaged.
        if let Ok(Some(catalog)) = self.try_catalog() {
            roots.extend(catalog.managed_roots().await.unwrap_or_default());
        }
        Ok(roots)
    }

    /// Refuses an external table where a `DROP` of something else would delete its files. Only a
    /// table without a name may lie in a managed volume, as one of its files.
    pub async fn check_apart(&self, folder: &Folder, is_named: bool) -> Result<()> {
        if folder.managed {
            return Ok(());
        }
        let is_in_volume =
            split_managed_volume(folders::real_url(&folder.location).as_str()).is_some();
        if (is_named || !is_in_volume)
            && self
                .managed_roots()
                .await?
                .iter()
                .any(|root| folders::contains(root, &folder.location))
        {
            bail!(
                LOCATION_OVERLAP,
                "{} lies among the warehouse's managed tables or volumes, whose folders DROP deletes; choose another",
                folder.location
            );
        }
        Ok(())
    }

    /// Gives a table whose files are written its name in the catalog. If the name is taken or its
    /// schema is gone, a managed folder is deleted again. After any other error it stays, since the
    /// entry may have been written.
    pub async fn register(&self, name: &QualifiedName, content: &Content) -> Result<()> {
        let named = self.catalog()?.create(name, content, self.now_ms()).await;
        if let (Err(error), Some(folder)) = (&named, content.folder())
            && matches!(error.class().kind(), Kind::AlreadyExists | Kind::NotFound)
        {
            self.discard(folder).await?;
        }
        Ok(named?)
    }

    /// The names of the managed folders below `folder`, whose files are not `folder`'s own.
    pub async fn managed_folders_below(&self, folder: &Url) -> Result<Vec<String>> {
        Ok(names_below(folder, &self.managed_roots().await?))
    }

    /// The same, with the folders of external volumes.
    pub async fn foreign_folders_below(&self, folder: &Url) -> Result<Vec<String>> {
        let mut roots = self.managed_roots().await?;
        if let Ok(catalog) = self.volumes() {
            for (name, _) in catalog
                .namespaces()
                .await
                .unwrap_or_default()
                .iter()
                .filter(|(name, _)| name.schema.is_none())
            {
                roots.extend(
                    catalog
                        .volumes_in(name)
                        .await?
                        .into_iter()
                        .map(|volume| volume.folder.location),
                );
            }
        }
        Ok(names_below(folder, &roots))
    }

    pub fn location(&self, url: &Url) -> Result<TableLocation> {
        TableLocation::new(url.clone(), Arc::clone(&self.stores) as _).map_err(Into::into)
    }

    /// Readies the store for a commit to `table`, which may begin before this ends.
    pub async fn prepare_commit(&self, table: &TableLocation) {
        self.stores.prepare_commit(table).await;
    }

    /// The session's shared log of the table at `url`. The log caches its latest snapshot.
    pub fn log(&self, url: &Url) -> Result<Arc<DeltaLog>> {
        let mut logs = self.logs.lock();
        if let Some(log) = logs.get(url) {
            return Ok(Arc::clone(log));
        }
        if logs.len() >= MAX_IDLE_LOGS {
            logs.retain(|_, log| Arc::strong_count(log) > 1);
        }
        let log = DeltaLog::with_clock(self.location(url)?, Arc::clone(&self.clock));
        logs.insert(url.clone(), Arc::clone(&log));
        Ok(log)
    }

    /// Cleans up after a table that is not, or no longer, in the catalog: a managed table's folder
    /// is deleted, and an external one is left alone.
    pub async fn discard(&self, folder: &Folder) -> Result<()> {
        if folder.managed {
            // Freeing the disk space matters more than a leftover note, so a failure is ignored.
            _ = self.end_loans(folder).await;
            self.logs.lock().remove(&folder.location);
            folders::delete_all(&self.location(&folder.location)?).await?;
        }
        Ok(())
    }
}

fn names_below(folder: &Url, others: &[Url]) -> Vec<String> {
    let folder = folders::real_url(folder);
    let name = |other: &Url| {
        let other = folders::real_url(other);
        let name = other.as_str().strip_prefix(folder.as_str())?;
        Some(
            percent_decode_str(name.trim_end_matches('/'))
                .decode_utf8_lossy()
                .into_owned(),
        )
    };
    others.iter().filter_map(name).collect()
}
