//! Registering a Delta table in the host's catalog.

use std::sync::Arc;

use alluvium_catalog::Folder;
use alluvium_engine::live::LiveTable;
use alluvium_warehouse::{TableId, Warehouse, folder_url};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;

use crate::errors;

/// `CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '...'`, for a table that exists.
#[derive(Debug)]
pub(super) struct Factory(pub Arc<Warehouse>);

#[async_trait]
impl TableProviderFactory for Factory {
    async fn create(
        &self,
        _: &dyn Session,
        sql: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let is_plain = sql.schema.fields().is_empty()
            && sql.table_partition_cols.is_empty()
            && sql.order_exprs.is_empty()
            && sql.options.is_empty()
            && sql.constraints.is_empty()
            && !sql.unbounded;
        let ([location], true) = (sql.locations.as_slice(), is_plain) else {
            return Err(
                errors::needs_delta_sql("Giving a Delta table anything but its LOCATION").into(),
            );
        };
        let folder = Folder {
            location: folder_url(location)?,
            managed: false,
        };
        LiveTable::open(&self.0, TableId::Path(folder.location.clone()), folder).await
    }
}
