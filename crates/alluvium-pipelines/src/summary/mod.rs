//! What is kept of an aggregation's rows, so that later rows can be added to their groups.
//!
//! If every call is a count, a sum, a mean or an extreme, each group has running totals. Otherwise
//! the rows themselves are kept, and aggregated when the result is due.

mod measure;

use datafusion::logical_expr::ExprSchemable;
use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_exec::Spool;
use alluvium_spark::{aggregate_follows_order, fresh_name, name_hint};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, sum};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, cast, lit};
use itertools::Itertools;

use self::measure::Measure;
use crate::plans::{self, Needed};
use crate::state::{FOREVER, Keeps, Layout, Store, payload, stored_form};

/// The rows of a summary start with the keys. Totals go on with the number of rows, and two columns
/// for each measure. Kept rows go on with the number of their batch, and the calls' operands.
#[derive(Clone)]
pub(crate) struct Summary {
    pub aggregate: Aggregate,
    measures: Option<Vec<Measure>>,
    operands: Vec<Column>,
    /// The summary of no particular rows, which shows the types.
    shape: LogicalPlan,
}

/// A measure, with the columns of its total and its count.
type Measured<'a> = (&'a Measure, Expr, Expr);

impl Summary {
    /// `None` for grouping sets.
    pub fn new(aggregate: &Aggregate) -> Result<Option<Self>> {
        if !aggregate
            .group_expr
            .iter()
            .all(|key| matches!(key, Expr::Column(_)))
        {
            return Ok(None);
        }
        let (node, input) = (
            LogicalPlan::Aggregate(aggregate.clone()),
            aggregate.input.as_ref(),
        );
        let mut operands = Needed::default().below(&node, input)?.columns_of(input);
        operands.retain(|column| !aggregate.group_expr.contains(&Expr::Column(column.clone())));
        let mut summary = Self {
            measures: aggregate
                .aggr_expr
                .iter()
                .map(|call| Measure::of(call, aggregate))
                .collect(),
            aggregate: aggregate.clone(),
            operands,
            shape: LogicalPlan::default(),
        };
        summary.shape = summary.of(input.clone(), 0)?;
        Ok(Some(summary))
    }

    pub fn has_totals(&self) -> bool {
        self.measures.is_some()
    }

    pub fn key_count(&self) -> usize {
        self.aggregate.group_expr.len()
    }

    fn measures(&self) -> &[Measure] {
        self.measures.as_deref().unwrap_or_default()
    }

    pub fn layout(&self, purpose: &str, keeps: Keeps) -> Layout {
        let kept = match &self.measures {
            Some(measures) => format!(
                "totals of {}",
                measures.iter().map(Measure::name).join(", ")
            ),
            None => format!(
                "rows of {}",
                self.operands
                    .iter()
                    .map(|column| name_hint(&column.name))
                    .join(", ")
            ),
        };
        Layout::fixed(&format!("{purpose} with {kept}"), &self.shape, keeps)
    }

    /// The summary of `rows`, which have the columns of the aggregation's input.
    pub fn of(&self, rows: LogicalPlan, batch: i64) -> Result<LogicalPlan> {
        let keys = self.aggregate.group_expr.clone();
        if !self.has_totals() {
            let operands = self.operands.iter().cloned().map(Expr::Column);
            return plans::select_anew(rows, keys.into_iter().chain([lit(batch)]).chain(operands));
        }
        let calls = [count(lit(1))]
            .into_iter()
            .chain(self.measures().iter().flat_map(Measure::calls));
        let totals = grouped(rows, keys, calls)?;
        let values = plans::values_of(&totals);
        plans::select_anew(totals, values)
    }

    /// How many of the input's rows a row of `summary` stands for.
    pub fn weight(&self, summary: &LogicalPlan) -> Expr {
        match self.has_totals() {
            true => plans::values_of(summary).swap_remove(self.key_count()),
            false => lit(1_i64),
        }
    }

    /// The keys of `totals`, their number of rows, and their measures.
    fn parts(&self, totals: &LogicalPlan) -> (Vec<Expr>, Expr, Vec<Measured<'_>>) {
        let mut keys = plans::values_of(totals);
        let mut numbers = keys.split_off(self.key_count()).into_iter();
        let rows = numbers.next().unwrap_or_default();
        let measures = self.measures().iter().zip(numbers.tuples());
        (
            keys,
            rows,
            measures
                .map(|(measure, (total, count))| (measure, total, count))
                .collect(),
        )
    }

    /// `summary` with one row of totals for each group. Groups without rows are dropped.
    pub fn merged(&self, summary: LogicalPlan) -> Result<LogicalPlan> {
        if !self.has_totals() {
            return Ok(summary);
        }
        let (keys, rows, measures) = self.parts(&summary);
        let calls = measures
            .into_iter()
            .flat_map(|(measure, total, count)| measure.merged(total, count));
        let merged = grouped(summary, keys, [sum(rows)].into_iter().chain(calls))?;
        let typed = plans::values_of(&merged)
            .into_iter()
            .zip(self.shape.schema().fields());
        let merged = plans::select_anew(
            merged,
            typed.map(|(value, field)| cast(value, field.data_type().clone())),
        )?;
        match self.key_count() {
            0 => Ok(merged),
            _ => alluvium_spark::filter(merged.clone(), self.weight(&merged).gt(lit(0_i64))),
        }
    }

    /// The totals that take `totals` away again when they are merged, as far as that is possible.
    pub fn negated(&self, totals: LogicalPlan) -> Result<LogicalPlan> {
        let (mut values, rows, measures) = self.parts(&totals);
        values.push(-rows);
        for (measure, total, count) in measures {
            let null = ScalarValue::try_from(&total.get_type(totals.schema())?)?;
            values.extend([
                if measure.is_reversible {
                    -total
                } else {
                    lit(null)
                },
                -count,
            ]);
        }
        plans::select_anew(totals, values)
    }

    /// Whether a row of `merged` is wrong because a row of `removed` could not be taken away: an
    /// extreme has gone, or a term of an inexact sum. `None` if that cannot happen.
    pub fn is_spoiled(&self, merged: &LogicalPlan, removed: &LogicalPlan) -> Option<Expr> {
        let pairs = self.parts(merged).2.into_iter().zip(self.parts(removed).2);
        let spoiled = pairs.filter_map(|((measure, total, _), (_, lost, count))| match measure {
            _ if measure.is_reversible => None,
            _ if measure.is_extreme() => Some(total.eq(lost)),
            _ => Some(count.gt(lit(0_i64))),
        });
        spoiled.reduce(Expr::or)
    }

    /// The aggregation's result for the groups of `summary`, which is [merged](Self::merged).
    pub fn answer(&self, summary: LogicalPlan) -> Result<LogicalPlan> {
        let result = self.aggregate.schema.as_ref();
        if self.has_totals() {
            let (mut values, _, measures) = self.parts(&summary);
            for (measure, total, count) in measures {
                values.push(measure.answer(total, count)?);
            }
            let typed = values.into_iter().zip(result.fields());
            let typed = typed.map(|(value, field)| cast(value, field.data_type().clone()));
            return plans::select_as(summary, typed, &result.columns());
        }
        let batch = Column::new_unqualified(fresh_name("batch"));
        let keys = self
            .aggregate
            .group_expr
            .iter()
            .filter_map(Expr::try_as_col);
        let names = keys
            .chain([&batch])
            .chain(&self.operands)
            .cloned()
            .collect_vec();
        // `first` and its like see the batches in the order in which they came.
        let in_order = |mut part: Expr| {
            if aggregate_follows_order(&part)
                && let Expr::AggregateFunction(call) = &mut part
            {
                call.params
                    .order_by
                    .push(Expr::Column(batch.clone()).sort(true, true));
            }
            Ok(Transformed::yes(part))
        };
        let calls = self
            .aggregate
            .aggr_expr
            .iter()
            .map(|call| Ok(call.clone().unalias().transform_up(in_order)?.data));
        let calls = calls.collect::<Result<Vec<_>>>()?;
        let groups = grouped(
            plans::renamed(summary, &names)?,
            self.aggregate.group_expr.clone(),
            calls,
        )?;
        plans::renamed(groups, &result.columns())
    }

    /// The summary that a store has given.
    pub fn read(&self, rows: &Arc<Spool>) -> Result<LogicalPlan> {
        payload(
            rows,
            &plans::fresh_columns(self.shape.schema().fields().len()),
        )
    }

    /// Computes `summary` for a store that finds it by its keys.
    pub async fn collect_by_key(
        &self,
        context: &Context<'_>,
        summary: LogicalPlan,
        store: &Store,
        driver: &Driver,
    ) -> Result<Arc<Spool>> {
        let values = plans::values_of(&summary);
        let hash = plans::stable_hash(context, &values[..self.key_count()], summary.schema())?;
        store
            .collect(&stored_form(summary, hash, lit(FOREVER), values)?, driver)
            .await
    }

    /// `query`, with `groups` in place of the aggregation.
    pub fn put_into(&self, query: &LogicalPlan, groups: LogicalPlan) -> Result<LogicalPlan> {
        plans::substituted(query, |node| Ok(self.is_at(node).then(|| groups.clone())))
    }

    pub fn is_at(&self, node: &LogicalPlan) -> bool {
        matches!(node, LogicalPlan::Aggregate(found) if *found == self.aggregate)
    }
}

fn grouped(
    input: LogicalPlan,
    keys: Vec<Expr>,
    calls: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let calls = calls
        .into_iter()
        .map(|call| call.alias(fresh_name("total")))
        .collect();
    Aggregate::try_new(Arc::new(input), keys, calls).map(LogicalPlan::Aggregate)
}
