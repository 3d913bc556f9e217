//! Plan nodes over expressions that may hold subqueries.
//!
//! Subqueries become joins here, ahead of DataFusion's optimizer. Its own rewriting refuses many
//! correlated forms, and takes `IN` for false where it is null.

mod arguments;
mod domain;
mod order;
mod pull_up;
mod recursion;
mod shared;
mod subquery;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, FetchType, Filter, Join, Limit, LogicalPlan, Projection, SkipType, SortExpr, Subquery,
    Window, WindowFrame,
};

pub(crate) use self::arguments::Placeholder;
pub use self::order::aggregate_follows_order;
pub(crate) use self::order::{order_aggregates, order_windows, restore_order};
pub use self::recursion::Recursion;
pub(crate) use self::recursion::{scans, stop_recursion};
pub use self::shared::{Shared, may_vary, share_repeats};
pub(crate) use self::shared::{behind_limit, repeatable};
pub(crate) use self::subquery::{lateral_join, scalar_subquery, subquery};
use crate::errors::unsupported;
use crate::names::fresh_name;
use crate::operators::opaque::null_safe_equal;

/// The rows of `input` for which `predicate` is true.
pub fn filter(input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
    let columns = columns_of(&input);
    let conjuncts = split_conjunction_owned(predicate).into_iter();
    let (random, plain): (Vec<_>, Vec<_>) = conjuncts.partition(Expr::is_volatile);
    let (nested, plain): (Vec<_>, Vec<_>) = plain.into_iter().partition(has_subquery);
    // Terms that refer to an outer query go on top, from where they can join it.
    let (correlated, plain): (Vec<_>, Vec<_>) = plain.into_iter().partition(Expr::contains_outer);
    let mut rows = keep(input, plain)?;
    if let Some(random) = conjunction(random) {
        // As a filter it would move below joins, windows and aggregates. A column stays put.
        let (drawn, is_kept) = rename("is_kept", [random]);
        rows = keep(project(rows, [columns.clone(), drawn].concat())?, is_kept)?;
    }
    for conjunct in nested {
        rows = subquery::filter(rows, conjunct)?;
    }
    if rows.schema().fields().len() > columns.len() {
        rows = projection(rows, columns)?;
    }
    keep(rows, correlated)
}

/// Computes `exprs`, each of which is a column or has an alias.
pub fn project(mut input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    let exprs = exprs.into_iter();
    let exprs = exprs.map(|expr| subquery::replace_all(&mut input, expr));
    let exprs = exprs.collect::<Result<_>>()?;
    projection(input, exprs)
}

/// Joins on a condition. The result may have columns besides those of the two sides.
pub fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    on: Expr,
) -> Result<LogicalPlan> {
    let mut sides = [left, right];
    let (mut terms, mut after) = (Vec::new(), Vec::new());
    for term in split_conjunction_owned(on) {
        match has_subquery(&term) || term.is_volatile() {
            true if kind == JoinType::Inner => after.push(term),
            true if term.is_volatile() => {
                return Err(unsupported(
                    "A random value in the condition of an outer, semi or anti join",
                ));
            }
            true => terms.push(compute_before_join(term, &mut sides)?),
            false => terms.push(term),
        }
    }
    let [left, right] = sides;
    let joined = plain_join(left, right, kind, terms)?;
    match conjunction(after) {
        Some(predicate) => filter(joined, predicate),
        None => Ok(joined),
    }
}

/// A join cannot evaluate a subquery, so each becomes a column of the side that it reads.
fn compute_before_join(term: Expr, sides: &mut [LogicalPlan]) -> Result<Expr> {
    let rewritten = term.transform_down(|expr| {
        if subquery_of(&expr).is_none() && arguments::placeholder_of(&expr).is_none() {
            return Ok(Transformed::no(expr));
        }
        let used = columns_used(&expr)?;
        let has_all = |side: &&mut LogicalPlan| used.iter().all(|c| side.schema().has_column(c));
        let side = sides.iter_mut().find(has_all).ok_or_else(|| {
            unsupported("A subquery that reads both sides of an outer, semi or anti join")
        })?;
        let name = fresh_name("on");
        let mut columns = columns_of(side);
        columns.push(expr.alias(&name));
        *side = project(std::mem::take(side), columns)?;
        Ok(Transformed::yes(named(name)))
    })?;
    Ok(rewritten.data)
}

/// The columns of the row that `expr` reads, also from within its subqueries.
pub fn columns_used(expr: &Expr) -> Result<Vec<Column>> {
    let (mut used, mut placeholders) = (Vec::new(), Vec::new());
    expr.apply(|expr| {
        placeholders.extend(arguments::placeholder_of(expr));
        used.extend(expr.try_as_col().cloned());
        let outer = subquery_of(expr).map(|query| &query.outer_ref_columns);
        used.extend(outer.into_iter().flatten().filter_map(as_outer).cloned());
        Ok(TreeNodeRecursion::Continue)
    })?;
    used.retain(|column| !placeholders.contains(&column));
    Ok(used)
}

pub fn has_subquery(expr: &Expr) -> bool {
    any_part(expr, |part| subquery_of(part).is_some())
}

pub fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

/// Whether `test` holds for a node of `plan` or of its subqueries.
pub fn has_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let end = plan.apply_with_subqueries(|node| {
        Ok(match test(node) {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(end == TreeNodeRecursion::Stop)
}

/// Whether `test` holds for `expr` or for a part of it outside its subqueries.
pub(crate) fn any_part(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

fn as_outer(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::OuterReferenceColumn(_, column) => Some(column),
        _ => None,
    }
}

pub(crate) fn named(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub(crate) fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    let columns = plan.schema().columns();
    columns.into_iter().map(Expr::Column).collect()
}

pub(crate) fn null_boolean() -> Expr {
    Expr::Literal(ScalarValue::Boolean(None), None)
}

/// The terms that say that two rows are the same, nulls included.
pub fn same_values(left: &[Expr], right: &[Expr]) -> Vec<Expr> {
    let pairs = left.iter().cloned().zip(right.iter().cloned());
    let same = |(left, right)| null_safe_equal(left, right);
    pairs.map(same).collect()
}

/// Gives each of `values` a fresh name, and returns the aliased values and their columns.
pub(crate) fn rename(hint: &str, values: impl IntoIterator<Item = Expr>) -> (Vec<Expr>, Vec<Expr>) {
    let renamed = values.into_iter().map(|value| {
        let name = fresh_name(hint);
        (value.alias(&name), named(name))
    });
    renamed.unzip()
}

/// Adds a column that counts the rows of each partition from 1, and returns it too.
pub(crate) fn number_rows(
    input: LogicalPlan,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
) -> Result<(LogicalPlan, Expr)> {
    let mut function = WindowFunction::new(row_number_udwf(), Vec::new());
    function.params.partition_by = partition_by;
    function.params.order_by = order_by;
    function.params.window_frame = WindowFrame::new(Some(true));
    let (functions, mut columns) = rename("row_number", [function.into()]);
    let window = Window::try_new(functions, Arc::new(input))?;
    Ok((LogicalPlan::Window(window), columns.remove(0)))
}

/// How many rows `plan` gives at most. DataFusion's own answer trusts keys that it tracks wrongly.
#[recursive::recursive]
pub(crate) fn max_rows(plan: &LogicalPlan) -> Option<usize> {
    match plan {
        LogicalPlan::EmptyRelation(_) | LogicalPlan::Values(_) => plan.max_rows(),
        LogicalPlan::Aggregate(groups) if groups.group_expr.is_empty() => Some(1),
        LogicalPlan::Limit(limit) => {
            let fetch = plan.fetch().ok().flatten();
            fetch.into_iter().chain(max_rows(&limit.input)).min()
        }
        LogicalPlan::Distinct(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Window(_) => max_rows(plan.inputs()[0]),
        _ => None,
    }
}

/// Whether `limit` can cut no row.
fn keeps_all(limit: &Limit) -> bool {
    match (
        limit.get_skip_type(),
        limit.get_fetch_type(),
        max_rows(&limit.input),
    ) {
        (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(Some(fetch))), Some(rows)) => {
            rows <= fetch
        }
        _ => false,
    }
}

pub(crate) fn projection(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

fn keep(input: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(terms) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub fn plain_join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    terms: Vec<Expr>,
) -> Result<LogicalPlan> {
    let always = || (kind != JoinType::Inner).then(|| datafusion::logical_expr::lit(true));
    let join = Join::try_new(
        Arc::new(left),
        Arc::new(right),
        Vec::new(),
        conjunction(terms).or_else(always),
        kind,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    );
    join.map(LogicalPlan::Join)
}
