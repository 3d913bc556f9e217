//! The table that the host holds. It may outlive many commits, in a view or a registration.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use alluvium_catalog::Folder;
use alluvium_error::bail;
use alluvium_exec::scan::DeltaScan;
use alluvium_log::{DeltaLog, Snapshot};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{
    CreateExternalTable, Expr, LogicalPlan, TableProviderFilterPushDown, TableSource, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use url::Url;

use super::dropping;
use crate::errors;
use crate::table::Table;
use crate::warehouse::{TableId, Warehouse, folder_url};

/// Plans are made against the schema that the table had when it was opened, and run against its
/// newest rows.
///
/// `delete_from` and `update` keep DataFusion's refusals: they get their filters from the
/// optimized plan, which may have lost them. [`TakeOverDml`](super::dml::TakeOverDml) does the work.
#[derive(Debug, Clone)]
pub(crate) struct LiveTable {
    opened: Table,
    scan: DeltaScan,
}

const OMITTED_KEY: &str = "alluvium.omitted";

/// What DataFusion plans for a column that an INSERT leaves out. The table's rules then fill it.
static OMITTED: LazyLock<Expr> = LazyLock::new(|| {
    let mark = HashMap::from([(OMITTED_KEY.to_owned(), String::new())]);
    Expr::Literal(ScalarValue::Null, Some(mark.into()))
});

pub(super) fn is_omitted(value: &Expr) -> bool {
    value.exists(|part| Ok(*part == *OMITTED)).unwrap_or(false)
}

/// The snapshot that one run uses for each table.
pub(crate) type Snapshots = HashMap<Url, Arc<Snapshot>>;

impl LiveTable {
    pub(super) async fn open(
        warehouse: &Warehouse,
        id: TableId,
        folder: Folder,
    ) -> Result<Arc<Self>> {
        let log = warehouse.log(&folder.location)?;
        let snapshot = log.latest().await?;
        Ok(Arc::new(Self::new(Table {
            id,
            managed: folder.managed,
            log,
            snapshot,
        })))
    }

    pub fn new(opened: Table) -> Self {
        Self {
            scan: DeltaScan::new(Arc::clone(&opened.snapshot)),
            opened,
        }
    }

    pub(super) fn of(source: &Arc<dyn TableSource>) -> Option<Self> {
        source_as_provider(source)
            .ok()?
            .downcast_ref::<Self>()
            .cloned()
    }

    pub fn log(&self) -> &Arc<DeltaLog> {
        &self.opened.log
    }

    pub(super) async fn current(&self, snapshots: &mut Snapshots) -> Result<Table> {
        let url = self.log().location().url();
        let snapshot = match snapshots.get(url) {
            Some(snapshot) => Arc::clone(snapshot),
            None => self.log().latest().await?,
        };
        snapshots.insert(url.clone(), Arc::clone(&snapshot));
        let (old, new) = (self.opened.descriptor(), snapshot.table());
        if old.arrow_schema() != new.arrow_schema()
            || old.partition_columns() != new.partition_columns()
        {
            bail!(
                DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS,
                "the columns of {} have changed since this plan, view or registration was made; \
                 make it again",
                self.opened.id
            );
        }
        Ok(Table {
            snapshot,
            ..self.opened.clone()
        })
    }
}

/// `plan` with each live table fixed at its newest version, the same in all its scans.
pub(crate) async fn pin_snapshots(plan: &LogicalPlan) -> Result<LogicalPlan> {
    pin_to(plan, &mut Snapshots::new()).await
}

pub(crate) async fn pin_to(plan: &LogicalPlan, snapshots: &mut Snapshots) -> Result<LogicalPlan> {
    let mut live = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            live.extend(LiveTable::of(&scan.source));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if live.is_empty() {
        return Ok(plan.clone());
    }
    for table in live {
        table.current(snapshots).await?;
    }
    let pinned = plan.clone().transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(table) = LiveTable::of(&scan.source)
            && let Some(snapshot) = snapshots.get(table.log().location().url())
        {
            scan.source = provider_as_source(Arc::new(DeltaScan::new(Arc::clone(snapshot))));
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    })?;
    Ok(pinned.data)
}

#[async_trait]
impl TableProvider for LiveTable {
    fn schema(&self) -> SchemaRef {
        self.scan.schema()
    }

    fn table_type(&self) -> TableType {
        dropping::note_type_check();
        TableType::Base
    }

    fn get_column_default(&self, _: &str) -> Option<&Expr> {
        Some(&OMITTED)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.scan.supports_filters_pushdown(filters)
    }

    /// Reached only by plans that bypass Alluvium's query planner.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table = self.current(&mut Snapshots::new()).await?;
        DeltaScan::new(table.snapshot)
            .scan(state, projection, filters, limit)
            .await
    }
}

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
        Ok(LiveTable::open(&self.0, TableId::Path(folder.location.clone()), folder).await?)
    }
}
