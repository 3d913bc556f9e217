//! Tells whether two queries keep the same state, whatever they call their columns.
//!
//! Both queries are bound by the same release, and the result is never stored. Filters are left
//! out: they change which rows arrive, and not what the state means.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use alluvium_spark::name_hint;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

/// For each column's name, a hash of how it is computed from the columns of the sources.
type Origins = HashMap<String, u64>;

/// A hash of what `node` computes, and of the `held` columns of its inputs.
pub(super) fn of(node: &LogicalPlan, held: &[Column]) -> Result<u64> {
    let below = origins_below(node)?;
    let mut values = match node {
        LogicalPlan::Projection(_) => Vec::new(),
        other => other.expressions(),
    };
    values.extend(held.iter().cloned().map(Expr::Column));
    let parts = values
        .iter()
        .map(|value| origin(value, &below))
        .collect::<Result<Vec<_>>>()?;
    let kind = match node {
        LogicalPlan::Join(join) => Some(join.join_type),
        _ => None,
    };
    Ok(hash((std::mem::discriminant(node), kind, parts)))
}

fn origins_below(node: &LogicalPlan) -> Result<Origins> {
    let mut all = Origins::new();
    for input in node.inputs() {
        all.extend(origins(input)?);
    }
    Ok(all)
}

#[recursive::recursive]
fn origins(node: &LogicalPlan) -> Result<Origins> {
    let names = node
        .schema()
        .fields()
        .iter()
        .map(|field| field.name().clone());
    let (below, values) = match node {
        // A stream may be added to a union, so only the first counts.
        LogicalPlan::Union(union) => (
            origins(&union.inputs[0])?,
            crate::plans::values_of(&union.inputs[0]),
        ),
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
            (origins_below(node)?, node.expressions())
        }
        _ => (origins_below(node)?, crate::plans::values_of(node)),
    };
    names
        .zip(values)
        .map(|(name, value)| Ok((name, origin(&value, &below)?)))
        .collect()
}

fn origin(value: &Expr, below: &Origins) -> Result<u64> {
    if let Some(known) = value
        .clone()
        .unalias()
        .try_as_col()
        .and_then(|column| below.get(&column.name))
    {
        return Ok(*known);
    }
    let plain = value.clone().unalias_nested().data.transform_up(|part| {
        Ok(match part.try_as_col() {
            Some(Column { name, .. }) => Transformed::yes(lit(below
                .get(name)
                .copied()
                .unwrap_or_else(|| hash(name_hint(name).to_lowercase())))),
            None => Transformed::no(part),
        })
    })?;
    // The names of a lambda's variables end in a number that differs each time.
    let text = plain.data.to_string();
    let pieces = text
        .split('#')
        .map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit()));
    Ok(hash(pieces.collect::<String>()))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
