//! The operations on tables.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::lock::Mutex;
use object_store::ObjectStore;
use url::Url;
use uuid::Uuid;

use crate::format::{Location, Record, Table};
use crate::log::Log;
use crate::state::State;
use crate::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Error, QualifiedName, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableEntry {
    pub location: Url,
    /// Whether the files are the warehouse's own, and go when the table is dropped.
    pub managed: bool,
}

/// Every operation first reads what other processes have written.
#[derive(Debug)]
pub struct Catalog {
    log: Log,
    /// The folder of the managed tables, with a final slash.
    tables: Url,
    /// Taken out while in use, so a failed or cancelled operation leaves nothing half-applied.
    cache: Mutex<State>,
}

impl Catalog {
    /// Touches no file; the warehouse's folder appears with the first table.
    pub fn new(store: Arc<dyn ObjectStore>, warehouse: Url) -> Result<Self> {
        let log = Log::new(store, &warehouse)?;
        let mut tables = warehouse.clone();
        tables.set_path(&format!(
            "{}/tables/",
            warehouse.path().trim_end_matches('/')
        ));
        let cache = Mutex::default();
        Ok(Self { log, tables, cache })
    }

    pub async fn get(&self, name: &QualifiedName) -> Result<Option<TableEntry>> {
        self.read(|state| state.table(name).map(|table| self.entry(table)))
            .await
    }

    /// The names of a schema's tables, in order.
    pub async fn list(&self, catalog: &str, schema: &str) -> Result<Vec<String>> {
        let (catalog, schema) = (catalog.to_lowercase(), schema.to_lowercase());
        check_schema(&catalog, &schema)?;
        let is_in_schema = |table: &&Table| table.catalog == catalog && table.schema == schema;
        self.read(|state| {
            let tables = state.tables().filter(is_in_schema);
            tables.map(|table| table.name.clone()).collect()
        })
        .await
    }

    /// A folder that no table has had, to be filled and then given to [`Self::create_table`].
    pub fn new_managed_location(&self) -> Url {
        self.managed_location(Uuid::new_v4())
    }

    /// Refuses a name that no table can have, before any file is written for it.
    pub fn check_name(&self, name: &QualifiedName) -> Result<()> {
        if name.table.is_empty() {
            return Err(Error::EmptyName);
        }
        check_schema(&name.catalog, &name.schema)
    }

    /// Of several processes that create one name, all but one get [`Error::AlreadyExists`].
    pub async fn create_table(&self, name: QualifiedName, entry: TableEntry) -> Result<()> {
        self.check_name(&name)?;
        let invalid_location = || Error::InvalidManagedLocation {
            url: Box::new(entry.location.clone()),
        };
        let (id, location) = if entry.managed {
            let id = self
                .managed_id(&entry.location)
                .ok_or_else(invalid_location)?;
            (id, Location::Managed)
        } else {
            (Uuid::new_v4(), Location::External(entry.location.clone()))
        };
        self.change(|state| {
            if state.table(&name).is_some() {
                return Err(Error::AlreadyExists { name: name.clone() });
            }
            if state.has_id(id) {
                return Err(invalid_location());
            }
            let table = Table {
                id,
                catalog: name.catalog.clone(),
                schema: name.schema.clone(),
                name: name.table.clone(),
                location: location.clone(),
                created_ms: now_ms(),
            };
            Ok((vec![Record::CreateTable(table)], ()))
        })
        .await
    }

    /// Returns the entry that this call removed. Deleting a managed table's files is up to the
    /// caller.
    pub async fn drop_table(&self, name: &QualifiedName) -> Result<Option<TableEntry>> {
        self.change(|state| {
            let table = state.table(name);
            let record = table.map(|table| Record::DropTable {
                id: table.id,
                dropped_ms: now_ms(),
            });
            Ok((Vec::from_iter(record), table.map(|table| self.entry(table))))
        })
        .await
    }

    async fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T> {
        let mut cache = self.cache.lock().await;
        *cache = self.log.refresh(std::mem::take(&mut cache)).await?;
        Ok(look(&cache))
    }

    /// Commits the records that `decide` gives, asking again whenever another writer is first.
    /// Each lost race is another's success, so this needs no limit.
    async fn change<T>(&self, decide: impl Fn(&State) -> Result<(Vec<Record>, T)>) -> Result<T> {
        let mut cache = self.cache.lock().await;
        loop {
            *cache = self.log.refresh(std::mem::take(&mut cache)).await?;
            let (records, outcome) = decide(&cache)?;
            if records.is_empty() {
                return Ok(outcome);
            }
            let (state, won) = self.log.append(std::mem::take(&mut cache), records).await?;
            *cache = state;
            if won {
                return Ok(outcome);
            }
        }
    }

    fn entry(&self, table: &Table) -> TableEntry {
        TableEntry {
            location: match &table.location {
                Location::Managed => self.managed_location(table.id),
                Location::External(url) => url.clone(),
            },
            managed: table.location == Location::Managed,
        }
    }

    fn managed_location(&self, id: Uuid) -> Url {
        let mut location = self.tables.clone();
        location.set_path(&format!("{}{id}/", self.tables.path()));
        location
    }

    fn managed_id(&self, location: &Url) -> Option<Uuid> {
        let folder = location.path().trim_end_matches('/').rsplit('/').next()?;
        folder
            .parse()
            .ok()
            .filter(|&id| self.managed_location(id) == *location)
    }
}

fn check_schema(catalog: &str, schema: &str) -> Result<()> {
    if (catalog, schema) == (DEFAULT_CATALOG, DEFAULT_SCHEMA) {
        return Ok(());
    }
    Err(Error::SchemaNotFound {
        catalog: catalog.to_owned(),
        schema: schema.to_owned(),
    })
}

fn now_ms() -> u64 {
    let elapsed = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    elapsed.as_millis().try_into().unwrap_or(u64::MAX)
}
