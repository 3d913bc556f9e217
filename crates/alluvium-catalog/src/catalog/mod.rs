//! The catalog that a warehouse keeps in a log of its own.

mod annotations;
mod dropped;
mod loans;
mod namespaces;
mod routines;
mod tables;
mod volumes;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use alluvium_error::Result;
use async_trait::async_trait;
use futures::lock::Mutex;
use object_store::ObjectStore;
use url::Url;

pub use self::dropped::UNDROP_PERIOD;
use crate::format::Record;
use crate::log::Log;
use crate::state::State;
use crate::{Annotating, Catalog, Loans, MANAGED_FOLDER, Namespace, Routines, Undropping, Volumes};

/// A [`Catalog`] stored as an append-only log in the warehouse's `_catalog` folder.
#[derive(Debug)]
pub struct LogCatalog {
    log: Log,
    root: Url,
    /// The folder of the managed tables, with a final slash.
    tables: Url,
    /// The last state read. An operation moves it out while updating it, so a failure or a
    /// cancellation leaves an empty cache instead of a half-applied one.
    cache: Mutex<Cache>,
    /// How many refreshes of the cache have begun.
    refreshes: AtomicU64,
}

#[derive(Debug, Default)]
struct Cache {
    state: State,
    /// The number of the refresh that gave it, from 1.
    refresh: u64,
}

#[async_trait]
impl Catalog for LogCatalog {
    async fn exists(&self) -> Result<bool> {
        self.read(|state| state.position().is_some()).await
    }

    fn undropping(self: Arc<Self>) -> Option<Arc<dyn Undropping>> {
        Some(self)
    }

    fn routines(self: Arc<Self>) -> Option<Arc<dyn Routines>> {
        Some(self)
    }

    fn volumes(self: Arc<Self>) -> Option<Arc<dyn Volumes>> {
        Some(self)
    }

    fn annotating(self: Arc<Self>) -> Option<Arc<dyn Annotating>> {
        Some(self)
    }

    fn lending(self: Arc<Self>) -> Option<Arc<dyn Loans>> {
        Some(self)
    }
}

impl LogCatalog {
    /// Touches no file; the warehouse's folder appears with the first table.
    pub fn new(store: Arc<dyn ObjectStore>, warehouse: Url) -> Result<Self> {
        let log = Log::new(store, &warehouse)?;
        let mut tables = warehouse.clone();
        tables.set_path(&format!(
            "{}/{MANAGED_FOLDER}",
            warehouse.path().trim_end_matches('/')
        ));
        let cache = Mutex::default();
        Ok(Self {
            log,
            root: warehouse,
            tables,
            cache,
            refreshes: AtomicU64::new(0),
        })
    }

    /// The location of `namespace`, or else of its catalog, or else the warehouse.
    fn home_of(&self, state: &State, namespace: &Namespace) -> Result<Url> {
        let names = [namespace, &Namespace::catalog(&namespace.catalog)];
        match names
            .into_iter()
            .find_map(|name| state.namespaces.get(name)?.location.as_ref())
        {
            Some(location) => Ok(Url::parse(location)?),
            None => Ok(self.root.clone()),
        }
    }

    /// Looks at the latest state. Callers that wait together share one refresh: any that begins
    /// after a call sees all that was committed before it.
    async fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T> {
        let begun = self.refreshes.load(SeqCst);
        let mut cache = self.cache.lock().await;
        if cache.refresh <= begun {
            self.refresh(&mut cache).await?;
        }
        Ok(look(&cache.state))
    }

    async fn refresh(&self, cache: &mut Cache) -> Result<()> {
        let refresh = self.refreshes.fetch_add(1, SeqCst) + 1;
        let state = self.log.refresh(std::mem::take(cache).state).await?;
        *cache = Cache { state, refresh };
        Ok(())
    }

    /// Commits the records that `decide` returns for the latest state. If another writer commits
    /// first, calls `decide` again on the new state. The retries are unbounded, since each means
    /// that another writer made progress.
    async fn change<T>(&self, decide: impl Fn(&State) -> Result<(Vec<Record>, T)>) -> Result<T> {
        let mut cache = self.cache.lock().await;
        loop {
            self.refresh(&mut cache).await?;
            let (records, outcome) = decide(&cache.state)?;
            if records.is_empty() {
                return Ok(outcome);
            }
            let Cache { state, refresh } = std::mem::take(&mut *cache);
            let (state, won) = self.log.append(state, records).await?;
            *cache = Cache { state, refresh };
            if won {
                return Ok(outcome);
            }
        }
    }
}
