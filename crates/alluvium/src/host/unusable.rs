//! A view or a table of plain files in the warehouse. The host's SQL can drop it, and no more.

use std::sync::Arc;

use alluvium_engine::live::drops;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::errors;

/// An error in its place would make `DROP VIEW IF EXISTS` report success and do nothing.
#[derive(Debug)]
pub(super) struct Unusable(pub TableType);

impl Unusable {
    pub fn refusal() -> DataFusionError {
        errors::needs_delta_sql("Using the warehouse's views and tables of plain files").into()
    }
}

#[async_trait]
impl TableProvider for Unusable {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn table_type(&self) -> TableType {
        drops::note_type_check();
        self.0
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Err(Self::refusal())
    }
}
