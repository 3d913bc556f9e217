//! Cutting a plan into stages with datafusion-distributed. This module tells the library how
//! Alluvium's nodes split into tasks, and adjusts the plan where the library would give a wrong
//! result.

use std::sync::Arc;

use alluvium_exec::change::ChangeExec;
use alluvium_exec::layout::RewriteExec;
use alluvium_exec::wire::{file_bytes, split, write_spec};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse as TaskCount,
    DistributedConfig, DistributedExec, DistributedExt, DistributedLeafExec, NetworkBoundary,
    NetworkBoundaryExt, NetworkCoalesceExec, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, Stage, WorkerResolver,
};
use futures::FutureExt;
use url::Url;
use uuid::Uuid;

type Plan = Arc<dyn ExecutionPlan>;

/// How much a reader buffers ahead for each partition. It counts against the memory limit.
const BUFFER_BYTES: usize = 2 << 20;

/// Builds a `DistributedExec` that runs all of `plan` on `workers`, with at most `tasks` tasks per
/// stage. Also returns the configuration to execute it with.
pub(crate) fn cut(
    plan: &Plan,
    workers: Vec<Url>,
    tasks: usize,
    mut config: SessionConfig,
) -> Result<(Plan, SessionConfig)> {
    let plan = prepare(Arc::clone(plan), tasks, config.target_partitions())?;
    config.set_distributed_worker_resolver(Present(workers));
    config.set_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent| {
        task_count(event.plan, tasks).map(Ok)
    });
    config.set_distributed_scale_up_leaf_node_handler(divide_leaf);
    let options = DistributedConfig::from_config_options_mut(config.options_mut())?;
    options.max_tasks_per_stage = tasks;
    options.children_isolator_unions = false;
    // On a data centre's network, compressing costs more time than it saves.
    options.compression = "none".to_owned();
    options.worker_connection_buffer_budget_bytes = BUFFER_BYTES;

    // The library's planning is only available as a session's query planner, so `Planned` feeds it
    // the finished plan. The future never has to wait, so one poll completes it.
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_query_planner(Arc::new(Planned(plan)))
        .with_distributed_planner()
        .build();
    let nothing = LogicalPlan::default();
    let staged = state.query_planner().create_physical_plan(&nothing, &state);
    let staged =
        (staged.now_or_never()).ok_or_else(|| internal_datafusion_err!("planning waited"))??;
    let head = match staged.is::<DistributedExec>() {
        true => Arc::clone(staged.children()[0]),
        false => staged,
    };
    let whole = DistributedExec::new(move_to_worker(head)?).with_metrics_collection(true);
    Ok((Arc::new(whole), state.config().clone()))
}

fn prepare(plan: Plan, tasks: usize, partitions: usize) -> Result<Plan> {
    let plan = match plan.downcast_ref::<ChangeExec>() {
        Some(change) if tasks > 1 => change.spread(tasks, partitions)?,
        _ => plan,
    };
    // The library puts a stage boundary below a node that merges partitions, so the root must be
    // one.
    let plan = match gathers(&plan) {
        true => plan,
        false => Arc::new(CoalescePartitionsExec::new(plan)),
    };
    let plan = plan.transform_up(sort_by_window_keys).data()?;
    plan.transform_up(shuffle_by_columns).data()
}

/// A sort leaves out a window's keys that are constant, or equal to another. A stage boundary
/// forgets such facts, and the window would then refuse its input as unordered.
fn sort_by_window_keys(node: Plan) -> Result<Transformed<Plan>> {
    let bounded = node
        .downcast_ref()
        .map(BoundedWindowAggExec::partition_by_sort_keys);
    let Some(keys) = bounded.or_else(|| {
        node.downcast_ref()
            .map(WindowAggExec::partition_by_sort_keys)
    }) else {
        return Ok(Transformed::no(node));
    };
    let (keys, input) = (keys?, node.children()[0]);
    let (order, rows) = match input.downcast_ref::<SortExec>() {
        Some(sort) if sort.fetch().is_none() => (Some(sort.expr()), sort.input()),
        _ => (input.output_ordering(), input),
    };
    let order = order.map_or(&[][..], |order| order);
    match LexOrdering::new(keys.iter().chain(order).cloned()) {
        Some(whole) if !order.starts_with(&keys) => {
            let sort = SortExec::new(whole, Arc::clone(rows)).with_preserve_partitioning(true);
            replace_children_if_necessary(Arc::clone(&node), vec![Arc::new(sort)])
                .map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}

fn gathers(node: &Plan) -> bool {
    node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>()
}

/// Rewrites a hash repartition on expressions into one on columns, computed by a projection below
/// it. The library serializes shuffle keys apart from the plan, without the codec for our
/// functions.
fn shuffle_by_columns(node: Plan) -> Result<Transformed<Plan>> {
    let Some(repartition) = node.downcast_ref::<RepartitionExec>() else {
        return Ok(Transformed::no(node));
    };
    let (keys, count) = match repartition.partitioning() {
        Partitioning::Hash(keys, count) if !keys.iter().all(|key| key.is::<Column>()) => {
            (keys, *count)
        }
        _ => return Ok(Transformed::no(node)),
    };
    let column = |(index, name): (usize, &String)| -> (PhysicalExprRef, String) {
        (Arc::new(Column::new(name, index)), name.clone())
    };
    let schema = node.schema();
    let columns: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| field.name())
        .enumerate()
        .map(column)
        .collect();
    let names: Vec<_> = (0..keys.len())
        .map(|key| format!("__alluvium_key_{key}"))
        .collect();
    let keyed = columns
        .iter()
        .cloned()
        .chain(keys.iter().cloned().zip(names.clone()));
    let keyed = ProjectionExec::try_new(keyed, Arc::clone(repartition.input()))?;
    let keys = (columns.len()..)
        .zip(&names)
        .map(|key| column(key).0)
        .collect();
    let shuffle = RepartitionExec::try_new(Arc::new(keyed), Partitioning::Hash(keys, count))?;
    let rows = ProjectionExec::try_new(columns, Arc::new(shuffle))?;
    Ok(Transformed::yes(Arc::new(rows)))
}

fn task_count(node: &Plan, tasks: usize) -> Option<TaskCount> {
    let is_broadcast = node.is::<CoalescePartitionsExec>()
        && node.fetch().is_none()
        && node.children()[0].is::<BroadcastExec>();
    if let Some(rewrite) = node.downcast_ref::<RewriteExec>() {
        Some(TaskCount::desired(
            rewrite.spec().bins.len().clamp(1, tasks),
        ))
    } else if is_broadcast || write_spec(node.as_ref()).is_some() {
        None
    } else if node.output_partitioning().partition_count() == 1 {
        // The optimizer assumed that this one partition has all the rows, and planned no step to
        // combine partial results. So the node must run as one task.
        Some(TaskCount::maximum(1))
    } else if file_bytes(node.as_ref()).is_some() || node.is::<RepartitionExec>() {
        Some(TaskCount::desired(tasks))
    } else {
        None
    }
}

fn divide_leaf(event: ScaleUpLeafNodeEvent) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let leaf = match event.task_count {
        1 => Ok(Arc::clone(event.plan)),
        tasks => {
            DistributedLeafExec::try_new(Arc::clone(event.plan), split(event.plan.as_ref(), tasks)?)
                .map(|leaf| Arc::new(leaf) as _)
        }
    };
    Some(leaf.map(ScaleUpLeafNodeEventResponse::new))
}

/// Moves the final stage, which the library would run on the coordinator, to a worker. There it
/// uses none of the coordinator's memory, and leaves no execution state in the plan for a retry to
/// find.
fn move_to_worker(head: Plan) -> Result<Plan> {
    if gathers(&head) && head.children()[0].is_network_boundary() {
        return Ok(head);
    }
    let (mut query, mut last) = (Uuid::new_v4(), 0);
    let mut nodes = vec![&head];
    while let Some(node) = nodes.pop() {
        if let Some(stage) = node.as_network_boundary().map(NetworkBoundary::input_stage) {
            (query, last) = (stage.query_id(), last.max(stage.num()));
        }
        nodes.extend(node.children());
    }
    let boundary = NetworkCoalesceExec::try_new(head, 1, 1)?;
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        (stage.query_id, stage.num) = (query, last + 1);
    }
    let rows = boundary.with_input_stage(stage)?;
    Ok(Arc::new(CoalescePartitionsExec::new(rows)))
}

/// The workers that answered the latest probe.
struct Present(Vec<Url>);

impl WorkerResolver for Present {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// A query planner that returns an existing physical plan, whatever it is asked to plan.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(Arc::clone(&self.0))
    }
}
