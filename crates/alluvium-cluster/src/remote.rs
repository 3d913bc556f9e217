//! The plan node that runs a subtree on workers.
//!
//! If a worker is lost before the first row is returned, the subtree runs again on the remaining
//! workers. After that, a lost worker is an error, since a retry could repeat rows.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use alluvium_engine::session::Session;
use alluvium_error::{Classified, bail, class};
use alluvium_exec::table_location;
use alluvium_exec::wire::write_spec;
use alluvium_exec::write::{WriteOutcome, WriteSpec};
use alluvium_log::Action;
use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExt, DistributedMetricsFormat, display_plan_ascii,
    rewrite_distributed_plan_with_metrics,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use url::Url;

use crate::coordinator::Coordinator;
use crate::{settings, stages};

/// How long to wait for the workers' metrics. They have normally arrived by the last row, but a
/// task that never started sends none.
const METRICS_WAIT: Duration = Duration::from_millis(50);
/// Kept low, since the statement itself may be what crashes the workers.
const RETRIES: usize = 2;

type Plan = Arc<dyn ExecutionPlan>;
type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone)]
pub(crate) struct RemoteExec {
    /// The subtree for the workers. It is not reported as a child, as it never runs in this
    /// process.
    plan: Plan,
    bytes: u64,
    coordinator: Arc<Coordinator>,
    options: Arc<ConfigOptions>,
    properties: Arc<PlanProperties>,
    /// The stages that ran, with their metrics.
    measured: Arc<Mutex<Option<Plan>>>,
}

impl RemoteExec {
    /// An ordered `plan` must have one partition. `bytes` is the size of the files that it reads.
    pub fn new(
        plan: Plan,
        bytes: u64,
        coordinator: Arc<Coordinator>,
        options: &ConfigOptions,
    ) -> Self {
        let mut properties = plan.properties().as_ref().clone();
        properties.eq_properties.clear_per_partition_constants();
        Self {
            properties: Arc::new(
                properties.with_partitioning(Partitioning::UnknownPartitioning(1)),
            ),
            plan,
            bytes,
            coordinator,
            options: Arc::new(options.clone()),
            measured: Arc::default(),
        }
    }

    fn stages(&self, workers: Vec<Url>) -> Result<(Plan, SessionConfig)> {
        let tasks = self.coordinator.tasks(self.bytes, workers.len());
        let config = SessionConfig::from(self.options.as_ref().clone());
        stages::cut(&self.plan, workers, tasks, config)
    }

    async fn start(self, context: Arc<TaskContext>) -> Result<Batches> {
        let warn = |error: &DataFusionError| {
            if let Some(session) = context.session_config().get_extension::<Session>() {
                session.warn(format!("Going on without a worker: {}", error.shown()));
            }
        };
        let mut retries = RETRIES;
        loop {
            let (workers, absences) = self.coordinator.roll_call().await?;
            absences.iter().for_each(warn);
            match self.attempt(workers, &context).await {
                Err(error) if error.is(class::WORKER_LOST) && retries > 0 => retries -= 1,
                outcome => return outcome,
            }
        }
    }

    /// Runs the plan on `workers` until it yields its first batch, up to which point a retry is
    /// safe. A write yields nothing until all its tasks have finished.
    async fn attempt(&self, workers: Vec<Url>, context: &TaskContext) -> Result<Batches> {
        let (stages, mut config) = self.stages(workers)?;
        config.set_distributed_channel_resolver(self.coordinator.links.clone());
        config.set_distributed_passthrough_headers(settings::to_headers(
            context.session_config().options(),
        )?)?;
        let task = TaskContext::default().with_session_config(config);
        let rows = stages.execute(0, Arc::new(task.with_runtime(context.runtime_env())))?;
        let mut rows = rows
            .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
            .fuse();
        let first = match write_spec(self.plan.as_ref()) {
            Some(spec) => {
                let outcome: Vec<_> = rows.by_ref().try_collect().await?;
                check_shared(&outcome, spec, context).await?;
                outcome
            }
            None => Vec::from_iter(rows.try_next().await?),
        };
        let measured = Arc::clone(&self.measured);
        let measure = stream::once(async move {
            let format = DistributedMetricsFormat::Aggregated;
            let stages = rewrite_distributed_plan_with_metrics(stages, format);
            let stages = tokio::time::timeout(METRICS_WAIT, stages).await;
            *measured.lock() = stages.ok().and_then(Result::ok);
        });
        let end = measure.filter_map(|()| std::future::ready(None));
        Ok(stream::iter(first).map(Ok).chain(rows).chain(end).boxed())
    }
}

/// Checks that one new file from each task is visible to the coordinator. A worker that has its own
/// local disk at the table's path would otherwise get files committed that nobody else can read.
async fn check_shared(
    outcome: &[RecordBatch],
    spec: &WriteSpec,
    context: &TaskContext,
) -> Result<()> {
    let location = table_location(context, spec.root())?;
    for batch in outcome {
        let actions = WriteOutcome::from_batches(std::slice::from_ref(batch))?.actions;
        let new_file = actions.iter().find_map(|action| match action {
            Action::Add(file) => match &file.deletion_vector {
                Some(vector) => vector.file(&location).transpose(),
                None => Some(location.resolve(&file.path)),
            },
            _ => None,
        });
        let Some(file) = new_file.transpose()? else {
            continue;
        };
        match file.store.head(&file.path).await {
            Err(object_store::Error::NotFound { .. }) => {
                bail!(
                    STORAGE_NOT_SHARED,
                    "a worker wrote {}, which is not found here; all must share the table's \
                     storage",
                    file.path
                );
            }
            found => drop(found?),
        }
    }
    Ok(())
}

impl DisplayAs for RemoteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let workers = &self.coordinator.workers;
        if matches!(format, DisplayFormatType::TreeRender) {
            return write!(f, "workers={}", workers.len());
        }
        let stages = match self.measured.lock().clone() {
            Some(stages) => display_plan_ascii(stages.as_ref(), true),
            None => self.stages(workers.clone()).map_or_else(
                |error| error.shown(),
                |(stages, _)| display_plan_ascii(stages.as_ref(), false),
            ),
        };
        write!(
            f,
            "{}: workers={}\n{}",
            self.name(),
            workers.len(),
            stages.trim_end()
        )
    }
}

impl ExecutionPlan for RemoteExec {
    fn name(&self) -> &str {
        "RemoteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        // Field metadata is lost in transit, so the planned schema is put back.
        let with_schema = move |batch: Result<RecordBatch>| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns,
                &options,
            )?)
        };
        let rows = stream::once(self.clone().start(context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            rows.map(with_schema),
        )))
    }
}
