//! Guards for joins that pair each row with each other.
//!
//! Out of memory, DataFusion's nested loop join runs its left input again, which loses rows or
//! panics, and then repeats the unmatched ones. It is made to fail instead, as a hash join does.
//! And only scans yield to the runtime, so these joins could work for hours after a cancellation.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::resources_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn protect(plan: Plan) -> Result<Plan> {
    let protect = |node: Plan| {
        let join = if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            let left = Guard::Once.around(Arc::clone(join.left()));
            let inputs = vec![left, Arc::clone(join.right())];
            replace_children_if_necessary(node, inputs)?
        } else if node.is::<CrossJoinExec>() {
            node
        } else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::yes(Guard::Yielding.around(join)))
    };
    plan.transform_up(protect).data()
}

#[derive(Debug, Clone, Copy)]
enum Guard {
    /// Refuses to run a node of one partition twice.
    Once,
    Yielding,
}

impl Guard {
    fn around(self, node: Plan) -> Plan {
        Arc::new(Guarded {
            node,
            guard: self,
            has_run: AtomicBool::new(false),
        })
    }
}

/// Takes the place of a node. The plan keeps its shape, by which a worker's metrics are matched.
#[derive(Debug)]
struct Guarded {
    node: Plan,
    guard: Guard,
    has_run: AtomicBool,
}

impl DisplayAs for Guarded {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl ExecutionPlan for Guarded {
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
        let node = replace_children_if_necessary(Arc::clone(&self.node), children)?;
        Ok(self.guard.around(node))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.guard.around(Arc::clone(&self.node).reset_state()?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        match self.guard {
            Guard::Once if self.has_run.swap(true, Ordering::Relaxed) => {
                resources_err!("one side of a join without an equality must fit in memory")
            }
            Guard::Once => self.node.execute(partition, context),
            Guard::Yielding => self.node.execute(partition, context).map(make_cooperative),
        }
    }
}
