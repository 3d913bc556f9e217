//! Warehouse tables and paths, laid under the host's own schemas.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_catalog::{Content, DEFAULT_CATALOG, DEFAULT_SCHEMA, QualifiedName};
use alluvium_engine::live::{LiveTable, drops};
use alluvium_warehouse::{PATH_SCHEMA, TableId, folder_url};
use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use itertools::Itertools;
use parking_lot::Mutex;

use super::dropping::Owner;
use super::unusable::Unusable;
use crate::errors;

/// Makes `t`, `main.schema.t` and ``delta.`path` `` resolve.
pub(super) fn register(state: &SessionState, owner: &Arc<Owner>) {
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
                owner: Arc::clone(owner),
            });
            catalogs.register_catalog(catalog_name.to_owned(), Arc::clone(&created));
            created
        });
        // A catalog of the host's own making may take no schemas; `main` then serves alone.
        if let Err(error) = catalog.register_schema(
            schema_name,
            Overlay::over(catalog.schema(schema_name), owner, own_name),
        ) {
            tracing::debug!("no Delta tables in {catalog_name}.{schema_name}: {error}");
        }
    }
}

/// The table of this name, if the host itself has put one there.
pub(crate) async fn own_table(
    state: &SessionState,
    name: TableReference,
) -> Result<Option<Arc<dyn TableProvider>>> {
    match state.schema_for_ref(name.clone()) {
        Ok(schema) => own_part(&schema).table(name.table()).await,
        Err(_) => Ok(None),
    }
}

/// The tables of `schema` that the host itself put there.
fn own_part(schema: &Arc<dyn SchemaProvider>) -> &Arc<dyn SchemaProvider> {
    schema
        .downcast_ref::<Overlay>()
        .map_or(schema, |overlay| &overlay.host)
}

/// A catalog cannot wait to learn which schemas the warehouse has, so it offers every name.
#[derive(Debug)]
struct AnySchema {
    known: MemoryCatalogProvider,
    owner: Arc<Owner>,
}

impl CatalogProvider for AnySchema {
    fn schema_names(&self) -> Vec<String> {
        self.known.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        if self.known.schema(name).is_none() {
            self.known
                .register_schema(name, Overlay::over(None, &self.owner, name))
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

/// The host's tables come first, and only they can be registered here.
#[derive(Debug)]
struct Overlay {
    host: Arc<dyn SchemaProvider>,
    owner: Arc<Owner>,
    /// The warehouse's name for it.
    schema: String,
    /// The warehouse's tables and views found here, since `deregister_table` cannot wait for the catalog.
    opened: Mutex<HashMap<String, (TableId, TableType)>>,
}

impl Overlay {
    fn over(host: Option<Arc<dyn SchemaProvider>>, owner: &Arc<Owner>, schema: &str) -> Arc<Self> {
        Arc::new(Self {
            host: host
                .as_ref()
                .map(own_part)
                .cloned()
                .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new())),
            owner: Arc::clone(owner),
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
        let warehouse = &self.owner.session.warehouse;
        let table: Arc<dyn TableProvider> = match warehouse.content(&id).await? {
            Some(Content::Delta(folder)) => LiveTable::open(warehouse, id.clone(), folder).await?,
            Some(Content::View(_)) => Arc::new(Unusable(TableType::View)),
            Some(_) => Arc::new(Unusable(TableType::Base)),
            None => {
                self.opened.lock().remove(name);
                return Ok(None);
            }
        };
        (self.opened.lock()).insert(name.to_owned(), (id, table.table_type()));
        drops::note_lookup(name, &table);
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
        let (is_drop, opened) = (
            drops::is_under_way(name),
            self.opened.lock().get(name).cloned(),
        );
        match opened.filter(|_| !self.host.table_exist(name)) {
            None => self.host.deregister_table(name),
            Some((id, kind)) if is_drop => {
                self.owner.drop_now(&id, kind)?;
                self.opened.lock().remove(name);
                Ok(None)
            }
            Some(_) => {
                let what = "Replacing or deregistering a table or view of the warehouse";
                Err(errors::needs_delta_sql(what).into())
            }
        }
    }
}
