//! The `FileSource` through which DataFusion optimises and runs a Delta scan.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use alluvium_log::TableLocation;
use datafusion::common::config::ConfigOptions;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{
    DynamicFilterTracking, EquivalenceProperties, PhysicalExprRef, PhysicalSortExpr,
    conjunction_opt, split_conjunction,
};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{
    DisplayFormatType, SortOrderPushdownResult, apply_expression_roots,
};
use datafusion_datasource::file::FileSource;
use datafusion_datasource::file_scan_config::FileScanConfig;
use datafusion_datasource::file_stream::{FileOpenFuture, FileOpener};
use datafusion_datasource::{PartitionedFile, TableSchema};
use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStore;
use tracing::Instrument;

use super::file::ScanFile;
use super::file_order::FileOrder;
use super::inputs::{Input, can_bind, is_repeatable};
use super::metrics::{FileCount, ReadMetrics, record_planned};
use super::read::{AtHand, Query, ReadAhead, ReadRequest, SharedReadAhead, read_file};
use super::schema::ScanSchema;
use crate::scan::text::{Replacements, guard};

/// The files that planning kept. DataFusion knows each by its index here, which keeps `EXPLAIN`
/// short, and the same from run to run.
pub(super) struct PlannedFiles {
    pub location: TableLocation,
    /// For `EXPLAIN`, such as `version=3`.
    pub description: String,
    pub files: Vec<ScanFile>,
    pub skipped: FileCount,
}

impl PlannedFiles {
    pub fn partitioned_files(&self) -> impl Iterator<Item = PartitionedFile> {
        let files = self.files.iter().enumerate();
        files.map(|(index, file)| file.partitioned(index))
    }

    fn get(&self, file: &PartitionedFile) -> Result<&ScanFile> {
        Ok(&self.files[self.index_of(file)?])
    }

    pub fn index_of(&self, file: &PartitionedFile) -> Result<usize> {
        let index = file.path().as_ref().parse::<usize>().ok();
        index
            .filter(|index| *index < self.files.len())
            .ok_or_else(|| internal_datafusion_err!("the scan has no file {}", file.path()))
    }
}

#[derive(Clone)]
pub(super) struct DeltaSource {
    pub planned: Arc<PlannedFiles>,
    pub schema: ScanSchema,
    table_schema: TableSchema,
    pub projection: ProjectionExprs,
    pub filters: Vec<PhysicalExprRef>,
    pub dynamic_filters: Vec<PhysicalExprRef>,
    pub order: Option<FileOrder>,
    pub replacements: Replacements,
    /// Whether the scan was planned under [`MayStoreRows`](crate::MayStoreRows).
    pub may_be_stored: bool,
    /// Whether it was planned in another process.
    pub is_remote: bool,
    ahead: Arc<SharedReadAhead>,
    batch_size: usize,
    footers: Arc<FileMetadataCache>,
    metrics: ExecutionPlanMetricsSet,
}

impl DeltaSource {
    pub fn new(
        planned: PlannedFiles,
        schema: &ScanSchema,
        columns: &[usize],
        batch_size: usize,
        runtime: &RuntimeEnv,
    ) -> Self {
        let (metrics, mut kept) = (ExecutionPlanMetricsSet::new(), FileCount::default());
        planned
            .files
            .iter()
            .for_each(|file| kept.add(file.add.size));
        record_planned(&metrics, kept, planned.skipped);
        Self {
            planned: Arc::new(planned),
            schema: schema.clone(),
            table_schema: schema.arrow().into(),
            projection: ProjectionExprs::from_indices(columns, schema.arrow()),
            filters: Vec::new(),
            dynamic_filters: Vec::new(),
            order: None,
            replacements: Replacements::default(),
            may_be_stored: false,
            is_remote: false,
            ahead: Arc::new(SharedReadAhead::new(Arc::clone(&runtime.memory_pool))),
            batch_size,
            footers: runtime.cache_manager.get_file_metadata_cache(),
            metrics,
        }
    }

    fn push_filter(&mut self, filter: &PhysicalExprRef) -> PushedDown {
        if !can_bind(filter) || !is_repeatable(filter) {
            return PushedDown::No;
        }
        if DynamicFilterTracking::classify(filter).contains_dynamic_filter() {
            self.dynamic_filters.push(Arc::clone(filter));
            return PushedDown::No;
        }
        self.filters
            .extend(split_conjunction(filter).into_iter().cloned());
        PushedDown::Yes
    }

    pub fn request(
        &self,
        config: &FileScanConfig,
        metrics: ReadMetrics,
    ) -> Result<Arc<ReadRequest>> {
        let query = Query {
            schema: &self.schema,
            projection: self.projection.expr_iter().collect(),
            output_schema: config.projected_schema()?,
            filters: &self.filters,
            dynamic_filters: &self.dynamic_filters,
            limit: config.limit,
            replacements: self.replacements.clone(),
        };
        let (location, footers) = (self.planned.location.clone(), Arc::clone(&self.footers));
        ReadRequest::new(query, location, footers, metrics, self.batch_size).map(Arc::new)
    }

    /// The index after the last file that `partition` may come to read. On a worker, the later
    /// partitions may run in another process.
    fn files_end(&self, config: &FileScanConfig, partition: usize) -> usize {
        let Some(own) = config.file_groups.get(partition).filter(|_| self.is_remote) else {
            return self.planned.files.len();
        };
        let indexes = own.iter().flat_map(|file| self.planned.index_of(file));
        indexes.max().map_or(0, |last| last + 1)
    }

    fn all_filters(&self) -> impl Iterator<Item = &PhysicalExprRef> {
        self.filters.iter().chain(&self.dynamic_filters)
    }
}

impl FileSource for DeltaSource {
    /// The store is not used: each file names its own, which need not be the table's.
    fn create_file_opener(
        &self,
        _store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let metrics = ReadMetrics::new(&self.metrics, partition);
        // A top-k takes the files in an order of its own, and skips most.
        let is_top_k = self.order.is_some() && !self.dynamic_filters.is_empty();
        let reads_ahead = !is_top_k && !self.planned.location.is_local();
        Ok(Arc::new(DeltaOpener {
            request: self.request(config, metrics)?,
            planned: Arc::clone(&self.planned),
            guarded: (self.is_remote && self.may_be_stored).then(|| self.replacements.clone()),
            ahead: reads_ahead.then(|| self.ahead.join()),
            files_end: self.files_end(config, partition),
        }))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.table_schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self {
            batch_size,
            ..self.clone()
        })
    }

    fn filter(&self) -> Option<PhysicalExprRef> {
        conjunction_opt(self.all_filters().cloned())
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "delta"
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let PlannedFiles {
            description,
            files,
            skipped,
            ..
        } = self.planned.as_ref();
        let files = format!("files_kept={}/{}", files.len(), files.len() + skipped.files);
        let predicate = self.filter().map(|filter| format!("predicate={filter}"));
        let mut parts = [description, &files].into_iter().chain(&predicate);
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "{}", parts.join("\n")),
            _ => write!(f, ", {}", parts.join(", ")),
        }
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<PhysicalExprRef>,
        _config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let mut source = self.clone();
        let pushed = filters
            .iter()
            .map(|filter| source.push_filter(filter))
            .collect();
        Ok(
            FilterPushdownPropagation::with_parent_pushdown_result(pushed)
                .with_updated_node(Arc::new(source)),
        )
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        if !projection.iter().all(|projected| can_bind(&projected.expr)) {
            return Ok(None);
        }
        let projection = self.projection.try_merge(projection)?;
        Ok(Some(Arc::new(Self {
            projection,
            ..self.clone()
        })))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        _properties: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Arc<dyn FileSource>>> {
        let order = order.first().and_then(|leading| {
            let key = Input::of(
                &self.projection.unproject_expr(&leading.expr).ok()?,
                &self.schema,
            )?;
            Some(FileOrder {
                key,
                descending: leading.options.descending,
            })
        });
        Ok(match order {
            Some(_) => SortOrderPushdownResult::Inexact {
                inner: Arc::new(Self {
                    order,
                    ..self.clone()
                }),
            },
            None => SortOrderPushdownResult::Unsupported,
        })
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        let order = self
            .order
            .as_ref()
            .filter(|_| !self.dynamic_filters.is_empty());
        let ranking = order.and_then(|order| {
            let planned: Vec<_> = files
                .iter()
                .map(|file| self.planned.get(file))
                .try_collect()
                .ok()?;
            order.rank(&planned, &self.schema)
        });
        match ranking {
            Some(ranking) => ranking
                .into_iter()
                .map(|index| files[index].clone())
                .collect(),
            None => files,
        }
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let projection = self.projection.iter().map(|projected| &projected.expr);
        apply_expression_roots(self.all_filters().chain(projection), f)
    }
}

struct DeltaOpener {
    request: Arc<ReadRequest>,
    planned: Arc<PlannedFiles>,
    guarded: Option<Replacements>,
    ahead: Option<Arc<ReadAhead>>,
    files_end: usize,
}

impl FileOpener for DeltaOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (request, planned) = (Arc::clone(&self.request), Arc::clone(&self.planned));
        let (ahead, guarded) = (self.ahead.clone(), self.guarded.clone());
        let files_end = self.files_end;
        Ok(Box::pin(async move {
            let (start, end) = file.range();
            let length = end.saturating_sub(start) as usize;
            // The last part takes all that remains, since the log may not know the file's size.
            let end = if end < file.object_meta.size {
                end
            } else {
                u64::MAX
            };
            let index = planned.index_of(&file)?;
            let file = &planned.files[index];
            let span =
                tracing::debug_span!("scan", table = %planned.location, file = file.add.path);
            let passed = request.metrics.bytes_passed.clone();
            let open = async {
                let files = &planned.files[..files_end];
                let at_hand = match ahead {
                    Some(ahead) => ahead.advance_to(index, start..end, files, &request).await,
                    None => AtHand::default(),
                };
                read_file(request, file, start..end, at_hand).await
            };
            let mut batches = open.instrument(span.clone()).await?;
            let batches = stream::poll_fn(move |context| {
                let next = span.in_scope(|| batches.poll_next_unpin(context));
                if matches!(next, Poll::Ready(None)) {
                    passed.add(length);
                }
                next
            });
            Ok(guard(Vec::from_iter(guarded), batches).boxed())
        }))
    }
}
