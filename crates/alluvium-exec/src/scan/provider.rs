//! One version of a table, as a DataFusion table.

use std::fmt;
use std::sync::Arc;

use alluvium_log::{Add, FileBatch, Snapshot, TableDescriptor};
use alluvium_spark::Tz;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::file::ScanFile;
use super::metrics::FileCount;
use super::plan::{filter_support, projected_columns, reads_data_columns, scan_plan};
use super::schema::ScanSchema;
use super::skipping::{FilePruner, is_decided_by_partition};
use super::source::PlannedFiles;
use super::statistics::scan_statistics;
use crate::{Rereading, Source, session_time_zone};

/// A read-only table over one snapshot.
#[derive(Clone)]
pub struct DeltaScan {
    snapshot: Arc<Snapshot>,
    schema: ScanSchema,
    files: Option<Arc<[Add]>>,
    exact_bounds: bool,
    time_zone: Option<Tz>,
}

impl DeltaScan {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        let schema = ScanSchema::new(snapshot.table());
        Self {
            snapshot,
            schema,
            files: None,
            exact_bounds: false,
            time_zone: None,
        }
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Appends [`METADATA_COLUMN`](super::METADATA_COLUMN), unless the table has such a column.
    pub fn with_metadata_column(self) -> Self {
        Self {
            schema: self.schema.with_metadata_column(),
            ..self
        }
    }

    /// Appends [`FILE_ID`](super::FILE_ID) and [`ROW_INDEX`](super::ROW_INDEX).
    pub fn with_row_address(self) -> Self {
        Self {
            schema: self.schema.with_row_address(),
            ..self
        }
    }

    /// Reads only among `files`, and makes each file's id its index there.
    pub fn with_files(self, files: Arc<[Add]>) -> Self {
        Self {
            files: Some(files),
            ..self
        }
    }

    /// Lets the optimiser answer `min` and `max` from the log.
    ///
    /// Only for plans whose every `Expr::Cast` keeps order. DataFusion casts a column's exact
    /// bounds along with it, and would give `max(CAST(id AS VARCHAR))` as 10 where it is 9.
    pub fn with_exact_bounds(self) -> Self {
        Self {
            exact_bounds: true,
            ..self
        }
    }

    /// Reads times that have no zone in this one, rather than in the session's.
    pub fn in_time_zone(self, zone: Tz) -> Self {
        Self {
            time_zone: Some(zone),
            ..self
        }
    }

    fn file_batches(&self) -> BoxStream<'static, Result<FileBatch>> {
        match &self.files {
            Some(files) => stream::iter([Ok(FileBatch::from_adds(files))]).boxed(),
            None => self.snapshot.files().map_err(Into::into).boxed(),
        }
    }

    /// The files that may match, or the first of them that are known to hold `limit` rows.
    async fn plan_files(
        &self,
        pruner: &FilePruner,
        limit: Option<usize>,
        keep_stats: bool,
    ) -> Result<PlannedFiles> {
        let (mut files, mut skipped) = (Vec::new(), FileCount::default());
        let mut missing_rows = limit.map(|limit| limit as u64);
        let (mut batches, mut first_id) = (self.file_batches(), 0);
        while missing_rows != Some(0)
            && let Some(batch) = batches.try_next().await?
        {
            let kept = pruner.keep(&batch)?;
            for index in batch.live().set_indices() {
                if !kept.value(index) || missing_rows == Some(0) {
                    skipped.add(batch.sizes().value(index));
                    continue;
                }
                let mut file = ScanFile::new(first_id + index, batch.add(index)?)?;
                if !keep_stats {
                    file.add.stats = None;
                }
                missing_rows =
                    missing_rows.map(|rows| rows.saturating_sub(file.live_rows().unwrap_or(0)));
                files.push(file);
            }
            first_id += batch.len();
        }
        Ok(PlannedFiles {
            location: self.snapshot.location().clone(),
            description: format!("version={}", self.snapshot.version()),
            files,
            skipped,
        })
    }
}

impl fmt::Debug for DeltaScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaScan")
            .field("url", &self.snapshot.location().url().as_str())
            .field("version", &self.snapshot.version())
            .finish_non_exhaustive()
    }
}

#[async_trait]
impl Source for DeltaScan {
    fn table(&self) -> Option<&TableDescriptor> {
        Some(self.snapshot.table())
    }

    fn rereading(&self) -> Rereading {
        Rereading::Same
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.arrow())
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(filter_support(filters, &self.schema))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let zone = self.time_zone.unwrap_or(session_time_zone(session)?);
        let schema = self.schema.clone().in_time_zone(zone);
        let columns = projected_columns(projection, &schema);
        let pruner = FilePruner::over(&schema, filters, session)?;
        let limit = limit.filter(|_| {
            filters
                .iter()
                .all(|filter| is_decided_by_partition(filter, &self.schema))
        });
        let planned = self
            .plan_files(&pruner, limit, reads_data_columns(&columns, &self.schema))
            .await?;
        let statistics = scan_statistics(&planned.files, &schema, &columns, self.exact_bounds)?;
        scan_plan(planned, &schema, &columns, statistics, session)
    }
}
