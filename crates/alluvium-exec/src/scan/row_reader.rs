//! Fetches rows of a data file by position, for the commands that change them.

use std::sync::Arc;

use alluvium_log::{Add, TableDescriptor};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use url::Url;

use super::file::ScanFile;
use super::metrics::ReadMetrics;
use super::read::{Query, ReadRequest, Rows, read_file};
use super::schema::ScanSchema;
use crate::table_location;

/// Reads the files of the table at one location.
#[derive(Debug, Clone)]
pub struct RowReader {
    schema: ScanSchema,
    root: Url,
}

impl RowReader {
    pub fn new(table: Arc<TableDescriptor>, root: Url) -> Self {
        Self {
            schema: ScanSchema::new(&table).with_row_tracking(),
            root,
        }
    }

    /// Streams `rows` of `file` in their order, whether or not its deletion vector lists them.
    ///
    /// `columns` are indexes into the table's schema. With `row_tracking`, each row's id and
    /// commit version follow them. No batch is empty.
    pub fn read(
        &self,
        file: &Add,
        columns: &[usize],
        row_tracking: bool,
        rows: Rows,
        context: &TaskContext,
    ) -> Result<SendableRecordBatchStream> {
        let width = self.schema.arrow().fields().len();
        let tracking = (width - 2..width).filter(|_| row_tracking);
        let columns: Vec<usize> = columns.iter().copied().chain(tracking).collect();
        let output_schema: SchemaRef = self.schema.arrow().project(&columns)?.into();
        let query = Query {
            schema: &self.schema,
            projection: ProjectionExprs::from_indices(&columns, self.schema.arrow())
                .expr_iter()
                .collect(),
            output_schema: Arc::clone(&output_schema),
            filters: &[],
            dynamic_filters: &[],
            limit: None,
        };
        let runtime = context.runtime_env();
        let request = ReadRequest::new(
            query,
            table_location(&runtime, &self.root)?,
            runtime.cache_manager.get_file_metadata_cache(),
            ReadMetrics::default(),
            context.session_config().batch_size(),
        )?;
        let file = ScanFile::new(0, file.clone())?;
        let open =
            async move { read_file(Arc::new(request), &file, 0..u64::MAX, Some(rows)).await };
        let batches = stream::once(open).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            output_schema,
            batches,
        )))
    }
}
