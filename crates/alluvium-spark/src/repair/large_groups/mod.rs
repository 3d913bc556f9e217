//! Other plans for the aggregates that hold all values of a group.
//!
//! DataFusion spills whole groups, so `count(DISTINCT x)` or `median(x)` fails if one group is
//! larger than memory. These plans hold a few values for each group. They are slower, so they are
//! used only for an input that may not fit.

mod distinct;
mod percentiles;

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::error::Result;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, Projection,
};

use crate::names::fresh_name;
use crate::plan::{columns_of, has_node, named, projection, rename};

/// Whether [`for_large_groups`] would change `plan`.
pub fn holds_whole_groups(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| {
        has_call(node, percentiles::applies) || has_call(node, distinct::applies)
    })
}

pub fn for_large_groups(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = replace(
        plan,
        |node| has_call(node, percentiles::applies),
        percentiles::by_sorting,
    )?;
    replace(
        plan,
        |node| has_call(node, distinct::applies),
        distinct::by_grouping_twice,
    )
}

/// Groups twice also where DataFusion would keep a set of its own for each group. With many groups, that
/// takes a hundred times as long. Only its count of distinct integers has one set for all.
pub fn for_many_groups(plan: LogicalPlan) -> Result<LogicalPlan> {
    let keeps_sets = |node: &LogicalPlan| {
        let LogicalPlan::Aggregate(groups) = node else {
            return false;
        };
        let counts_integers = |call: &AggregateFunction| {
            let argument = call.params.args[0].get_type(groups.input.schema());
            call.func.name() == "count" && argument.is_ok_and(|argument| argument.is_integer())
        };
        let mut calls = groups.aggr_expr.iter().filter_map(call_of);
        !groups.group_expr.is_empty()
            && has_call(node, distinct::applies)
            && calls.any(|call| distinct::applies(call) && !counts_integers(call))
    };
    replace(plan, keeps_sets, distinct::by_grouping_twice)
}

fn call_of(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => call_of(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

fn has_call(node: &LogicalPlan, test: fn(&AggregateFunction) -> bool) -> bool {
    matches!(node, LogicalPlan::Aggregate(groups)
        if !matches!(groups.group_expr[..], [Expr::GroupingSet(_)])
            && groups.aggr_expr.iter().all(|expr| call_of(expr).is_some())
            && groups.aggr_expr.iter().filter_map(call_of).any(test))
}

/// Gives the aggregation that takes the place of one with these calls, and each call's result.
type Rebuild = fn(Groups, Vec<AggregateFunction>) -> Result<(Groups, Vec<Expr>)>;

fn replace(
    plan: LogicalPlan,
    test: fn(&LogicalPlan) -> bool,
    rebuild: Rebuild,
) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| match (test(&node), node) {
        (true, LogicalPlan::Aggregate(old)) => {
            let calls = old.aggr_expr.iter().filter_map(call_of).cloned().collect();
            let mut rows = Arc::unwrap_or_clone(old.input);
            let keys = add_columns(&mut rows, old.group_expr.into_iter().map(Expr::unalias))?;
            let (groups, results) = rebuild(
                Groups {
                    rows,
                    keys,
                    calls: Vec::new(),
                },
                calls,
            )?;
            groups.finish(results, old.schema).map(Transformed::yes)
        }
        (_, other) => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(replace).data()
}

/// An aggregation that is being built.
struct Groups {
    rows: LogicalPlan,
    /// Columns of `rows`.
    keys: Vec<Expr>,
    calls: Vec<Expr>,
}

impl Groups {
    /// Adds a call, and returns the column of its result.
    fn add(&mut self, call: Expr) -> Expr {
        let name = fresh_name("aggregate");
        self.calls.push(call.alias(&name));
        named(name)
    }

    fn build(self) -> Result<LogicalPlan> {
        Aggregate::try_new(Arc::new(self.rows), self.keys, self.calls).map(LogicalPlan::Aggregate)
    }

    /// The keys and `results`, under the names that the replaced node gave them.
    fn finish(self, results: Vec<Expr>, schema: DFSchemaRef) -> Result<LogicalPlan> {
        let values = self
            .keys
            .iter()
            .cloned()
            .chain(results)
            .zip(schema.columns());
        let values = values.map(|(value, old)| value.alias_qualified(old.relation, old.name));
        let values = values.collect();
        let named = Projection::try_new_with_schema(values, Arc::new(self.build()?), schema);
        named.map(LogicalPlan::Projection)
    }
}

/// Computes `values` beside the columns of `rows`, and returns their columns.
fn add_columns(
    rows: &mut LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
) -> Result<Vec<Expr>> {
    let (values, columns) = rename("value", values);
    if !values.is_empty() {
        let all = [columns_of(rows), values].concat();
        *rows = projection(std::mem::take(rows), all)?;
    }
    Ok(columns)
}

/// The call, over only those of its rows that also meet `condition`.
fn only_where(mut call: AggregateFunction, condition: Expr) -> Expr {
    let own = call.params.filter.take();
    call.params.filter = Some(Box::new(
        own.into_iter().fold(condition, |all, own| all.and(*own)),
    ));
    Expr::AggregateFunction(call)
}

fn call(function: Arc<AggregateUDF>, value: Expr) -> AggregateFunction {
    AggregateFunction::new_udf(function, vec![value], false, None, Vec::new(), None)
}
