//! Wrappers for those of DataFusion's logical optimizer rules that can change a result. Each
//! wrapper first rewrites the plan to avoid the bug. One rule of our own goes before them all.
//!
//! The rules keep their names and order, and a host's queries on its own tables are unaffected.

use std::sync::Arc;

use alluvium_spark::has_node;
use alluvium_spark::repair::{forget_keys, limit_inlining, normalize_comparisons};
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::{SparkDialect, reads_delta};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// The rule relies on functional dependencies, which DataFusion can derive wrongly, at the
    /// nodes that pass this test.
    TrustsKeys(fn(&LogicalPlan) -> bool),
    /// Like `TrustsKeys`. The rule also removes duplicate rows before a volatile expression such as
    /// `rand()` has been evaluated for each.
    DropsRepeats,
    /// The rule merges comparisons by their spelling, so that `x = 3 AND 3 = x` becomes false.
    MergesComparisons,
    /// The rule writes a filter's columns out through all projections below it, also past the
    /// fences of [`limit_inlining`].
    PassesFences,
}

pub fn mend_rules(rules: &[Rule]) -> Vec<Rule> {
    let mend = |rule: &Rule| {
        let fault = match rule.name() {
            "eliminate_duplicated_expr" => {
                Fault::TrustsKeys(|node| matches!(node, LogicalPlan::Sort(_)))
            }
            "replace_distinct_aggregate" => {
                Fault::TrustsKeys(|node| matches!(node, LogicalPlan::Distinct(_)))
            }
            "optimize_projections" => Fault::TrustsKeys(|_| true),
            "eliminate_join" => Fault::DropsRepeats,
            "push_down_filter" => Fault::MergesComparisons,
            "eliminate_outer_join" => Fault::PassesFences,
            _ => return Arc::clone(rule),
        };
        let rule = Arc::clone(rule);
        Arc::new(Mended { rule, fault })
    };
    let first: Rule = Arc::new(LimitInlining);
    [first].into_iter().chain(rules.iter().map(mend)).collect()
}

#[derive(Debug)]
struct LimitInlining;

impl OptimizerRule for LimitInlining {
    fn name(&self) -> &str {
        "limit_inlining"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match SparkDialect::is_enabled(&config.options()) {
            true => limit_inlining(plan),
            false => Ok(Transformed::no(plan)),
        }
    }
}

#[derive(Debug)]
struct Mended {
    rule: Rule,
    fault: Fault,
}

impl OptimizerRule for Mended {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let is_at_risk = match self.fault {
            Fault::TrustsKeys(at) => at(&plan),
            Fault::DropsRepeats => true,
            Fault::MergesComparisons => matches!(plan, LogicalPlan::Filter(_)),
            Fault::PassesFences => is_filter_over_fence(&plan),
        };
        if is_at_risk && (SparkDialect::is_enabled(&config.options()) || reads_delta(&plan)?) {
            match self.fault {
                Fault::MergesComparisons => normalize_comparisons(&mut plan),
                Fault::PassesFences => return Ok(Transformed::no(plan)),
                Fault::DropsRepeats if has_node(&plan, is_random)? => {
                    return Ok(Transformed::no(plan));
                }
                _ if has_node(&plan, has_keys)? => plan = forget_keys(plan)?,
                _ => {}
            }
        }
        self.rule.rewrite(plan, config)
    }
}

fn is_filter_over_fence(node: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(filter) = node else {
        return false;
    };
    let below = std::iter::successors(Some(filter.input.as_ref()), |node| match node {
        LogicalPlan::Projection(step) => Some(step.input.as_ref()),
        _ => None,
    });
    below
        .filter(|node| matches!(node, LogicalPlan::Projection(_)))
        .any(is_random)
}

fn has_keys(node: &LogicalPlan) -> bool {
    !node.schema().functional_dependencies().is_empty()
}

fn is_random(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Filter(filter) => filter.predicate.is_volatile(),
        LogicalPlan::Projection(step) => step.expr.iter().any(Expr::is_volatile),
        LogicalPlan::Aggregate(groups) => groups.group_expr.iter().any(Expr::is_volatile),
        _ => false,
    }
}
