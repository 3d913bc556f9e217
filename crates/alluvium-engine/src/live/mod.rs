//! The table provider that the host application holds. In a view or a registration it may outlive
//! many commits, so it picks its snapshot each time a physical plan is made.

pub mod drops;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use alluvium_catalog::Folder;
use alluvium_error::bail;
use alluvium_exec::scan::DeltaScan;
use alluvium_exec::{Rereading, Source, source_as};
use alluvium_log::{DeltaLog, TableDescriptor};
use alluvium_warehouse::{TableId, Warehouse};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::table::Table;
use crate::transaction::Transaction;

/// A Delta table that is planned against the schema it had when opened, and scanned at its latest
/// snapshot.
///
/// `TableProvider::delete_from` and `update` are left unimplemented, because they take their
/// filters from the optimized plan, which may have lost them. An analyzer rule that
/// `alluvium::install` adds handles `DELETE` and `UPDATE` instead.
#[derive(Debug, Clone)]
pub struct LiveTable {
    opened: Table,
    scan: DeltaScan,
}

const OMITTED_KEY: &str = "alluvium.omitted";

/// A marked null that serves as every column's default, so that a column which an INSERT omits can
/// be recognised. The table's rules then supply the real value.
static OMITTED: LazyLock<Expr> = LazyLock::new(|| {
    let mark = HashMap::from([(OMITTED_KEY.to_owned(), String::new())]);
    Expr::Literal(ScalarValue::Null, Some(mark.into()))
});

/// Whether `value` is DataFusion's placeholder for a column that an INSERT omits.
pub fn is_omitted(value: &Expr) -> bool {
    value.exists(|part| Ok(*part == *OMITTED)).unwrap_or(false)
}

impl LiveTable {
    pub async fn open(
        warehouse: &Warehouse,
        id: TableId,
        folder: Folder,
    ) -> Result<Arc<dyn TableProvider>> {
        let log = warehouse.log(&folder.location)?;
        let snapshot = log.latest().await?;
        Ok(Self::new(Table {
            id,
            managed: folder.managed,
            log,
            snapshot,
        })
        .into_provider())
    }

    pub fn new(opened: Table) -> Self {
        Self {
            scan: DeltaScan::new(Arc::clone(&opened.snapshot)),
            opened,
        }
    }

    pub fn log(&self) -> &Arc<DeltaLog> {
        &self.opened.log
    }

    /// The table at the snapshot of `transaction`. Fails if its columns or partitioning have
    /// changed since it was opened.
    pub async fn current(&self, transaction: &Transaction) -> Result<Table> {
        let snapshot = transaction.snapshot(self.log()).await?;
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

/// Replaces each [`LiveTable`] in `plan` by a scan of the snapshot that `transaction` sees.
pub async fn pin(plan: &LogicalPlan, transaction: &Transaction) -> Result<LogicalPlan> {
    let mut live = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            live.extend(source_as::<LiveTable>(&scan.source));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if live.is_empty() {
        return Ok(plan.clone());
    }
    for table in live {
        table.current(transaction).await?;
    }
    let snapshots = transaction.snapshots();
    let pinned = plan.clone().transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(table) = source_as::<LiveTable>(&scan.source)
            && let Some(snapshot) = snapshots.get(table.log().location().url())
        {
            scan.source = provider_as_source(DeltaScan::new(Arc::clone(snapshot)).into_provider());
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    })?;
    Ok(pinned.data)
}

#[async_trait]
impl Source for LiveTable {
    fn table(&self) -> Option<&TableDescriptor> {
        Some(self.opened.descriptor())
    }

    fn rereading(&self) -> Rereading {
        Rereading::Newer
    }

    fn schema(&self) -> SchemaRef {
        self.scan.schema()
    }

    fn table_type(&self) -> TableType {
        drops::note_type_check();
        TableType::Base
    }

    fn column_default(&self) -> Option<&Expr> {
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
        let table = self.current(&Transaction::current(state.config())).await?;
        DeltaScan::new(table.snapshot)
            .scan(state, projection, filters, limit)
            .await
    }
}
