//! Wrappers that work around two problems in DataFusion's physical nodes.
//!
//! When it runs out of memory, `NestedLoopJoinExec` executes its left input again, which loses rows
//! or panics, and then repeats the unmatched rows. A guard makes it fail instead, as a hash join
//! does.
//!
//! A task can be cancelled only when it yields, which scans do every 128 batches. With costly
//! expressions or a cross join, that can take minutes or hours. A guard yields by elapsed time
//! instead.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use datafusion::common::resources_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, replace_children_if_necessary};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, Statistics, StatisticsArgs,
};
use futures::StreamExt;

type Plan = Arc<dyn ExecutionPlan>;

/// How long a task may work before it yields at its next batch.
const TURN: Duration = Duration::from_millis(50);

/// Makes nested loop and cross joins yield regularly, and keeps a nested loop join from executing
/// its left input twice.
pub fn protect_joins(plan: Plan) -> Result<Plan> {
    let protect = |node: Plan| {
        let first = if node.is::<NestedLoopJoinExec>() {
            Guard::Once
        } else if node.is::<CrossJoinExec>() {
            Guard::Yielding
        } else {
            return Ok(Transformed::no(node));
        };
        let join = guard_inputs(node, [first, Guard::Yielding])?;
        Ok(Transformed::yes(Guard::Yielding.around(join)))
    };
    plan.transform_up(protect).data()
}

/// Makes the inputs of projections, filters and aggregates yield regularly. Use it only on a plan
/// that will not be optimized again, as a guard blocks pushdown.
pub fn take_turns(plan: Plan) -> Result<Plan> {
    let protect = |node: Plan| {
        if node.is::<ProjectionExec>() || node.is::<FilterExec>() || node.is::<AggregateExec>() {
            return guard_inputs(node, [Guard::Yielding]).map(Transformed::yes);
        }
        Ok(Transformed::no(node))
    };
    plan.transform_up(protect).data()
}

fn guard_inputs<const N: usize>(node: Plan, guards: [Guard; N]) -> Result<Plan> {
    let inputs = guards.into_iter().zip(node.children());
    let inputs = inputs
        .map(|(guard, input)| guard.around(Arc::clone(input)))
        .collect();
    replace_children_if_necessary(node, inputs)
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
    /// Fails if the node, which must have one partition, is executed a second time.
    Once,
    /// Yields to the runtime at the first batch after each [`TURN`].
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

/// Replaces a node, rather than becoming its parent. The plan thus keeps its shape, by which a
/// worker's metrics are matched to nodes.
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

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.node.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.node.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.node.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.node.benefits_from_input_partitioning()
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.node.cardinality_effect()
    }

    fn fetch(&self) -> Option<usize> {
        self.node.fetch()
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Plan> {
        Some(self.guard.around(self.node.with_fetch(limit)?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.guard.around(self.node.with_new_state(state)?))
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.node.dynamic_expressions_produced()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.node.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.node.statistics_from_inputs(inputs, args)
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
