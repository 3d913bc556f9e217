//! Out of memory, DataFusion's nested loop join runs its left input again, which loses rows or
//! panics, and then repeats the unmatched ones. This makes it fail instead, as a hash join does.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::resources_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn protect(plan: Plan) -> Result<Plan> {
    let protect = |node: Plan| {
        let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else {
            return Ok(Transformed::no(node));
        };
        let inputs = vec![Once::of(Arc::clone(join.left())), Arc::clone(join.right())];
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    };
    plan.transform_up(protect).data()
}

/// Takes the place of a node that has one partition, and refuses to run it twice. The plan keeps
/// its shape, by which a worker's metrics are matched.
#[derive(Debug)]
struct Once {
    node: Plan,
    has_run: AtomicBool,
}

impl Once {
    fn of(node: Plan) -> Plan {
        let has_run = AtomicBool::new(false);
        Arc::new(Self { node, has_run })
    }
}

impl DisplayAs for Once {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl ExecutionPlan for Once {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.node.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.node.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.node.children()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        replace_children_if_necessary(Arc::clone(&self.node), children).map(Self::of)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Arc::clone(&self.node).reset_state().map(Self::of)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if self.has_run.swap(true, Ordering::Relaxed) {
            return resources_err!("one side of a join without an equality must fit in memory");
        }
        self.node.execute(partition, context)
    }
}
