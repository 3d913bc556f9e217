//! Finding the object store of a table.

use std::sync::Arc;

use alluvium_log::{StoreRegistry, TableLocation};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use url::Url;

/// The extension of a session's configuration through which plan nodes reach its stores.
/// DataFusion's own registry will not do: sessions with different credentials may share it.
#[derive(Debug)]
pub struct SessionStores(pub Arc<dyn StoreRegistry>);

pub fn table_location(context: &TaskContext, url: &Url) -> Result<TableLocation> {
    let stores = context.session_config().get_extension::<SessionStores>();
    let stores =
        stores.ok_or_else(|| internal_datafusion_err!("this session has no Delta stores"))?;
    TableLocation::new(url.clone(), Arc::clone(&stores.0)).map_err(Into::into)
}
