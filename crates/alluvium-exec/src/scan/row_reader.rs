//! Fetches rows of a data file by position, for the commands that change them.

use std::sync::Arc;

use alluvium_log::{Add, TableDescriptor};
use alluvium_spark::Tz;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::projection::ProjectionExprs;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use url::Url;

use super::file::ScanFile;
use super::metrics::ReadMetrics;
use super::read::{AtHand, Query, ReadRequest, Rows, read_file};
use super::schema::ScanSchema;
use crate::scan::text::{Replacements, guard};
use crate::{errors, table_location};

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Rows of one file.
pub(crate) struct FetchedRows {
    pub batches: Batches,
    /// What is stored again of the rows must pass its check.
    pub replacements: Replacements,
}

impl FetchedRows {
    /// The rows, for a caller that stores all of them as they are.
    pub fn unchanged(self) -> Batches {
        guard(vec![self.replacements], self.batches).boxed()
    }
}

/// Reads the files of the table at one location.
#[derive(Debug, Clone)]
pub(crate) struct RowReader {
    schema: ScanSchema,
    root: Url,
}

impl RowReader {
    pub fn new(table: Arc<TableDescriptor>, root: Url, time_zone: Tz) -> Self {
        Self {
            schema: ScanSchema::new(&table)
                .with_row_tracking()
                .in_time_zone(time_zone),
            root,
        }
    }

    /// Like [`read`](Self::read) for these `positions`, and fails unless every one of them arrives.
    pub fn read_exactly(
        &self,
        file: &Add,
        columns: &[usize],
        row_tracking: bool,
        positions: RoaringTreemap,
        context: &TaskContext,
    ) -> Result<FetchedRows> {
        let missing = positions.len();
        let rows = self.read(file, columns, row_tracking, Rows::Only(positions), context)?;
        let next = |(mut batches, missing, path): (Batches, u64, String)| async move {
            match (batches.try_next().await?, missing) {
                (None, 0) => Ok(None),
                (Some(batch), _)
                    if let Some(missing) = missing.checked_sub(batch.num_rows() as u64) =>
                {
                    Ok(Some((batch, (batches, missing, path))))
                }
                _ => Err(errors::rows_missing(path).into()),
            }
        };
        let batches = stream::try_unfold((rows.batches, missing, file.path.clone()), next).boxed();
        Ok(FetchedRows {
            batches,
            replacements: rows.replacements,
        })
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
    ) -> Result<FetchedRows> {
        let width = self.schema.arrow().fields().len();
        let tracking = (width - 2..width).filter(|_| row_tracking);
        let columns: Vec<usize> = columns.iter().copied().chain(tracking).collect();
        let output_schema: SchemaRef = self.schema.arrow().project(&columns)?.into();
        let replacements = Replacements::default();
        let query = Query {
            schema: &self.schema,
            projection: ProjectionExprs::from_indices(&columns, self.schema.arrow())
                .expr_iter()
                .collect(),
            output_schema,
            filters: &[],
            dynamic_filters: &[],
            limit: None,
            replacements: replacements.clone(),
        };
        let runtime = context.runtime_env();
        let request = ReadRequest::new(
            query,
            table_location(context, &self.root)?,
            runtime.cache_manager.get_file_metadata_cache(),
            ReadMetrics::default(),
            context.session_config().batch_size(),
        )?;
        let file = ScanFile::new(0, file.clone())?;
        let at_hand = AtHand {
            data: None,
            rows: Some(rows),
        };
        let open = async move { read_file(Arc::new(request), &file, 0..u64::MAX, at_hand).await };
        let batches = stream::once(open).try_flatten().boxed();
        Ok(FetchedRows {
            batches,
            replacements,
        })
    }
}
