//! Whether a view's query can follow the changes of its tables, and how.

use alluvium_spark::{has_collation, has_subquery, may_vary};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::plans;
use crate::summary::Summary;

/// The functions that give the same result for the same rows, in whatever order they come.
const REPEATABLE: [&str; 9] = [
    "avg",
    "count",
    "cume_dist",
    "dense_rank",
    "max",
    "min",
    "percent_rank",
    "rank",
    "sum",
];

pub(crate) enum Shape {
    /// The changes of the tables give those of the view.
    Rows,
    /// The query aggregates, and keeps running totals for each group. If only filters and
    /// projections follow, the changes of the totals give those of the view.
    Totals {
        summary: Box<Summary>,
        is_linear_above: bool,
    },
    /// Each row of the view comes from the rows of `input` that have its `keys`, each of which is
    /// given by its position in the view and its column in `input`. The rows of a key that has
    /// changed are computed again.
    Groups {
        input: LogicalPlan,
        keys: Vec<(usize, Column)>,
    },
}

impl Shape {
    /// The inner error names what cannot be followed.
    pub fn of(query: &LogicalPlan) -> Result<Result<Self, &'static str>> {
        let mut is_linear_above = true;
        for node in plans::chain(query) {
            if let LogicalPlan::Aggregate(aggregate) = node
                && obstacle(&aggregate.input).is_none()
                && let Some(summary) = Summary::new(aggregate)?.filter(Summary::has_totals)
                && !aggregate
                    .schema
                    .fields()
                    .iter()
                    .any(|field| has_collation(field.data_type()))
            {
                return Ok(Ok(Self::Totals {
                    summary: Box::new(summary),
                    is_linear_above,
                }));
            }
            is_linear_above &= is_row_wise(node);
        }
        Ok(Self::by_groups(query).map_or_else(|| obstacle(query).map_or(Ok(Self::Rows), Err), Ok))
    }

    fn by_groups(query: &LogicalPlan) -> Option<Self> {
        let mut keys: Vec<_> = query.schema().columns().into_iter().enumerate().collect();
        let mut found = None;
        for node in plans::chain(query) {
            match (node, group_keys(node)) {
                (_, Some(own)) => {
                    keys.retain(|(_, column)| own.contains(column));
                    let input = node.inputs()[0];
                    if !keys.is_empty() && obstacle(input).is_none() {
                        found = Some(Self::Groups {
                            input: input.clone(),
                            keys: keys.clone(),
                        });
                    }
                }
                _ if !is_row_wise(node) => break,
                (LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_), _) => {
                    keys = keys
                        .into_iter()
                        .filter_map(|(index, column)| {
                            Some((index, plans::passed_on(node, &column)?))
                        })
                        .collect();
                }
                (LogicalPlan::Unnest(_), _) => break,
                _ => {}
            }
        }
        found
    }
}

/// If `node` treats the rows of each group apart from all others, the columns that form the groups.
pub(super) fn group_keys(node: &LogicalPlan) -> Option<Vec<Column>> {
    let columns = |values: &[Expr]| {
        values
            .iter()
            .filter_map(|value| value.try_as_col().cloned())
            .collect::<Vec<_>>()
    };
    match node {
        LogicalPlan::Aggregate(aggregate) => Some(columns(&aggregate.group_expr)),
        LogicalPlan::Distinct(Distinct::All(input)) => Some(input.schema().columns()),
        LogicalPlan::Window(window) => {
            let partitions = window
                .window_expr
                .iter()
                .map(|call| match call.clone().unalias() {
                    Expr::WindowFunction(call) => columns(&call.params.partition_by),
                    _ => Vec::new(),
                });
            partitions.reduce(|common, own| {
                common
                    .into_iter()
                    .filter(|column| own.contains(column))
                    .collect()
            })
        }
        _ => None,
    }
}

/// Whether `node` makes its rows from one row of its input at a time. A table has no order, so a
/// sort changes nothing.
pub(super) fn is_row_wise(node: &LogicalPlan) -> bool {
    let is_plain = match node {
        LogicalPlan::Sort(sort) => sort.fetch.is_none(),
        other => matches!(
            other,
            LogicalPlan::Projection(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::SubqueryAlias(_)
                | LogicalPlan::Unnest(_)
                | LogicalPlan::Repartition(_)
        ),
    };
    is_plain && !node.expressions().iter().any(has_subquery)
}

/// What keeps the changes of `plan` from being computed, if anything.
#[recursive::recursive]
fn obstacle(plan: &LogicalPlan) -> Option<&'static str> {
    let own = match (plan, group_keys(plan)) {
        _ if plan.expressions().iter().any(has_subquery) => Some("a subquery"),
        (_, Some(keys)) if keys.is_empty() => Some("an aggregation or a window over all rows, or grouping sets"),
        (_, Some(_)) => (!is_repeatable(plan)).then_some("a function that may depend on the order of rows, and the view does not show the keys of its groups"),
        (LogicalPlan::Join(join), _) => (join.join_type == JoinType::Full).then_some("a full outer join"),
        (LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) | LogicalPlan::Union(_), _) => None,
        _ if is_row_wise(plan) => None,
        (LogicalPlan::Limit(_) | LogicalPlan::Sort(_), _) => Some("a LIMIT, or a step that needs all rows at once"),
        _ => Some("an operation that needs all rows at once"),
    };
    plan.inputs().into_iter().find_map(obstacle).or(own)
}

/// Whether `node` gives again, for the old rows, exactly what it gave then.
fn is_repeatable(node: &LogicalPlan) -> bool {
    let may_differ = |part: &Expr| {
        let name = match part {
            Expr::AggregateFunction(call) => call.func.name(),
            Expr::WindowFunction(call) => call.fun.name(),
            _ => return Ok(false),
        };
        Ok(!REPEATABLE.contains(&name))
    };
    !may_vary(node)
        && !node
            .expressions()
            .iter()
            .any(|value| value.exists(may_differ).unwrap_or(true))
}

/// Whether rows that are added to the tables can only add rows to `plan`.
pub(super) fn only_grows(plan: &LogicalPlan) -> bool {
    let may_shrink = |node: &LogicalPlan| match node {
        LogicalPlan::Join(join) => Ok(join.join_type != JoinType::Inner),
        other => Ok(group_keys(other).is_some()),
    };
    !plan.exists(may_shrink).unwrap_or(true)
}
