//! Any correlated subquery, computed for all outer rows at once.
//!
//! The *domain* is the distinct values of the outer columns that the subquery reads. It is joined
//! to the subquery's inputs, and each node above treats its values apart, as keys. The method is
//! Neumann and Kemper's, from "Unnesting Arbitrary Queries".

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, FetchType, Join, Limit, LogicalPlan, LogicalPlanBuilder, SkipType,
    Union, Window, lit, when,
};

use super::subquery::{Joinable, Outer, or_empty_result};
use super::{
    as_outer, columns_of, keep, keeps_all, number_rows, plain_join, projection, rename, repeatable,
    same_values,
};
use crate::errors::unsupported;
use crate::names::fresh_name;
use crate::types::is_orderable;

pub(super) fn rows(left: &mut LogicalPlan, query: &LogicalPlan) -> Result<Joinable> {
    // The outer rows are read again for the domain, and must come out the same.
    *left = repeatable(std::mem::take(left))?;
    let outer = Outer(left.schema());
    let mut references = query.all_out_ref_exprs();
    references.retain(|reference| outer.is_read_by(reference));
    if references.iter().any(|column| matches!(column, Expr::OuterReferenceColumn(field, _) if !is_orderable(field.data_type()))) {
        return Err(unsupported("This kind of correlated subquery, if it reads an outer map or variant,"));
    }
    let columns = references.iter().filter_map(as_outer).cloned().collect();
    let domain = Domain { left, columns };
    let Keyed { plan, keys } = domain.push(query)?;
    Ok(Joinable {
        rows: plan,
        on: same_values(&references, &keys),
        values: columns_of(query),
    })
}

struct Domain<'a> {
    left: &'a LogicalPlan,
    columns: Vec<Column>,
}

/// A part of the subquery with its own columns, and the domain's as `keys`.
struct Keyed {
    plan: LogicalPlan,
    keys: Vec<Expr>,
}

impl Keyed {
    fn aliased(mut self, alias: &TableReference) -> Result<Self> {
        for key in &mut self.keys {
            if let Expr::Column(column) = key {
                column.relation = Some(alias.clone());
            }
        }
        self.plan = LogicalPlanBuilder::from(self.plan)
            .alias(alias.clone())?
            .build()?;
        Ok(self)
    }
}

impl Domain<'_> {
    fn values(&self) -> Result<Keyed> {
        let (values, keys) = rename("outer", self.columns.iter().cloned().map(Expr::Column));
        let plan = LogicalPlanBuilder::from(projection(self.left.clone(), values)?);
        let plan = plan.distinct()?.build()?;
        Ok(Keyed { plan, keys })
    }

    fn outer(&self) -> Outer<'_> {
        Outer(self.left.schema())
    }

    /// Reads `keys` in place of the outer row.
    fn link(&self, expr: &Expr, keys: &[Expr]) -> Result<Expr> {
        let linked = expr.clone().transform_up(|part| {
            let index = as_outer(&part).and_then(|c| self.columns.iter().position(|own| own == c));
            Ok(index.map_or(Transformed::no(part), |index| {
                Transformed::yes(keys[index].clone())
            }))
        })?;
        Ok(linked.data)
    }

    /// Links each of `exprs`, and names it as the one of `names` in its place.
    fn link_as(&self, exprs: &[Expr], names: &[Column], keys: &[Expr]) -> Result<Vec<Expr>> {
        let link = |(expr, name): (&Expr, &Column)| {
            Ok(match self.link(expr, keys)?.unalias() {
                Expr::Column(column) if column == *name => Expr::Column(column),
                value => value.alias_qualified(name.relation.clone(), &name.name),
            })
        };
        exprs.iter().zip(names).map(link).collect()
    }

    #[recursive::recursive]
    fn push(&self, node: &LogicalPlan) -> Result<Keyed> {
        if !self.outer().is_read_in(node) {
            let Keyed { plan, keys } = self.values()?;
            let plan = plain_join(plan, node.clone(), JoinType::Inner, Vec::new())?;
            return Ok(Keyed { plan, keys });
        }
        match (node, node.inputs().as_slice()) {
            (LogicalPlan::Join(join), _) => self.join(join),
            (LogicalPlan::Union(union), _) => self.union(union),
            (LogicalPlan::Limit(limit), [input]) if keeps_all(limit) => self.push(input),
            (LogicalPlan::Limit(limit), _) => self.limit(limit),
            (LogicalPlan::Aggregate(aggregate), _) => self.aggregate(aggregate),
            (_, [input]) => {
                let Keyed { plan, keys } = self.push(input)?;
                let plan = self.rebuild(node, plan, &keys)?;
                Ok(Keyed { plan, keys })
            }
            _ => Err(refuse(node)),
        }
    }

    fn rebuild(
        &self,
        node: &LogicalPlan,
        input: LogicalPlan,
        keys: &[Expr],
    ) -> Result<LogicalPlan> {
        let names = node.schema().columns();
        let project = |input, exprs: &[Expr]| {
            projection(input, [&self.link_as(exprs, &names, keys)?, keys].concat())
        };
        match node {
            LogicalPlan::Filter(filter) => keep(input, vec![self.link(&filter.predicate, keys)?]),
            LogicalPlan::Projection(step) => project(input, &step.expr),
            LogicalPlan::SubqueryAlias(alias) => project(input, &columns_of(&alias.input)),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => Ok(input),
            LogicalPlan::Distinct(Distinct::All(_)) => {
                let rows = project(input, &columns_of(node))?;
                LogicalPlanBuilder::from(rows).distinct()?.build()
            }
            LogicalPlan::Unnest(unnest) => LogicalPlanBuilder::from(input)
                .unnest_columns_with_options(unnest.exec_columns.clone(), unnest.options.clone())?
                .build(),
            LogicalPlan::Window(window) => {
                let functions = window.window_expr.iter().map(|function| {
                    let mut function = function.clone().unalias();
                    if let Expr::WindowFunction(call) = &mut function {
                        call.params.partition_by.extend_from_slice(keys);
                    }
                    function
                });
                let added = &names[window.input.schema().fields().len()..];
                let functions = self.link_as(&functions.collect::<Vec<_>>(), added, keys)?;
                Window::try_new(functions, Arc::new(input)).map(LogicalPlan::Window)
            }
            other => Err(refuse(other)),
        }
    }

    fn aggregate(&self, aggregate: &Aggregate) -> Result<Keyed> {
        if aggregate
            .group_expr
            .iter()
            .any(|key| self.outer().is_read_by(key))
        {
            return Err(unsupported("GROUP BY a column of an outer query"));
        }
        let Keyed { plan, keys } = self.push(&aggregate.input)?;
        let names = aggregate.schema.columns();
        let calls = aggregate
            .aggr_expr
            .iter()
            .map(|call| self.link(call, &keys));
        let groups = [aggregate.group_expr.as_slice(), &keys].concat();
        let grouped = Aggregate::try_new(Arc::new(plan), groups, calls.collect::<Result<_>>()?);
        let plan = LogicalPlan::Aggregate(grouped?);
        if !aggregate.group_expr.is_empty() {
            return Ok(Keyed { plan, keys });
        }

        // Without keys of its own, an aggregate has a row even where its input has none.
        let present = fresh_name("present");
        let mut columns = columns_of(&plan);
        let results = (aggregate.aggr_expr.iter().zip(&columns[keys.len()..]))
            .map(|(call, column)| or_empty_result(call, column.clone(), plan.schema(), &present));
        let results = results.collect::<Result<Vec<_>>>()?;
        columns.push(lit(true).alias(&present));
        let all = self.values()?;
        let on = same_values(&all.keys, &keys);
        let joined = plain_join(all.plan, projection(plan, columns)?, JoinType::Left, on)?;
        let results = self.link_as(&results, &names, &all.keys)?;
        Ok(Keyed {
            plan: projection(joined, [results.as_slice(), &all.keys].concat())?,
            keys: all.keys,
        })
    }

    fn limit(&self, limit: &Limit) -> Result<Keyed> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(unsupported(
                "A LIMIT that is no constant, in a correlated subquery,",
            ));
        };
        let order = match limit.input.as_ref() {
            LogicalPlan::Sort(sort) => sort.expr.clone(),
            other if is_sorted(other) => {
                return Err(unsupported("A correlated LIMIT apart from its ORDER BY"));
            }
            _ => Vec::new(),
        };
        let Keyed { plan, keys } = self.push(&limit.input)?;
        let (plan, number) = number_rows(plan, keys.clone(), order)?;
        let last = fetch.map(|fetch| number.clone().lt_eq(lit(skip.saturating_add(fetch) as u64)));
        let terms = [number.gt(lit(skip as u64))].into_iter().chain(last);
        let plan = keep(plan, terms.collect())?;
        Ok(Keyed { plan, keys })
    }

    fn union(&self, union: &Union) -> Result<Keyed> {
        let key_names: Vec<_> = self.columns.iter().map(|_| fresh_name("outer")).collect();
        let key_names: Vec<_> = key_names.into_iter().map(Column::new_unqualified).collect();
        let names = [union.schema.columns(), key_names.clone()].concat();
        let inputs = union.inputs.iter().map(|input| {
            let Keyed { plan, keys } = self.push(input)?;
            let columns = self.link_as(&[columns_of(input), keys].concat(), &names, &[])?;
            projection(plan, columns).map(Arc::new)
        });
        let union = Union::try_new(inputs.collect::<Result<_>>()?)?;
        Ok(Keyed {
            plan: LogicalPlan::Union(union),
            keys: key_names.into_iter().map(Expr::Column).collect(),
        })
    }

    fn join(&self, join: &Join) -> Result<Keyed> {
        use JoinType::*;
        let left = self.push(&join.left)?;
        let right = match join.join_type {
            Inner | Left | LeftSemi | LeftAnti | LeftMark
                if !self.outer().is_read_in(&join.right) =>
            {
                let (plan, keys) = (join.right.as_ref().clone(), Vec::new());
                Keyed { plan, keys }
            }
            // The mark takes its qualifier from whichever columns of this side the optimizer keeps.
            LeftMark => match join.right.schema().iter().next() {
                Some((Some(alias), _)) => self.push(&join.right)?.aliased(alias)?,
                _ => self.push(&join.right)?,
            },
            _ => self.push(&join.right)?,
        };
        let mut terms = same_values(&left.keys, &right.keys);
        for term in join
            .on
            .iter()
            .map(|(l, r)| l.clone().eq(r.clone()))
            .chain(join.filter.clone())
        {
            terms.push(self.link(&term, &left.keys)?);
        }
        if !join.on.is_empty()
            && join.null_equality != datafusion::common::NullEquality::NullEqualsNothing
        {
            return Err(unsupported(
                "A correlated INTERSECT or EXCEPT in DataFusion's own SQL",
            ));
        }
        let plan = plain_join(
            left.plan,
            right.plan,
            join.join_type,
            Vec::from_iter(conjunction(terms)),
        )?;
        let keys = match join.join_type {
            Inner | Left | LeftSemi | LeftAnti | LeftMark => left.keys,
            Right | RightSemi | RightAnti | RightMark => right.keys,
            Full => {
                let either = (left.keys.into_iter().zip(right.keys))
                    .map(|(left, right)| when(left.clone().is_null(), right).otherwise(left));
                let (either, keys) = rename("outer", either.collect::<Result<Vec<_>>>()?);
                let columns = [columns_of(&plan), either].concat();
                let plan = projection(plan, columns)?;
                return Ok(Keyed { plan, keys });
            }
        };
        Ok(Keyed { plan, keys })
    }
}

fn is_sorted(mut plan: &LogicalPlan) -> bool {
    while let LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) =
        plan
    {
        plan = plan.inputs()[0];
    }
    matches!(plan, LogicalPlan::Sort(_))
}

fn refuse(node: &LogicalPlan) -> datafusion::common::DataFusionError {
    unsupported(format!(
        "A column of an outer query below {}",
        node.display()
    ))
}
