//! The physical node of [`Shared`], a subplan that is computed once and read in several places. The
//! first copy to execute spools its input, and every copy reads the spool.

use std::fmt;
use std::sync::{Arc, OnceLock};

use alluvium_exec::Spool;
use alluvium_spark::Shared;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    Statistics, StatisticsArgs, execute_stream,
};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, TryFutureExt};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct SharedExec {
    input: Plan,
    rows: Arc<OnceLock<Arc<dyn PartitionStream>>>,
    properties: Arc<PlanProperties>,
}

impl SharedExec {
    pub fn new(node: &Shared, input: Plan) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            input,
            rows: Arc::clone(&node.rows),
            properties: Arc::new(properties),
        }
    }
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            rows: Arc::clone(&self.rows),
            properties: Arc::clone(&self.properties),
        }))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let spooled = || Arc::new(Spooled::new(Arc::clone(&self.input), Arc::clone(&task))) as _;
        Ok(self.rows.get_or_init(spooled).execute(task))
    }
}

/// The spooled rows, as a shared future. Whichever reader is polled drives the input, so no reader
/// waits for another that its parent has stopped polling.
#[derive(Debug)]
struct Spooled {
    schema: SchemaRef,
    spool: future::Shared<BoxFuture<'static, Result<Arc<Spool>, Arc<DataFusionError>>>>,
}

impl Spooled {
    fn new(input: Plan, task: Arc<TaskContext>) -> Self {
        let schema = input.schema();
        let spool =
            async move { Spool::collect(execute_stream(input, Arc::clone(&task))?, &task).await };
        let spool = spool.map_ok(Arc::new).map_err(Arc::new).boxed().shared();
        Self { schema, spool }
    }
}

impl PartitionStream for Spooled {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spool = self.spool.clone().map_err(DataFusionError::Shared);
        let rows = spool.map_ok(|spool| spool.read()).try_flatten_stream();
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            rows,
        ))
    }
}
