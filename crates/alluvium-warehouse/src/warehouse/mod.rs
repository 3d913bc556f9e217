//! The catalog, the stores and the Delta logs of a session, and the files that clones borrow.

mod clones;
mod needed;
mod notes;
mod purge;
mod room;

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_catalog::{
    Catalog, Content, Entry, Folder, Loan, Loans, LogCatalog, Namespace, Undropping,
};
use alluvium_error::{bail, err};
use alluvium_log::{Clock, DeltaLog, TableLocation};
use datafusion::error::Result;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

pub use self::clones::manages;
pub use self::needed::Needed;
pub use self::notes::{Claim, Note};
pub use self::room::is_out_of_space;
use crate::folders;
use crate::names::TableId;
use crate::stores::{StoreOptions, Stores};

/// Past this many, the cached snapshots of tables that no statement is using are dropped.
const MAX_IDLE_LOGS: usize = 256;

#[derive(Debug)]
pub struct Warehouse {
    pub root: Option<Url>,
    pub clock: Arc<dyn Clock>,
    stores: Arc<Stores>,
    /// Opened on first use, so that `SET` can give credentials before.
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

    pub fn configure_stores(&self, options: StoreOptions) {
        if self.stores.configure(options) {
            *self.catalog.lock() = None;
            self.logs.lock().clear();
        }
    }

    /// The time as the catalog records it.
    pub fn now_ms(&self) -> u64 {
        self.clock.now_millis().unsigned_abs()
    }

    pub fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(self.try_catalog()?.ok_or(err!(
            ALLUVIUM_NO_WAREHOUSE,
            "this session has no warehouse to keep named tables in; give it one, or name the \
             table as delta.`path`"
        ))?)
    }

    pub fn try_catalog(&self) -> Result<Option<Arc<dyn Catalog>>> {
        let mut catalog = self.catalog.lock();
        if let (None, Some(root)) = (&*catalog, &self.root) {
            let store = Arc::clone(self.location(root)?.store());
            *catalog = Some(Arc::new(LogCatalog::new(store, root.clone())?));
        }
        Ok(catalog.clone())
    }

    /// The catalog, if it keeps dropped tables.
    pub fn undropping(&self) -> Result<Option<Arc<dyn Undropping>>> {
        Ok(self.try_catalog()?.and_then(Catalog::undropping))
    }

    /// The tables that can be brought back, the last dropped first.
    pub async fn dropped(&self) -> Result<Vec<Entry>> {
        match self.undropping()? {
            Some(catalog) => Ok(catalog.dropped(self.now_ms()).await?),
            None => Ok(Vec::new()),
        }
    }

    /// The catalog, if it records shallow clones.
    pub fn lending(&self) -> Result<Option<Arc<dyn Loans>>> {
        Ok(self.try_catalog()?.and_then(Catalog::lending))
    }

    /// What shallow clones have borrowed, as far as the catalog knows.
    pub async fn loans(&self) -> Result<Vec<Loan>> {
        match self.lending()? {
            Some(catalog) => Ok(catalog.loans().await?),
            None => Ok(Vec::new()),
        }
    }

    /// What a name stands for. A path is always a Delta table's, whether or not one is there.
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

    /// Lets the shallow clones of a warehouse that has moved find their sources' files.
    async fn follow_moves(&self, catalog: &dyn Loans) {
        // A failed read leaves the catalog with no state, and so must not unsettle a running scan.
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

    /// Refuses a table that would go when a managed one is dropped.
    pub fn check_apart(&self, folder: &Folder) -> Result<()> {
        let managed = self
            .root
            .as_ref()
            .and_then(|root| root.join("tables/").ok());
        match !folder.managed
            && managed.is_some_and(|root| folders::contains(&root, &folder.location))
        {
            true => bail!(
                LOCATION_OVERLAP,
                "{} lies among the warehouse's managed tables, whose folders DROP TABLE deletes; \
                 choose another",
                folder.location
            ),
            false => Ok(()),
        }
    }

    /// The name below `folder` of the folder of the managed tables, if it lies there.
    pub fn managed_folder_below(&self, folder: &Url) -> Option<String> {
        let managed = folders::real_url(&self.root.as_ref()?.join("tables/").ok()?);
        let name = managed
            .as_str()
            .strip_prefix(folders::real_url(folder).as_str())?;
        Some(
            percent_decode_str(name.trim_end_matches('/'))
                .decode_utf8_lossy()
                .into_owned(),
        )
    }

    pub fn location(&self, url: &Url) -> Result<TableLocation> {
        TableLocation::new(url.clone(), Arc::clone(&self.stores) as _).map_err(Into::into)
    }

    /// The session's one log of the table at `url`, which keeps its newest snapshot.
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

    /// Lets go of a table that the catalog does not name, deleting its folder if it is managed.
    pub async fn discard(&self, folder: &Folder) -> Result<()> {
        if folder.managed {
            // Room on the disk matters more than a note that stays.
            _ = self.end_loans(folder).await;
            self.logs.lock().remove(&folder.location);
            folders::delete_all(&self.location(&folder.location)?).await?;
        }
        Ok(())
    }
}
