//! Taking a bound query apart and putting other rows into it.
//!
//! The binder gives each column a name that no other has, so a column is followed through a plan by
//! its name alone.

mod keys;
pub(crate) mod linearity;
mod needed;

use alluvium_engine::bind::{Context, LoadedRelations, plain};
use alluvium_sql::parse_query;
use datafusion::common::tree_node::TreeNodeRecursion;
use std::sync::Arc;

use alluvium_engine::table;
use alluvium_exec::Spool;
use alluvium_spark::{Shared, fresh_name};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union, ident, lit};

pub(crate) use self::keys::{join_on_keys, skipping, stable_hash, with_keys_of};
pub(crate) use self::needed::Needed;

/// The prefix of the table name in a stream's scan, which tells it apart from a static table's
/// scan.
pub(crate) const SCAN_PREFIX: &str = "STREAM ";

/// What a batch does to its table.
pub(crate) enum Effect {
    Append(LogicalPlan),
    Replace(LogicalPlan),
    /// Each row takes the place of the one with the same `keys`. A last, boolean column marks the
    /// rows that only delete that one.
    Upsert {
        keys: Vec<String>,
        rows: LogicalPlan,
    },
    /// A last column is 1 for a row to insert, and -1 for one of which a copy is to be deleted.
    Signed(Vec<LogicalPlan>),
}

/// Unlike DataFusion's builder, this leaves the expressions as they are.
pub(crate) fn select(
    input: LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    Projection::try_new(values.into_iter().collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

pub(crate) fn values_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect()
}

pub(crate) fn fresh_columns(count: usize) -> Vec<Column> {
    (0..count)
        .map(|_| Column::new_unqualified(fresh_name("column")))
        .collect()
}

/// Computes `values`, under `names`.
pub(crate) fn select_as(
    input: LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
    names: &[Column],
) -> Result<LogicalPlan> {
    let named = values.into_iter().zip(names);
    select(
        input,
        named.map(|(value, name)| value.alias_qualified(name.relation.clone(), &name.name)),
    )
}

/// Computes `values`, under names that nothing else has.
pub(crate) fn select_anew(
    input: LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    select(
        input,
        values
            .into_iter()
            .map(|value| value.alias(fresh_name("column"))),
    )
}

/// The first columns of `plan`, under `names`.
pub(crate) fn renamed(plan: LogicalPlan, names: &[Column]) -> Result<LogicalPlan> {
    let values = values_of(&plan);
    select_as(plan, values, names)
}

/// `plan` with one more column.
pub(crate) fn extended(plan: LogicalPlan, value: Expr) -> Result<LogicalPlan> {
    let mut values = values_of(&plan);
    values.push(value.alias(fresh_name("added")));
    select(plan, values)
}

/// The rows of `spool`, under names that nothing else has.
pub(crate) fn scan(spool: &Arc<Spool>) -> Result<LogicalPlan> {
    let rows = table::scan(fresh_name("held rows"), Arc::clone(spool) as _)?.build()?;
    let values = values_of(&rows);
    select_anew(rows, values)
}

/// `plan` with the columns of `schema`. Those that it lacks are null.
pub(crate) fn widened(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let values = values_or_nulls(&plan, schema)?;
    select_as(plan, values, &schema.columns())
}

pub(crate) fn values_or_nulls(plan: &LogicalPlan, schema: &DFSchema) -> Result<Vec<Expr>> {
    let values = schema
        .iter()
        .map(|(table, field)| match Column::from((table, field)) {
            column if plan.schema().has_column(&column) => Ok(Expr::Column(column)),
            _ => ScalarValue::try_from(field.data_type()).map(lit),
        });
    values.collect()
}

/// The rows of all `parts`, which have the same types, under the names of the first. `None` if
/// there is no part.
pub(crate) fn union(mut parts: Vec<LogicalPlan>) -> Result<Option<LogicalPlan>> {
    let [first, _, ..] = parts.as_slice() else {
        return Ok(parts.pop());
    };
    let names = first.schema().columns();
    let common = fresh_columns(names.len());
    let parts = parts
        .into_iter()
        .map(|part| renamed(part, &common).map(Arc::new));
    let all = LogicalPlan::Union(Union::try_new_with_loose_types(
        parts.collect::<Result<_>>()?,
    )?);
    select_as(all, common.iter().map(|column| ident(&column.name)), &names).map(Some)
}

/// Like [`union`], for parts of which there is at least one.
pub(crate) fn union_of(parts: impl Into<Vec<LogicalPlan>>) -> Result<LogicalPlan> {
    union(parts.into())?.ok_or_else(|| internal_datafusion_err!("a union needs a part"))
}

/// `node` over other inputs.
pub(crate) fn with_inputs(node: &LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    let node = node
        .clone()
        .map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))));
    node?.data.recompute_schema()
}

/// `plan`, in which each node for which `other` gives a plan is replaced by that.
pub(crate) fn substituted(
    plan: &LogicalPlan,
    mut other: impl FnMut(&LogicalPlan) -> Result<Option<LogicalPlan>>,
) -> Result<LogicalPlan> {
    let replaced = plan.clone().transform_down(|node| {
        Ok(match other(&node)? {
            Some(rows) => Transformed::new(rows, true, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    })?;
    // A new input may be nullable where the old one was not.
    let plan = replaced
        .data
        .transform_up(|node| node.recompute_schema().map(Transformed::yes))?;
    Shared::forget(plan.data, |_| Ok(true))
}

/// `plan`, then its input, and so on while there is exactly one.
pub(crate) fn chain(plan: &LogicalPlan) -> impl Iterator<Item = &LogicalPlan> {
    std::iter::successors(Some(plan), |node| match node.inputs()[..] {
        [only] => Some(only),
        _ => None,
    })
}

/// The column of its input that a projection or an alias passes on as `column`.
pub(crate) fn passed_on(node: &LogicalPlan, column: &Column) -> Option<Column> {
    let index = node.schema().maybe_index_of_column(column)?;
    match node {
        LogicalPlan::Projection(projection) => projection.expr[index]
            .clone()
            .unalias_nested()
            .data
            .try_as_col()
            .cloned(),
        LogicalPlan::SubqueryAlias(alias) => {
            Some(alias.input.schema().qualified_field(index).into())
        }
        _ => None,
    }
}

/// Binds `sql`, which reads `relations` by their names. Unlike a plan that is built by hand, it
/// compares and groups values as the user's queries do.
pub(crate) fn bind<const N: usize>(
    context: &Context,
    sql: &str,
    relations: [(&str, LogicalPlan); N],
) -> Result<LogicalPlan> {
    let relations =
        LoadedRelations::default().with(relations.map(|(name, rows)| (name, plain(rows))))?;
    context.binder(&relations).query(&*parse_query(sql)?)
}

/// The rows of `spool`, under `names`.
pub(crate) fn scan_as(
    spool: &Arc<Spool>,
    names: impl IntoIterator<Item = impl Into<String>>,
) -> Result<LogicalPlan> {
    renamed(
        scan(spool)?,
        &Vec::from_iter(names.into_iter().map(Column::new_unqualified)),
    )
}
