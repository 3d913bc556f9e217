//! A result as a table of DataFusion's own Python package.
//!
//! That has a session of its own, which lacks our stores and our plan nodes. So it only passes on
//! its columns and filters, and gets a stream.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TaskContextProvider};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionContext;
use datafusion_ffi::table_provider::FFI_TableProvider;
use futures::{TryStreamExt, stream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::query::Rows;
use crate::runtime;

pub fn export(py: Python, rows: Rows) -> PyResult<Bound<PyCapsule>> {
    /// Knows the functions that filters may call. The provider holds it only weakly.
    static FUNCTIONS: LazyLock<Arc<SessionContext>> = LazyLock::new(Arc::default);
    let functions: Arc<dyn TaskContextProvider> = Arc::<SessionContext>::clone(&FUNCTIONS);
    let provider = FFI_TableProvider::new(
        Arc::new(rows),
        true,
        Some(runtime::handle(py)?),
        &functions,
        None,
    );
    PyCapsule::new_with_value(py, provider, c"datafusion_table_provider")
}

#[async_trait]
impl TableProvider for Rows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let own_column = |expr| match expr {
            Expr::Column(column) => Ok(Transformed::yes(Expr::Column(self.column(&column.name)?))),
            other => Ok(Transformed::no(other)),
        };
        let condition =
            conjunction(filters.iter().cloned()).map(|all| all.transform(own_column).data());
        let rows = self.narrowed(projection.map(Vec::as_slice), condition.transpose()?, limit)?;
        let schema = Arc::clone(&rows.schema);
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            vec![Arc::new(rows)],
            None,
            [],
            false,
            None,
        )?))
    }
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::once(self.clone().stream()).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))
    }
}
