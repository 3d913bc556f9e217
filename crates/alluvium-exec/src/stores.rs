//! Finding the object store of a table.

use std::sync::Arc;

use alluvium_log::{LocalStores, StoreRegistry, TableLocation};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use url::Url;

use crate::external;

pub fn table_location(runtime: &Arc<RuntimeEnv>, url: &Url) -> Result<TableLocation> {
    TableLocation::new(url.clone(), Arc::new(RuntimeStores(Arc::clone(runtime)))).map_err(external)
}

/// The host's stores, except for local files: DataFusion's store for those never syncs.
#[derive(Debug)]
struct RuntimeStores(Arc<RuntimeEnv>);

impl StoreRegistry for RuntimeStores {
    fn store(&self, url: &Url) -> alluvium_log::Result<Arc<dyn ObjectStore>> {
        LocalStores.store(url).or_else(|unknown| {
            let registry = &self.0.object_store_registry;
            registry.get_store(url).map_err(|_| unknown)
        })
    }
}
