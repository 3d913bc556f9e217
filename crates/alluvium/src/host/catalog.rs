//! Warehouse tables and paths, laid under the host's own schemas.

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_catalog::{Content, DEFAULT_CATALOG, DEFAULT_SCHEMA, QualifiedName};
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
use crate::warehouse::{PATH_SCHEMA, TableId, Warehouse, folder_url};

/// Makes `t`, `main.schema.t` and ``delta.`path` `` resolve.
pub(super) fn register(state: &SessionState, warehouse: &Arc<Warehouse>) {
    let host = &state.config_options().catalog;
    let places = [
        (DEFAULT_CATALOG, DEFAULT_SCHEMA, DEFAULT_SCHEMA),
        (DEFAULT_CATALOG, PATH_SCHEMA, PATH_SCHEMA),
        (
            host.default_catalog.as_str(),
            host.default_schema.as_str(),
            DEFAULT_SCHEMA,
        ),
        (host.default_catalog.as_str(), PATH_SCHEMA, PATH_SCHEMA),
    ];
    let catalogs = state.catalog_list();
    for (catalog_name, schema_name, own_name) in places.into_iter().unique() {
        let catalog = catalogs.catalog(catalog_name).unwrap_or_else(|| {
            let created: Arc<dyn CatalogProvider> = Arc::new(AnySchema {
                known: MemoryCatalogProvider::new(),
                warehouse: Arc::clone(warehouse),
            });
            catalogs.register_catalog(catalog_name.to_owned(), Arc::clone(&created));
            created
        });
        // A catalog of the host's own making may take no schemas; `main` then serves alone.
        if let Err(error) = catalog.register_schema(
            schema_name,
            Overlay::over(catalog.schema(schema_name), warehouse, own_name),
        ) {
            tracing::debug!("no Delta tables in {catalog_name}.{schema_name}: {error}");
        }
    }
}

/// The tables of `schema` that the host itself put there.
pub(crate) fn own_part(schema: &Arc<dyn SchemaProvider>) -> &Arc<dyn SchemaProvider> {
    schema
        .downcast_ref::<Overlay>()
        .map_or(schema, |overlay| &overlay.host)
}

/// A catalog cannot wait to learn which schemas the warehouse has, so it offers every name.
#[derive(Debug)]
struct AnySchema {
    known: MemoryCatalogProvider,
    warehouse: Arc<Warehouse>,
}

impl CatalogProvider for AnySchema {
    fn schema_names(&self) -> Vec<String> {
        self.known.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        if self.known.schema(name).is_none() {
            self.known
                .register_schema(name, Overlay::over(None, &self.warehouse, name))
                .ok()?;
        }
        self.known.schema(name)
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.known.register_schema(name, schema)
    }
}

/// The host's tables come first, and only they can be registered and deregistered here.
#[derive(Debug)]
struct Overlay {
    host: Arc<dyn SchemaProvider>,
    warehouse: Arc<Warehouse>,
    /// The warehouse's name for it.
    schema: String,
    /// The Delta tables found here, since `deregister_table` cannot wait for the catalog.
    opened: Mutex<HashSet<String>>,
}

impl Overlay {
    fn over(
        host: Option<Arc<dyn SchemaProvider>>,
        warehouse: &Arc<Warehouse>,
        schema: &str,
    ) -> Arc<Self> {
        Arc::new(Self {
            host: host
                .as_ref()
                .map(own_part)
                .cloned()
                .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new())),
            warehouse: Arc::clone(warehouse),
            schema: schema.to_owned(),
            opened: Mutex::default(),
        })
    }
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
        let id = match self.schema.as_str() {
            PATH_SCHEMA => TableId::Path(folder_url(name)?),
            schema => TableId::Named(QualifiedName::new(DEFAULT_CATALOG, schema, name)),
        };
        let table = match self.warehouse.content(&id).await? {
            Some(Content::Delta(folder)) => LiveTable::open(&self.warehouse, id, folder).await?,
            Some(_) => {
                return Err(Error::NeedsDeltaSql(
                    "Using the warehouse's views and tables of plain files",
                )
                .into());
            }
            None => {
                self.opened.lock().remove(name);
                return Ok(None);
            }
        };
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
