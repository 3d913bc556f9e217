//! Checks whether a query can be run on its input one batch at a time. That requires it to be
//! linear: `Q(a UNION ALL b) = Q(a) UNION ALL Q(b)`. Filters and projections are; aggregations,
//! windows and limits are not.

use alluvium_spark::Shared;
use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{LogicalPlan, TableScan};

/// `Ok(true)` if `plan` is linear in the scans that `is_input` selects, and `Ok(false)` if it has
/// no such scan. Otherwise the error names the operation that is not linear.
pub(crate) fn check(
    plan: &LogicalPlan,
    is_input: &impl Fn(&TableScan) -> bool,
) -> Result<bool, &'static str> {
    let mut in_subquery = false;
    let _ = plan.apply_subqueries(|subquery| {
        in_subquery |= check(subquery, is_input) != Ok(false);
        Ok(TreeNodeRecursion::Continue)
    });
    let inputs = plan
        .inputs()
        .into_iter()
        .map(|input| check(input, is_input))
        .collect::<Result<Vec<_>, _>>()?;
    match (plan, inputs.as_slice()) {
        _ if in_subquery => Err("a subquery"),
        (LogicalPlan::TableScan(scan), _) => Ok(is_input(scan)),
        _ if !inputs.contains(&true) => Ok(false),
        _ if Shared::is_at(plan) => Ok(true),
        (
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Repartition(_),
            _,
        ) => Ok(true),
        (LogicalPlan::Union(_), _) if inputs.contains(&false) => {
            Err("a union with a table that is no stream")
        }
        (LogicalPlan::Union(_), _) => Ok(true),
        (LogicalPlan::Join(_), [true, true]) => Err("a join of two streams"),
        (LogicalPlan::Join(join), [is_left, _]) => match (join.join_type, is_left) {
            (JoinType::Inner, _)
            | (
                JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark,
                true,
            )
            | (
                JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark,
                false,
            ) => Ok(true),
            _ => Err("a join that keeps or tests the rows of the other table"),
        },
        (LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_), _) => {
            Err("an aggregation or DISTINCT")
        }
        (LogicalPlan::Window(_), _) => Err("a window function"),
        (LogicalPlan::Sort(_) | LogicalPlan::Limit(_), _) => Err("ORDER BY or LIMIT"),
        _ => Err("an operation that needs all rows at once"),
    }
}
