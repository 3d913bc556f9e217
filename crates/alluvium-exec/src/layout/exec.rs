//! The plan node that replaces files by others with the same rows.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use alluvium_log::{Action, Add, load_or_empty};
use alluvium_parquet::SourceFile;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use roaring::RoaringTreemap;

use super::{Batches, Origins, RewriteSpec, cluster, compact};
use crate::scan::{FetchedRows, RowReader};
use crate::write::WriteOutcome;
use crate::write::destination::{Destination, counter};
use crate::write::layout::Extra;
use crate::write::task::{outcome_properties, outcome_stream, run_all};

const SMALL_BIN_BYTES: u64 = 16 << 20;

/// Emits a [`WriteOutcome`] that adds the new files and removes the old. It commits nothing.
#[derive(Debug)]
pub struct RewriteExec {
    spec: RewriteSpec,
    origins: Arc<Origins>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RewriteExec {
    pub fn new(mut spec: RewriteSpec) -> Self {
        spec.write.adds_rows = false;
        Self {
            spec,
            origins: Arc::default(),
            properties: outcome_properties(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn spec(&self) -> &RewriteSpec {
        &self.spec
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.spec.bins.iter().map(|bin| bin_bytes(bin)).sum()
    }

    /// Deals whole bins to `tasks`, the largest first, each to the task that has least to do.
    pub(crate) fn split(&self, tasks: usize) -> Vec<Arc<dyn ExecutionPlan>> {
        let mut bins = self.spec.bins.clone();
        bins.sort_by_cached_key(|bin| Reverse(bin_bytes(bin)));
        let mut shares = vec![(0, Vec::new()); tasks];
        for bin in bins {
            if let Some((bytes, share)) = shares.iter_mut().min_by_key(|(bytes, _)| *bytes) {
                *bytes += bin_bytes(&bin);
                share.push(bin);
            }
        }
        let node = |(_, bins)| {
            let spec = self.spec.clone();
            Arc::new(Self::new(RewriteSpec { bins, ..spec })) as _
        };
        shares.into_iter().map(node).collect()
    }

    /// Complete once the node has run in this process.
    pub fn origins(&self) -> &Arc<Origins> {
        &self.origins
    }
}

fn bin_bytes(bin: &[Add]) -> u64 {
    bin.iter().map(|file| file.size.max(0) as u64).sum()
}

/// One execution.
pub(super) struct Rewrite {
    pub spec: RewriteSpec,
    pub destination: Arc<Destination>,
    pub origins: Arc<Origins>,
    pub row_groups_copied: Count,
    reader: RowReader,
}

impl Rewrite {
    async fn run(self: Arc<Self>) -> Result<WriteOutcome> {
        if let Err(error) = self.write().await {
            self.destination.discard().await;
            return Err(error);
        }
        self.origins.complete();
        let now = chrono::Utc::now().timestamp_millis();
        let old = self.spec.bins.iter().flat_map(|bin| bin.iter());
        let mut actions = self.destination.keep();
        actions.extend(old.map(|file| Action::Remove(file.to_remove(now, false))));
        Ok(WriteOutcome {
            actions,
            ..WriteOutcome::default()
        })
    }

    async fn write(self: &Arc<Self>) -> Result<()> {
        let cores = self
            .destination
            .context
            .session_config()
            .target_partitions();
        let bins = self.spec.bins.iter().cloned();
        if self.spec.write.clustering.is_none() {
            let jobs = bins
                .map(|bin| compact::rewrite(Arc::clone(self), bin))
                .collect();
            return run_all(jobs, cores).await.map(drop);
        }
        // A large bin keeps all cores busy by itself, and takes all the memory that a write may.
        let (large, small): (Vec<_>, _) = bins.partition(|bin| bin_bytes(bin) > SMALL_BIN_BYTES);
        for (bins, at_once) in [(small, cores), (large, 1)] {
            let jobs = bins
                .into_iter()
                .map(|bin| cluster::rewrite(Arc::clone(self), bin))
                .collect();
            run_all(jobs, at_once).await?;
        }
        Ok(())
    }

    pub fn tracks_rows(&self) -> bool {
        self.destination.layout.input.fields().len() > self.spec.source.schema().fields.len()
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.spec.source.schema().fields.len()).collect()
    }

    pub fn partition_values(&self, file: &Add) -> Vec<Option<String>> {
        self.spec.source.partition_texts(file)
    }

    pub async fn open(&self, file: &Add) -> Result<SourceFile> {
        self.destination.open(file).await
    }

    /// The positions that are not deleted.
    pub async fn live_rows(&self, file: &Add) -> Result<RoaringTreemap> {
        // Reading checks the log's count against the footer, but a file without rows is not read.
        let rows = match file.num_records() {
            Some(rows) if rows > file.deleted_rows().max(0) => rows as u64,
            _ => self.open(file).await?.rows(),
        };
        let mut live = RoaringTreemap::new();
        live.insert_range(0..rows);
        let deleted =
            load_or_empty(file.deletion_vector.as_ref(), &self.destination.location).await;
        Ok(live - deleted?)
    }

    pub fn read(
        &self,
        file: &Add,
        columns: &[usize],
        row_tracking: bool,
        rows: RoaringTreemap,
    ) -> Result<Batches> {
        self.reader
            .read_exactly(file, columns, row_tracking, rows, &self.destination.context)
            .map(FetchedRows::unchanged)
    }
}

impl DisplayAs for RewriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let files: usize = self.spec.bins.iter().map(|bin| bin.len()).sum();
        write!(
            f,
            "{}: table={}, bins={}, files={files}",
            self.name(),
            self.spec.write.root,
            self.spec.bins.len()
        )
    }
}

impl ExecutionPlan for RewriteExec {
    fn name(&self) -> &str {
        "DeltaRewriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        _partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let spec = self.spec.clone();
        let rewrite = Rewrite {
            destination: Destination::new(
                &spec.write,
                Extra::RowTracking,
                &context,
                &self.metrics,
            )?,
            reader: RowReader::new(
                Arc::clone(&spec.source),
                spec.write.root.clone(),
                spec.write.time_zone,
            ),
            origins: Arc::clone(&self.origins),
            row_groups_copied: counter(&self.metrics, "row_groups_copied"),
            spec,
        };
        Ok(outcome_stream(
            &self.spec.write.root,
            Arc::new(rewrite).run(),
        ))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
