//! Changes to a plan, without which DataFusion gives wrong rows or needless errors. Most come
//! after its logical optimizer, which would undo them.

pub(crate) mod cases;
mod comparisons;
pub(crate) mod constants;
mod guard;
mod inlining;
mod join;
mod keys;
mod large_groups;
mod limit;
mod lists;
mod options;
mod random;
mod window;

use datafusion::common::config::OptimizerOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

pub use self::comparisons::normalize_comparisons;
pub use self::constants::{hide_from_sorts, only_hides};
pub use self::inlining::limit_inlining;
pub use self::keys::forget_keys;
pub use self::large_groups::{for_large_groups, for_many_groups, holds_whole_groups};
pub use self::random::draws_from_seed;
use crate::plan::has_node;

/// Repairs an optimized plan, and turns off those `options` that it cannot bear.
pub fn repair(plan: LogicalPlan, options: &mut OptimizerOptions) -> Result<LogicalPlan> {
    options::turn_off_unsound(&plan, options)?;
    let sorts = has_node(&plan, constants::sorts)?;
    let is_seeded = draws_from_seed(&plan)?;
    let repaired = plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::Join(join) = &mut node {
            join::settle_keys(join, options)?;
        }
        node = guard::guard_failing_terms(lists::compare_cases_apart(node)?)?;
        if let LogicalPlan::Join(join) = &mut node {
            join::pin_filter(join)?;
        }
        if is_seeded {
            node = random::restart_generators(node)?;
        }
        node = cases::compute_at_once(constants::hide_order_of_groups(node)?)?;
        Ok(Transformed::yes(match limit::shield_from_sorts(node)? {
            LogicalPlan::Limit(limit) => limit::keep_next_to_sort(limit)?,
            LogicalPlan::Window(window) => window::settle(window)?,
            LogicalPlan::Join(join) if join::is_filtered_merge(&join, options) => {
                join::settle_filtered_merge(join)?
            }
            other => constants::hide(other, sorts)?,
        }))
    })?;
    Ok(repaired.data)
}
