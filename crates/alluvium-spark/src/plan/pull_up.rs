//! The common subqueries, which read the outer row only in filters near their top. Those terms
//! move into the join, and each input is read once.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, LogicalPlan, Operator, lit};
use itertools::Itertools;

use super::subquery::{Joinable, Outer, or_empty_result};
use super::{columns_of, keep, keeps_all, named, projection, rename};
use crate::names::fresh_name;

/// `None` if the subquery has another form.
pub(super) fn rows(outer: Outer, query: &LogicalPlan) -> Result<Option<Joinable>> {
    let values = columns_of(query);
    Ok(pull(outer, query)?.map(|(rows, on)| Joinable { rows, on, values }))
}

/// An aggregate of the rows that equal the outer row in some values is one grouped by those.
pub(super) fn summary(outer: Outer, query: &LogicalPlan) -> Result<Option<Joinable>> {
    let (mut values, mut node) = (columns_of(query), query);
    while let LogicalPlan::Projection(step) = node
        && !step.expr.iter().any(Expr::is_volatile)
    {
        values = substitute(values, &step.schema, &step.expr)?;
        node = &step.input;
    }
    if let LogicalPlan::Limit(limit) = node
        && keeps_all(limit)
    {
        node = &limit.input;
    }
    let LogicalPlan::Aggregate(aggregate) = node else {
        return Ok(None);
    };
    if !aggregate.group_expr.is_empty() || outer.is_read_at(node) {
        return Ok(None);
    }
    let Some((input, terms)) = pull(outer, &aggregate.input)? else {
        return Ok(None);
    };
    let equalities = terms.into_iter().map(|term| equality(outer, term));
    let Some((inner, wanted)) = equalities.collect::<Option<(Vec<_>, Vec<_>)>>() else {
        return Ok(None);
    };

    let (keys, key_columns) = rename("key", inner);
    let input = projection(input.clone(), [columns_of(&input), keys].concat())?;
    let grouped = Aggregate::try_new(
        Arc::new(input),
        key_columns.clone(),
        aggregate.aggr_expr.clone(),
    );
    let grouped = LogicalPlan::Aggregate(grouped?);
    let present = fresh_name("present");
    let mut columns = columns_of(&grouped);
    columns.push(lit(true).alias(&present));
    let results = (aggregate.aggr_expr.iter().zip(columns_of(node)))
        .map(|(call, column)| or_empty_result(call, column, node.schema(), &present));
    let results = results.collect::<Result<Vec<_>>>()?;
    let on = key_columns.into_iter().zip(wanted);
    Ok(Some(Joinable {
        rows: projection(grouped, columns)?,
        on: on.map(|(key, wanted)| wanted.eq(key)).collect(),
        values: substitute(values, node.schema(), &results)?,
    }))
}

/// The inner and the outer side of `term`, if it equates the two.
fn equality(outer: Outer, term: Expr) -> Option<(Expr, Expr)> {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Eq,
        right,
    }) = term
    else {
        return None;
    };
    let (inner, wanted) = if outer.is_read_by(&left) {
        (right, left)
    } else {
        (left, right)
    };
    let is_split = !outer.is_read_by(&inner) && !wanted.any_column_refs();
    is_split.then_some((*inner, *wanted))
}

/// Writes `definitions` in place of the columns of `schema`.
fn substitute(values: Vec<Expr>, schema: &DFSchema, definitions: &[Expr]) -> Result<Vec<Expr>> {
    let define = |part: Expr| {
        Ok(match part.try_as_col() {
            Some(column) => Transformed::yes(
                definitions[schema.index_of_column(column)?]
                    .clone()
                    .unalias(),
            ),
            None => Transformed::no(part),
        })
    };
    let values = values.into_iter();
    values
        .map(|value| Ok(value.transform_up(define)?.data))
        .collect()
}

/// The plan without the terms that read the outer row, and those terms.
#[recursive::recursive]
fn pull(outer: Outer, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Vec<Expr>)>> {
    match plan {
        _ if !outer.is_read_in(plan) => Ok(Some((plan.clone(), Vec::new()))),
        LogicalPlan::Filter(filter) => {
            let Some((input, mut pulled)) = pull(outer, &filter.input)? else {
                return Ok(None);
            };
            let terms = split_conjunction_owned(filter.predicate.clone()).into_iter();
            let (correlated, own): (Vec<_>, _) = terms.partition(|term| outer.is_read_by(term));
            pulled.extend(correlated);
            Ok(Some((keep(input, own)?, pulled)))
        }
        LogicalPlan::Projection(step) if !outer.is_read_at(plan) => {
            let Some((input, pulled)) = pull(outer, &step.input)? else {
                return Ok(None);
            };
            let needed = pulled.iter().flat_map(Expr::column_refs).sorted().dedup();
            let needed: Vec<_> = needed.cloned().collect();
            let names: Vec<_> = needed
                .iter()
                .map(|column| fresh_name(&column.name))
                .collect();
            let carry = |part: Expr| {
                Ok(
                    match needed
                        .iter()
                        .position(|column| part.try_as_col() == Some(column))
                    {
                        Some(index) => Transformed::yes(named(&names[index])),
                        None => Transformed::no(part),
                    },
                )
            };
            let pulled = pulled
                .into_iter()
                .map(|term| Ok(term.transform_up(carry)?.data));
            let pulled = pulled.collect::<Result<_>>()?;
            let carried = needed.iter().zip(&names);
            let carried = carried.map(|(column, name)| Expr::Column(column.clone()).alias(name));
            let exprs = step.expr.iter().cloned().chain(carried).collect();
            Ok(Some((projection(input, exprs)?, pulled)))
        }
        _ => Ok(None),
    }
}
