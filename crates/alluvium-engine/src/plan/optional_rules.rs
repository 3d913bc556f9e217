//! Planning without the rules that only make a plan faster.
//!
//! `SET datafusion.optimizer.max_passes = 0` selects this mode. The random queries in `checks/` use
//! it to compare optimized results with unoptimized ones.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{Optimizer, OptimizerContext};

/// The physical rules without which a plan cannot run.
const REQUIRED_PHYSICAL_RULES: [&str; 5] = [
    "OutputRequirements",
    "join_selection",
    "EnsureRequirements",
    "EnsureCooperative",
    "SanityCheckPlan",
];

pub(crate) fn are_off(state: &SessionState) -> bool {
    state.config_options().optimizer.max_passes == 0
}

/// Rewrites what has no physical form, such as `DISTINCT` and `coalesce`.
pub(crate) fn apply_required_logical_rules(plan: LogicalPlan) -> Result<LogicalPlan> {
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(SimplifyExpressions::new()),
        Arc::new(ReplaceDistinctWithAggregate::new()),
    ]);
    optimizer.optimize(plan, &OptimizerContext::new(), |_, _| {})
}

pub(crate) fn is_required(physical_rule: &str) -> bool {
    REQUIRED_PHYSICAL_RULES.contains(&physical_rule)
}

pub(crate) fn retain_physical_rules(
    state: SessionState,
    keep: impl Fn(&str) -> bool,
) -> SessionState {
    let mut rules = state.physical_optimizers().to_vec();
    rules.retain(|rule| keep(rule.name()));
    SessionStateBuilder::new_from_existing(state)
        .with_physical_optimizer_rules(rules)
        .build()
}
