//! Wrappers that make up for what DataFusion's physical nodes lack.
//!
//! | without a guard | with one |
//! | --- | --- |
//! | a join on a range tries all pairs | it tries those that an index finds |
//! | a join fails when memory runs out; a nested loop join even loses and repeats rows | it spills |
//! | a window holds all its input, and reserves nothing | it holds one partition, or spills that |
//! | windows and sorts go row by row | they use kernels and packed keys |
//! | a running window keeps the strings of all rows of a partition | those that it does not read go around it |
//! | a sort reserves a whole batch for each slice of it, and gives 8,192 rows at once | it is given copies, and fits its batches to its first rows |
//! | a projection or a generator may make a batch of any size | it is fed fewer rows at a time |
//! | other nodes gather 8,192 rows into a batch, however wide | they gather fewer, if a scan's rows are wide |
//! | a task can be cancelled only every 128 batches of a scan, which may take hours | it yields by elapsed time |

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use alluvium_exec::growth::Growing;
use alluvium_exec::join::SpillingJoin;
use alluvium_exec::scan::batch_size_of_wide_scan;
use alluvium_exec::sorting::Sorting;
use alluvium_exec::streams::yielding;
use alluvium_exec::window::{RunningWindow, SpillingWindow};
use alluvium_exec::with_batch_size;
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
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, Statistics, StatisticsArgs,
};

type Plan = Arc<dyn ExecutionPlan>;

/// Lets joins and windows spill, and makes the joins without keys yield regularly.
pub fn bound_memory(plan: Plan) -> Result<Plan> {
    let protect = |mut node: Plan| {
        if node.is::<NestedLoopJoinExec>() || node.is::<CrossJoinExec>() {
            node = with_yielding_inputs(node)?;
        }
        Ok(Transformed::yes(guarded(Guard::spilling(&node)?, node)))
    };
    plan.transform_up(protect).data()
}

/// Guards projections, generators, filters, aggregates and sorts. Use it only on a plan that will
/// not be optimized again, as a guard blocks pushdown.
pub fn size_batches(plan: Plan) -> Result<Plan> {
    let protect = |mut node: Plan| {
        if node.is::<ProjectionExec>() || node.is::<FilterExec>() || node.is::<AggregateExec>() {
            node = with_yielding_inputs(node)?;
        }
        Ok(Transformed::yes(guarded(Guard::sizing(&node)?, node)))
    };
    plan.transform_up(protect).data()
}

/// Lowers the batch size of the whole plan below `usual`, if one of its scans has wide rows.
pub(crate) async fn fit_batches(plan: Plan, usual: usize) -> Result<Plan> {
    let (mut open, mut rows) = (vec![&plan], usual);
    while let Some(node) = open.pop() {
        open.extend(node.children());
        rows = rows.min(
            batch_size_of_wide_scan(node.as_ref())
                .await
                .unwrap_or(usual),
        );
    }
    if rows == usual {
        return Ok(plan);
    }
    let fit = |node: Plan| match node.downcast_ref::<FilterExec>() {
        Some(filter) => Ok(Transformed::yes(
            Arc::new(filter.with_batch_size(rows)?) as Plan
        )),
        None => Ok(Transformed::no(node)),
    };
    Guard::BatchSize(rows).around(plan.transform_up(fit).data()?)
}

fn with_yielding_inputs(node: Plan) -> Result<Plan> {
    let inputs = node.children().into_iter().cloned();
    let inputs = inputs
        .map(|input| guarded(Some(Guard::Yielding), input))
        .collect();
    replace_children_if_necessary(node, inputs)
}

fn guarded(guard: Option<Guard>, node: Plan) -> Plan {
    match guard {
        Some(guard) => Arc::new(Guarded { node, guard }),
        None => node,
    }
}

enum Guard {
    Yielding,
    /// Runs the node, and all below it, with batches of this many rows.
    BatchSize(usize),
    Growing(Growing),
    Running(RunningWindow),
    Sorting(Sorting),
    Join(Arc<SpillingJoin>),
    Window(Arc<SpillingWindow>),
}

impl Guard {
    fn spilling(node: &Plan) -> Result<Option<Self>> {
        Ok(match SpillingJoin::new(node)? {
            Some(join) => Some(Self::Join(join)),
            None => SpillingWindow::new(node)?.map(Self::Window),
        })
    }

    fn sizing(node: &Plan) -> Result<Option<Self>> {
        let growing = Growing::new(node)?.map(Self::Growing);
        let running = RunningWindow::new(node)?.map(Self::Running);
        Ok(growing
            .or(running)
            .or(Sorting::new(node)?.map(Self::Sorting)))
    }

    /// A guard of the same kind around another node.
    fn around(&self, node: Plan) -> Result<Plan> {
        let guard = match self {
            Self::Yielding => Some(Self::Yielding),
            Self::BatchSize(rows) => Some(Self::BatchSize(*rows)),
            Self::Growing(_) | Self::Running(_) | Self::Sorting(_) => Self::sizing(&node)?,
            Self::Join(_) | Self::Window(_) => Self::spilling(&node)?,
        };
        Ok(guarded(guard, node))
    }
}

/// Replaces a node, rather than becoming its parent. The plan thus keeps its shape, by which a
/// worker's metrics are matched to nodes.
struct Guarded {
    node: Plan,
    guard: Guard,
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt(f)
    }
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
        self.guard.around(self.node.with_fetch(limit)?).ok()
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        self.guard.around(self.node.with_new_state(state)?).ok()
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
        match &self.guard {
            Guard::Yielding | Guard::BatchSize(_) => self.node.metrics(),
            Guard::Growing(node) => node.metrics(),
            Guard::Running(node) => node.metrics(),
            Guard::Sorting(node) => node.metrics(),
            Guard::Join(join) => Some(join.metrics()),
            Guard::Window(window) => Some(window.metrics()),
        }
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let node = replace_children_if_necessary(Arc::clone(&self.node), children)?;
        self.guard.around(node)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.guard.around(Arc::clone(&self.node).reset_state()?)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        match &self.guard {
            Guard::Yielding => self.node.execute(partition, context).map(yielding),
            Guard::BatchSize(rows) => self
                .node
                .execute(partition, with_batch_size(&context, *rows)),
            Guard::Growing(node) => node.execute(partition, context),
            Guard::Running(node) => node.execute(partition, context),
            Guard::Sorting(node) => node.execute(partition, context).map(yielding),
            Guard::Join(join) => join.execute(partition, context).map(yielding),
            Guard::Window(window) => window.execute(partition, context),
        }
    }
}
