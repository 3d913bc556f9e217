//! Guards around DataFusion's nodes.
//!
//! Out of memory, the nested loop join runs its left input again, which loses rows or panics, and
//! then repeats the unmatched ones. It is made to fail instead, as a hash join does.
//!
//! A task can be cancelled only when it yields, which scans do every 128 batches. With costly
//! expressions, or joins that pair each row with each other, that takes minutes or hours.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use datafusion::common::resources_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

type Plan = Arc<dyn ExecutionPlan>;

/// How long a task may work before it yields at its next batch.
const TURN: Duration = Duration::from_millis(50);

pub(crate) fn protect(plan: Plan) -> Result<Plan> {
    let protect = |node: Plan| {
        let is_nested_loop = node.is::<NestedLoopJoinExec>();
        let pairs_rows = is_nested_loop || node.is::<CrossJoinExec>();
        let computes =
            node.is::<ProjectionExec>() || node.is::<FilterExec>() || node.is::<AggregateExec>();
        if !pairs_rows && !computes {
            return Ok(Transformed::no(node));
        }
        let inputs = node.children().into_iter().enumerate();
        let inputs = inputs.map(|(index, input)| match index {
            0 if is_nested_loop => Guard::Once.around(Arc::clone(input)),
            _ => Guard::Yielding.around(Arc::clone(input)),
        });
        let node = replace_children_if_necessary(Arc::clone(&node), inputs.collect())?;
        Ok(Transformed::yes(match pairs_rows {
            true => Guard::Yielding.around(node),
            false => node,
        }))
    };
    plan.transform_up(protect).data()
}

fn yielding(rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let (schema, mut turn) = (rows.schema(), Instant::now());
    let rows = rows.then(move |batch| {
        let is_over = turn.elapsed() >= TURN;
        if is_over {
            turn = Instant::now();
        }
        async move {
            if is_over {
                tokio::task::yield_now().await;
            }
            batch
        }
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, rows))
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
            Guard::Yielding => self.node.execute(partition, context).map(yielding),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::RecordBatch;
    use arrow::datatypes::Schema;
    use futures::{FutureExt, stream};

    use super::*;

    #[tokio::test]
    async fn a_reader_that_has_had_its_turn_yields_once() {
        let batch = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let (schema, endless) = (batch.schema(), stream::repeat(batch).map(Ok));
        let mut rows = yielding(Box::pin(RecordBatchStreamAdapter::new(schema, endless)));
        std::thread::sleep(TURN);
        assert!(rows.next().now_or_never().is_none());
        assert!(rows.next().now_or_never().is_some());
    }
}
