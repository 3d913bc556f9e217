//! Warehouse tables and paths, laid under the host's own schemas.

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_catalog::QualifiedName;
use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use itertools::Itertools;
use parking_lot::Mutex;

use super::LiveTable;
use crate::error::Error;
use crate::warehouse::{
    DEFAULT_CATALOG, DEFAULT_SCHEMA, PATH_SCHEMA, TableId, Warehouse, folder_url,
};

/// Makes `t`, `main.default.t` and ``delta.`path` `` resolve.
pub(super) fn register(state: &SessionState, warehouse: &Arc<Warehouse>) {
    let host = &state.config_options().catalog;
    let places = [
        (DEFAULT_CATALOG, DEFAULT_SCHEMA, Names::Warehouse),
        (DEFAULT_CATALOG, PATH_SCHEMA, Names::Paths),
        (
            host.default_catalog.as_str(),
            host.default_schema.as_str(),
            Names::Warehouse,
        ),
        (host.default_catalog.as_str(), PATH_SCHEMA, Names::Paths),
    ];
    let catalogs = state.catalog_list();
    for (catalog_name, schema_name, names) in places.into_iter().unique() {
        let catalog = catalogs.catalog(catalog_name).unwrap_or_else(|| {
            let created: Arc<dyn CatalogProvider> = Arc::new(MemoryCatalogProvider::new());
            catalogs.register_catalog(catalog_name.to_owned(), Arc::clone(&created));
            created
        });
        let overlay = Overlay {
            host: catalog
                .schema(schema_name)
                .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new())),
            warehouse: Arc::clone(warehouse),
            names,
            opened: Mutex::default(),
        };
        // A catalog of the host's own making may take no schemas; `main` then serves alone.
        if let Err(error) = catalog.register_schema(schema_name, Arc::new(overlay)) {
            tracing::debug!("no Delta tables in {catalog_name}.{schema_name}: {error}");
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Names {
    Warehouse,
    Paths,
}

/// The host's tables come first, and only they can be registered and deregistered here.
#[derive(Debug)]
struct Overlay {
    host: Arc<dyn SchemaProvider>,
    warehouse: Arc<Warehouse>,
    names: Names,
    /// The Delta tables found here, since `deregister_table` cannot wait for the catalog.
    opened: Mutex<HashSet<String>>,
}

#[async_trait]
impl SchemaProvider for Overlay {
    /// This cannot wait for the catalog, so it lists the host's tables only.
    fn table_names(&self) -> Vec<String> {
        self.host.table_names()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.host.table_exist(name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(table) = self.host.table(name).await? {
            return Ok(Some(table));
        }
        let id = match self.names {
            Names::Paths => TableId::Path(folder_url(name)?),
            Names::Warehouse => {
                TableId::Named(QualifiedName::new(DEFAULT_CATALOG, DEFAULT_SCHEMA, name))
            }
        };
        let Some(entry) = self.warehouse.entry(&id).await? else {
            self.opened.lock().remove(name);
            return Ok(None);
        };
        let table = LiveTable::open(&self.warehouse, id, entry).await?;
        self.opened.lock().insert(name.to_owned());
        Ok(Some(table))
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.host.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if !self.host.table_exist(name) && self.opened.lock().contains(name) {
            return Err(Error::NeedsDeltaSql("Dropping a Delta table").into());
        }
        self.host.deregister_table(name)
    }
}
