//! The sources of Alluvium's plans. Each says which table it reads, and what a second read gives.
//!
//! DataFusion can only be asked whether a provider is of some concrete type. So a [`Source`] is no
//! provider itself: it enters a plan in one wrapper, and none can be overlooked when conflicts are
//! checked or a statement is run again.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use alluvium_log::TableDescriptor;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::error::Result;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableSource, TableType};
use datafusion::physical_plan::ExecutionPlan;

/// What a source gives when it is scanned a second time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rereading {
    /// Exactly the same rows.
    Same,
    /// The rows that it has by then.
    Newer,
    /// Nothing to rely on: the first scan may have used the rows up.
    Never,
}

impl Rereading {
    pub fn of(scanned: &Arc<dyn TableSource>) -> Self {
        if let Some(source) = <dyn Source>::of(scanned) {
            return source.rereading();
        }
        // Providers that are not ours cannot say, but DataFusion's own are known.
        let is_known = source_as_provider(scanned).is_ok_and(|table| {
            table.is::<MemTable>()
                || table.is::<ListingTable>()
                || table.is::<EmptyTable>()
                || table.is::<GenerateSeriesTable>()
        });
        if is_known { Self::Newer } else { Self::Never }
    }
}

/// Rows that a plan can scan. The methods without a comment are those of [`TableProvider`].
#[async_trait]
pub trait Source: Any + Debug + Send + Sync {
    /// The Delta table whose rows these are. A write to it that depends on them is no blind append.
    fn table(&self) -> Option<&TableDescriptor>;

    fn rereading(&self) -> Rereading;

    fn schema(&self) -> SchemaRef;

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// What DataFusion plans for any column that an INSERT leaves out.
    fn column_default(&self) -> Option<&Expr> {
        None
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>>;

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>>;

    /// The source as DataFusion takes it.
    fn into_provider(self) -> Arc<dyn TableProvider>
    where
        Self: Sized,
    {
        Arc::new(SourceTable(Arc::new(self)))
    }
}

impl dyn Source {
    /// The source of a scan, unless that is of a provider of another kind.
    pub fn of(scanned: &Arc<dyn TableSource>) -> Option<Arc<Self>> {
        let provider = source_as_provider(scanned).ok()?;
        Some(Arc::clone(&provider.downcast_ref::<SourceTable>()?.0))
    }
}

/// The source of a scan if it is a `T`, for a rewrite that only this type allows.
pub fn source_as<T: Source>(scanned: &Arc<dyn TableSource>) -> Option<Arc<T>> {
    let source: Arc<dyn Any + Send + Sync> = <dyn Source>::of(scanned)?;
    source.downcast().ok()
}

#[derive(Debug)]
struct SourceTable(Arc<dyn Source>);

#[async_trait]
impl TableProvider for SourceTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    fn get_column_default(&self, _: &str) -> Option<&Expr> {
        self.0.column_default()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.scan(session, projection, filters, limit).await
    }
}
