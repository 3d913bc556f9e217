//! The query planner for Alluvium's logical nodes.
//!
//! It also pins live tables to a snapshot, and applies the workarounds in `plan`. Those apply only
//! to statements in Spark's dialect and to plans that read a Delta table.

use std::sync::Arc;

use alluvium_spark::repair::{
    draws_from_seed, for_large_groups, for_many_groups, hide_from_sorts, holds_whole_groups, repair,
};
use alluvium_spark::{Recursion, Shared, has_node, share_repeats};
use async_trait::async_trait;
use datafusion::catalog::Session as HostSession;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use crate::command::node::{CommandExec, CommandNode};
use crate::plan::input_size::may_exceed_memory;
use crate::plan::optional_rules::retain_physical_rules;
use crate::plan::recursion::RecursionExec;
use crate::plan::shared::SharedExec;
use crate::plan::sink::SinkNode;
use crate::plan::{
    SparkDialect, Workers, exact_bounds, guards, optional_rules, reads_delta, repeated_names,
};
use crate::rules::derive_partition_filters;
use crate::session::Session;
use crate::transaction::Transaction;
use crate::{Work, live};

/// A session extension that is true while a plan is being built. Whatever is planned with such a
/// state, such as a host's view, becomes part of the outer plan and is optimized again.
struct Planning(bool);

/// Plans each query that contains one of Alluvium's nodes, and passes the rest to the host's
/// planner.
#[derive(Debug)]
pub struct DeltaPlanner {
    host: Arc<dyn QueryPlanner + Send + Sync>,
}

impl DeltaPlanner {
    pub fn new(host: Arc<dyn QueryPlanner + Send + Sync>) -> Self {
        Self { host }
    }

    async fn plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn HostSession,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !has_node(plan, is_ours)? {
            return self.host.create_physical_plan(plan, state).await;
        }
        if let LogicalPlan::Extension(root) = plan
            && let Some(sink) = root.node.as_any().downcast_ref::<SinkNode>()
            && sink.input.exists(|node| Ok(is_hosts(node)))?
        {
            return sink.to_physical(self.host.create_physical_plan(&sink.input, state).await?);
        }
        let nodes = NodePlanner {
            explaining: matches!(plan, LogicalPlan::Explain(_)),
        };
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(nodes)])
            .create_physical_plan(plan, state)
            .await
    }

    /// Plans aggregates that hold whole groups in another way, if a group may not fit in memory.
    async fn plan_by_size(
        &self,
        plan: LogicalPlan,
        state: &mut SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let explained = match &plan {
            LogicalPlan::Explain(explain) => Some(explain.plan.as_ref()),
            _ => None,
        };
        let usual = self
            .plan_repaired(explained.unwrap_or(&plan).clone(), state)
            .await?;
        match may_exceed_memory(&usual, state)? {
            true => self.plan_repaired(for_large_groups(plan)?, state).await,
            false if explained.is_some() => self.plan_repaired(plan, state).await,
            false => Ok(usual),
        }
    }

    /// Also turns off those options of `state` that the plan cannot bear.
    async fn plan_repaired(
        &self,
        plan: LogicalPlan,
        state: &mut SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = &mut state.config_mut().options_mut().optimizer;
        let plan = repeated_names::protect(repair(plan, options)?, options)?;
        let physical = self.plan(&plan, state).await;
        match has_lost_an_order(&physical)? {
            true => self.plan(&hide_from_sorts(plan)?, state).await,
            false => physical,
        }
    }
}

#[async_trait]
impl QueryPlanner for DeltaPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn HostSession,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut plan = live::pin(plan, &Transaction::default()).await?;
        let config = state.config();
        let is_spark = SparkDialect::is_enabled(config.options());
        let is_part = config
            .get_extension::<Planning>()
            .is_some_and(|mark| mark.0);
        let state = match state.as_any().downcast_ref::<SessionState>() {
            Some(state) if is_spark || reads_delta(&plan)? => state,
            _ => return self.plan(&plan, state).await,
        };
        let mut adjusted = state.clone();
        adjusted
            .config_mut()
            .set_extension(Arc::new(Planning(true)));
        // A command's phases come through here later, so these choices are made for each phase.
        if !is_command(&plan) {
            if optional_rules::are_off(state) {
                plan = hide_from_sorts(optional_rules::apply_required_logical_rules(plan)?)?;
                adjusted = retain_physical_rules(adjusted, optional_rules::is_required);
            } else if is_spark {
                plan = for_many_groups(plan)?;
                if !is_part && can_share(&plan, state)? {
                    plan = share_repeats(plan)?;
                }
            }
            if draws_from_seed(&plan)? {
                adjusted = on_one_thread(adjusted);
            }
        }
        let options = adjusted.config_mut().options_mut();
        // DataFusion's aggregate schema check rejects `CASE WHEN a = b THEN a ...`, which only the
        // logical plan knows to be non-nullable.
        options.execution.skip_physical_aggregate_schema_check = true;
        let plan = exact_bounds::offer(derive_partition_filters(plan, state)?)?;
        let physical = match holds_whole_groups(&plan)? {
            true => self.plan_by_size(plan, &mut adjusted).await?,
            false => self.plan_repaired(plan, &mut adjusted).await?,
        };
        let plan = guards::bound_memory(physical)?;
        match is_spark && !is_part {
            true => guards::fit_batches(guards::size_batches(plan)?, config.batch_size()).await,
            false => Ok(plan),
        }
    }
}

/// Whether DataFusion lost track of a sort order: its sanity check rejected the plan, or a window
/// would fail at run time because its input is not known to be sorted.
fn has_lost_an_order(planned: &Result<Arc<dyn ExecutionPlan>>) -> Result<bool> {
    let is_unsorted = |node: &Arc<dyn ExecutionPlan>| {
        let bounded = node
            .downcast_ref()
            .map(BoundedWindowAggExec::partition_by_sort_keys);
        let whole = node
            .downcast_ref()
            .map(WindowAggExec::partition_by_sort_keys);
        Ok(matches!(bounded.or(whole), Some(Err(_))))
    };
    match planned {
        Ok(plan) => plan.exists(is_unsorted),
        Err(DataFusionError::Context(rule, _)) => Ok(rule == "SanityCheckPlan"),
        Err(_) => Ok(false),
    }
}

/// Plans for one partition and no workers, so that rows arrive in the same order on every run, as a
/// seeded `rand` needs.
fn on_one_thread(mut state: SessionState) -> SessionState {
    state.config_mut().options_mut().execution.target_partitions = 1;
    match Workers::of(&state) {
        Some(workers) => retain_physical_rules(state, |rule| rule != workers.placement.name()),
        None => state,
    }
}

/// Shared rows stay in this process, where only our own planner knows them. And each level of a recursion
/// must compute its own.
fn can_share(plan: &LogicalPlan, state: &SessionState) -> Result<bool> {
    let prevents = |node: &LogicalPlan| {
        is_hosts(node)
            || matches!(node, LogicalPlan::Extension(own) if own.node.as_any().is::<Recursion>())
    };
    Ok(Workers::of(state).is_none() && !has_node(plan, prevents)?)
}

fn is_ours(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Extension(extension) = plan else {
        return false;
    };
    let node = extension.node.as_any();
    node.is::<CommandNode>()
        || node.is::<SinkNode>()
        || node.is::<Shared>()
        || node.is::<Recursion>()
}

fn is_command(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Extension(extension) if extension.node.as_any().is::<CommandNode>())
}

/// A node that only the host's planner knows.
fn is_hosts(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Extension(_)) && !is_ours(plan)
}

struct NodePlanner {
    /// The plan will be shown and not run.
    explaining: bool,
}

impl NodePlanner {
    async fn plan_command(&self, node: &CommandNode, state: &SessionState) -> Result<CommandExec> {
        let mut shown_phases = Vec::new();
        if self.explaining {
            if let Some(phase) = node.command.preview(state).await? {
                shown_phases.push(state.create_physical_plan(&phase).await?);
            }
        } else {
            node.command.check_allowed(&*Session::of(state)?)?;
        }
        let mut state = state.clone();
        state.config_mut().set_extension(Arc::new(Planning(false)));
        Ok(CommandExec::new(
            node.clone(),
            Arc::new(state),
            shown_phases,
        ))
    }
}

#[async_trait]
impl ExtensionPlanner for NodePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        state: &dyn HostSession,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let (Some(sink), [input]) = (node.as_any().downcast_ref::<SinkNode>(), inputs) {
            return sink.to_physical(Arc::clone(input)).map(Some);
        }
        if let (Some(shared), [input]) = (node.as_any().downcast_ref::<Shared>(), inputs) {
            return Ok(Some(Arc::new(SharedExec::new(shared, Arc::clone(input)))));
        }
        let state = || {
            (state.as_any().downcast_ref::<SessionState>())
                .ok_or_else(|| internal_datafusion_err!("{} needs a SessionState", node.name()))
        };
        if let Some(recursion) = node.as_any().downcast_ref::<Recursion>() {
            let state = Arc::new(state()?.clone());
            return Ok(Some(Arc::new(RecursionExec::new(
                recursion.clone(),
                inputs.to_vec(),
                state,
                plan_level,
            ))));
        }
        let Some(command) = node.as_any().downcast_ref::<CommandNode>() else {
            return Ok(None);
        };
        Ok(Some(Arc::new(self.plan_command(command, state()?).await?)))
    }
}

/// Plans one level of a recursion. Its logical plan was optimized and repaired with the whole query.
fn plan_level<'a>(
    level: &'a LogicalPlan,
    state: &'a SessionState,
) -> Work<'a, Arc<dyn ExecutionPlan>> {
    Box::pin(async move {
        let nodes = Arc::new(NodePlanner { explaining: false });
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![nodes]);
        guards::size_batches(guards::bound_memory(
            planner.create_physical_plan(level, state).await?,
        )?)
    })
}
