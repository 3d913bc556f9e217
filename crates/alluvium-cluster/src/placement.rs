//! The last rule of the physical optimizer: it hands the large parts of a plan to the workers.

use std::sync::Arc;

use alluvium_exec::wire::{file_bytes, write_spec};
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use crate::coordinator::Coordinator;
use crate::portable;
use crate::remote::RemoteExec;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct Placement(pub Arc<Coordinator>);

impl PhysicalOptimizerRule for Placement {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        self.place(plan, options, false)
    }

    fn name(&self) -> &str {
        "place_on_workers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl Placement {
    /// Replaces by a [`RemoteExec`] each maximal subtree that can run on workers and reads enough
    /// data. A node that cannot run there stays on the coordinator, as do its ancestors.
    fn place(&self, plan: Plan, options: &ConfigOptions, has_parent: bool) -> Result<Plan> {
        let bytes = sum(&plan, file_bytes);
        let is_trivial = plan.children().is_empty() && file_bytes(plan.as_ref()).is_none();
        // A recursive query executes its inputs again in each iteration, so it stays here.
        if bytes < self.0.min_bytes || is_trivial || plan.is::<RecursiveQueryExec>() {
            return Ok(plan);
        }
        if let Err(reason) = portable::check(&plan, &self.0.context) {
            tracing::debug!(node = plan.name(), %reason, "stays on the coordinator");
            let children = plan.children().into_iter().cloned();
            let children = children.map(|child| self.place(child, options, true));
            let children = children.collect::<Result<_>>()?;
            return replace_children_if_necessary(plan, children);
        }
        // Unwrap a write node: only as the root of the remote plan is it split among tasks, and
        // awaited until all of them finish.
        let plan = match plan.downcast_ref::<CooperativeExec>() {
            Some(wrapper) if write_spec(wrapper.input().as_ref()).is_some() => {
                Arc::clone(wrapper.input())
            }
            _ => plan,
        };
        let partitioning = plan.output_partitioning().clone();
        let is_divided = partitioning.partition_count() > 1;
        let plan = match plan.output_ordering().cloned() {
            Some(order) if is_divided => Arc::new(SortPreservingMergeExec::new(order, plan)),
            _ => plan,
        };
        let remote = Arc::new(RemoteExec::new(plan, bytes, Arc::clone(&self.0), options));
        match is_divided && has_parent {
            true => restore(remote, partitioning),
            false => Ok(remote),
        }
    }
}

/// Repartitions the workers' single stream of rows to the `partitioning` that the parent node
/// expects.
fn restore(rows: Plan, partitioning: Partitioning) -> Result<Plan> {
    let is_by_keys = match &partitioning {
        Partitioning::Hash(keys, _) => {
            let mut is_lost = keys
                .iter()
                .map(|key| key.exists(|part| Ok(part.is::<UnKnownColumn>())));
            is_lost.all(|is_lost| matches!(is_lost, Ok(false)))
        }
        Partitioning::RoundRobinBatch(_) | Partitioning::UnknownPartitioning(_) => false,
        _ => true,
    };
    let partitioning = match is_by_keys {
        true => partitioning,
        false => Partitioning::RoundRobinBatch(partitioning.partition_count()),
    };
    Ok(Arc::new(RepartitionExec::try_new(rows, partitioning)?))
}

/// Adds up a measure over the nodes of a plan.
pub(crate) fn sum(plan: &Plan, measure: fn(&dyn ExecutionPlan) -> Option<u64>) -> u64 {
    let (mut nodes, mut total) = (vec![plan], 0_u64);
    while let Some(node) = nodes.pop() {
        total = total.saturating_add(measure(node.as_ref()).unwrap_or(0));
        nodes.extend(node.children());
    }
    total
}
