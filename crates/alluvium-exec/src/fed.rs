//! Runs one of DataFusion's nodes on streams that the caller holds, and not on its children.
//!
//! The streams travel in the task's context, so one node can be run many times, and keeps its
//! metrics and its dynamic filter.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::streams::stream_of;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// `node`, ready to be [`run`].
pub(crate) fn detach(node: &Plan) -> Result<Plan> {
    let children = node.children().into_iter().cloned().enumerate();
    let inputs = children.map(|(index, child)| Arc::new(Input { index, child }) as Plan);
    replace_children_if_necessary(Arc::clone(node), inputs.collect())
}

/// The input of a new node, which reads the stream at `index`.
pub(crate) fn input(index: usize, schema: SchemaRef) -> Plan {
    let child = Arc::new(EmptyExec::new(schema));
    Arc::new(Input { index, child })
}

/// Runs a node that reserves its own memory.
pub(crate) fn run(
    node: &Plan,
    partition: usize,
    inputs: Vec<SendableRecordBatchStream>,
    context: &TaskContext,
) -> Result<SendableRecordBatchStream> {
    node.execute(partition, feeding(inputs, context, context.runtime_env()))
}

/// Runs a node whose memory the caller has reserved, so that the node cannot be refused.
pub(crate) fn run_reserved(
    node: &Plan,
    partition: usize,
    inputs: Vec<SendableRecordBatchStream>,
    context: &TaskContext,
) -> Result<SendableRecordBatchStream> {
    static UNLIMITED: OnceLock<Arc<RuntimeEnv>> = OnceLock::new();
    let unlimited = match UNLIMITED.get() {
        Some(runtime) => runtime,
        None => {
            // With a disk, a nested loop join would take an input's lack of memory for its own, and
            // read that input again.
            let no_disk = DiskManager::builder().with_mode(DiskManagerMode::Disabled);
            let runtime = RuntimeEnvBuilder::new().with_disk_manager_builder(no_disk);
            let runtime = runtime.build_arc()?;
            UNLIMITED.get_or_init(|| runtime)
        }
    };
    node.execute(partition, feeding(inputs, context, Arc::clone(unlimited)))
}

/// The metrics of `node`, and those of the work that its caller did in its place.
pub(crate) fn metrics_with(node: &Plan, own: &ExecutionPlanMetricsSet) -> MetricsSet {
    let mut all = node.metrics().unwrap_or_default();
    (own.clone_inner().iter()).for_each(|metric| all.push(Arc::clone(metric)));
    all
}

/// Counts the rows that a node's caller gives in its place.
pub(crate) fn counted(
    rows: SendableRecordBatchStream,
    metrics: BaselineMetrics,
) -> SendableRecordBatchStream {
    let schema = rows.schema();
    let count = move |batch: &RecordBatch| metrics.record_output(batch.num_rows());
    stream_of(&schema, rows.inspect_ok(count))
}

/// `context` with another batch size.
pub fn with_batch_size(context: &TaskContext, rows: usize) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone().with_batch_size(rows),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}

fn feeding(
    inputs: Vec<SendableRecordBatchStream>,
    context: &TaskContext,
    runtime: Arc<RuntimeEnv>,
) -> Arc<TaskContext> {
    let streams = Streams(Mutex::new(inputs.into_iter().map(Some).collect()));
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        (context.session_config().clone()).with_extension(Arc::new(streams)),
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        runtime,
    ))
}

struct Streams(Mutex<Vec<Option<SendableRecordBatchStream>>>);

#[derive(Debug)]
struct Input {
    /// A node that executes several partitions of it gets the streams from here on, in turn.
    index: usize,
    /// Never executed from here. A hash join looks in it for the reader of its dynamic filter.
    child: Plan,
}

impl DisplayAs for Input {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Input {
    fn name(&self) -> &str {
        "Input"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.child.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.child]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (index, child) = (self.index, children.swap_remove(0));
        Ok(Arc::new(Self { index, child }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let streams = context.session_config().get_extension::<Streams>();
        let stream = streams.and_then(|all| {
            all.0
                .lock()
                .iter_mut()
                .skip(self.index)
                .find_map(Option::take)
        });
        stream.ok_or_else(|| internal_datafusion_err!("input {} was not fed", self.index))
    }
}
