//! Chooses the order of inner joins, and each join's build side and mode, from estimates of rows.
//!
//! It takes the place of DataFusion's `JoinSelection` for statements in Spark's dialect. That rule keeps
//! the written order, and compares the sizes of whole files, however few of their rows and columns are read.

mod estimate;
mod graph;
mod selectivity;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use self::estimate::Estimate;
use self::graph::Graph;
use super::SparkDialect;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// One hash table for all cores is built by one of them. It may be this many times DataFusion's
/// threshold, if that spares shuffling a far larger probe side.
const LARGE_TABLE_FACTOR: f64 = 8.0;

pub fn order_joins_by_cost(rules: &[Rule]) -> Vec<Rule> {
    let replace = |rule: &Rule| match rule.name() {
        "join_selection" => Arc::new(JoinOrder(Arc::clone(rule))),
        _ => Arc::clone(rule),
    };
    rules.iter().map(replace).collect()
}

/// Holds the rule that it replaces.
#[derive(Debug)]
struct JoinOrder(Rule);

impl PhysicalOptimizerRule for JoinOrder {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let may_reorder = options.optimizer.join_reordering && options.optimizer.max_passes > 0;
        if !SparkDialect::is_enabled(options) || !may_reorder || plan.boundedness().is_unbounded() {
            return self.0.optimize(plan, options);
        }
        match has_join(&plan) {
            true => Ok(arrange(plan, options)?.plan),
            false => Ok(plan),
        }
    }
}

#[recursive::recursive]
fn has_join(plan: &Plan) -> bool {
    plan.is::<HashJoinExec>()
        || plan.is::<NestedLoopJoinExec>()
        || plan.is::<CrossJoinExec>()
        || plan.children().into_iter().any(has_join)
}

struct Estimated {
    plan: Plan,
    estimate: Estimate,
}

#[recursive::recursive]
fn arrange(plan: Plan, options: &ConfigOptions) -> Result<Estimated> {
    let arranged = |input: &Plan| arrange(Arc::clone(input), options);
    if let Some(graph) = Graph::of(&plan)? {
        let inputs = graph.inputs().iter().map(arranged).collect::<Result<_>>()?;
        return graph.join_all(inputs, options);
    }
    let inputs: Vec<_> = plan
        .children()
        .into_iter()
        .map(arranged)
        .collect::<Result<_>>()?;
    let (children, inputs): (Vec<_>, Vec<_>) =
        (inputs.into_iter().map(|own| (own.plan, own.estimate))).unzip();
    let plan = replace_children_if_necessary(plan, children)?;
    let estimate = Estimate::of(&plan, &inputs)?;
    let plan = match &inputs[..] {
        [left, right] => choose_sides(plan, left.rows, right.rows, options)?,
        _ => plan,
    };
    Ok(Estimated { plan, estimate })
}

/// A join from a plan that was optimized before, such as a host's view, may have a limit or feed a filter.
fn is_settled(join: &Plan) -> bool {
    join.fetch().is_some() || !join.dynamic_expressions_produced().is_empty()
}

/// Builds on the side with fewer rows. Other nodes than joins stay as they are.
fn choose_sides(plan: Plan, left: f64, right: f64, options: &ConfigOptions) -> Result<Plan> {
    if is_settled(&plan) {
        return Ok(plan);
    }
    let swaps = left > right;
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let swaps = swaps && join.join_type.supports_swap() && !join.null_aware;
        let (build, probe) = if swaps { (right, left) } else { (left, right) };
        let mode = match join.null_aware || shares_build_side(build, probe, options) {
            true => PartitionMode::CollectLeft,
            false => PartitionMode::Partitioned,
        };
        return match swaps {
            true => join.swap_inputs(mode),
            false => join.builder().with_partition_mode(mode).build_exec(),
        };
    }
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>()
        && swaps
        && join.join_type().supports_swap()
    {
        return join.swap_inputs();
    }
    match plan.downcast_ref::<CrossJoinExec>() {
        Some(join) if swaps => join.swap_inputs(),
        _ => Ok(plan),
    }
}

fn shares_build_side(build: f64, probe: f64, options: &ConfigOptions) -> bool {
    let (cores, optimizer) = (options.execution.target_partitions, &options.optimizer);
    // Either threshold at 0 asks for partitioned joins.
    let threshold = (optimizer.hash_join_single_partition_threshold_rows)
        .min(optimizer.hash_join_single_partition_threshold) as f64;
    cores == 1
        || !optimizer.repartition_joins
        || build < threshold
        || (build < threshold * LARGE_TABLE_FACTOR && 2.0 * build * (cores as f64) < probe)
}
