//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use alluvium_error::{bail, class};
use alluvium_sql::ast::{SetOperator, SetQuantifier};
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union};
use itertools::Itertools;

use super::aggregate::Grouping;
use super::rows::{Attribute, Rows};
use crate::cast::cast_arg;
use crate::coerce::{common_type_of, promote};
use crate::collated::key;
use crate::collation::has_collation;
use crate::environment::Environment;
use crate::names::fresh_name;
use crate::operators::float::normalize_nested;
use crate::plan;
use crate::plan::{named, number_rows, plain_join, same_values};
use crate::precedence::as_column;
use crate::types::{Arg, is_orderable, type_name};

/// Wider rows are compared as one struct. Planning a join takes time cubic in its keys.
const MAX_KEYS: usize = 32;

pub(super) fn combine(
    left: Rows,
    op: SetOperator,
    quantifier: SetQuantifier,
    right: Rows,
    env: &Environment,
) -> Result<Rows> {
    let (left, right) = with_common_types(left, op, right, env)?;
    let keeps_repeats = quantifier == SetQuantifier::All;
    let kind = match op {
        SetOperator::Union if keeps_repeats => return union_all(vec![left, right]),
        SetOperator::Union => return distinct(union_all(vec![left, right])?),
        SetOperator::Intersect => JoinType::LeftSemi,
        _ => JoinType::LeftAnti,
    };
    let (left, right) = (comparable(left)?, comparable(right)?);
    // Repeats go first, as the join would pair each with every copy on the other side.
    let left = match keeps_repeats {
        true => Rows::compute(left.plan, left.columns)?,
        false => distinct(left)?,
    };
    let right = Rows::compute(right.plan, right.columns)?;
    // With ALL, the nth copy of a row is matched with the nth copy on the other side.
    let keyed = |rows: Rows| -> Result<_> {
        let keys = rows
            .columns
            .iter()
            .map(|column| Ok(key::comparable(column.value.clone())?.expr));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        if keys.len() > MAX_KEYS {
            keys = vec![one_key(keys, &rows.plan)?];
        }
        if !keeps_repeats {
            return Ok((rows.plan, keys));
        }
        let (plan, copy) = number_rows(rows.plan, keys.clone(), Vec::new())?;
        keys.push(copy);
        Ok((plan, keys))
    };
    let columns = left.columns.clone();
    let ((left, left_keys), (right, right_keys)) = (keyed(left)?, keyed(right)?);
    let plan = plain_join(left, right, kind, same_values(&left_keys, &right_keys))?;
    Ok(Rows { plan, columns })
}

fn one_key(keys: Vec<Expr>, rows: &LogicalPlan) -> Result<Expr> {
    let key = r#struct(keys);
    let data_type = key.get_type(rows.schema())?;
    Ok(normalize_nested(Arg::new(key, data_type)).expr)
}

fn with_common_types(
    mut left: Rows,
    op: SetOperator,
    mut right: Rows,
    env: &Environment,
) -> Result<(Rows, Rows)> {
    let zone = env.time_zone;
    if left.columns.len() != right.columns.len() {
        let (left, right) = (left.columns.len(), right.columns.len());
        bail!(
            NUM_COLUMNS_MISMATCH,
            "The sides of {op} have {left} and {right} column(s)."
        );
    }
    for (left, right) in left.columns.iter_mut().zip(&mut right.columns) {
        (left.value, right.value) = (
            as_column(left.value.clone())?,
            as_column(right.value.clone())?,
        );
        if !has_collation(&left.value.data_type) && !has_collation(&right.value.data_type) {
            promote([&mut left.value, &mut right.value], env)?;
        }
        let what = format!("The column `{}` of {op}", left.name);
        let common = common_type_of(
            class::INCOMPATIBLE_COLUMN_TYPE,
            &what,
            [&left.value.data_type, &right.value.data_type],
        )?;
        left.value = cast_arg(left.value.clone(), &common, zone)?;
        right.value = cast_arg(right.value.clone(), &common, zone)?;
    }
    Ok((
        Rows::compute(left.plan, left.columns)?,
        Rows::compute(right.plan, right.columns)?,
    ))
}

/// The rows of all `parts`, which have the same types, under the names of the first.
pub(super) fn union_all(mut parts: Vec<Rows>) -> Result<Rows> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let names = parts[0]
        .columns
        .iter()
        .map(|column| fresh_name(&column.name))
        .collect_vec();
    let columns = parts[0]
        .columns
        .iter()
        .zip(&names)
        .map(|(column, name)| Attribute {
            value: Arg::new(named(name), column.value.data_type.clone()),
            char_length: None,
            ..column.clone()
        });
    let columns = columns.collect();
    let inputs = parts.into_iter().map(|part| {
        let values = part.values().into_iter().zip(&names);
        plan::projection(
            part.plan,
            values.map(|(value, name)| value.alias(name)).collect(),
        )
        .map(Arc::new)
    });
    let plan = LogicalPlan::Union(Union::try_new(inputs.collect::<Result<_>>()?)?);
    Ok(Rows { plan, columns })
}

pub(super) fn distinct(rows: Rows) -> Result<Rows> {
    let rows = comparable(rows)?;
    let Rows { plan, mut columns } = Rows::compute(rows.plan, rows.columns)?;
    if columns
        .iter()
        .any(|column| has_collation(&column.value.data_type))
    {
        let grouping = Grouping::by(columns.iter().map(|column| column.value.clone()))?;
        let values = columns.iter_mut().map(|column| &mut column.value.expr);
        return Rows::compute(grouping.plan(plan, &[], values.collect())?, columns);
    }
    let plan = LogicalPlanBuilder::from(plan).distinct()?.build()?;
    Ok(Rows { plan, columns })
}

fn comparable(mut rows: Rows) -> Result<Rows> {
    for Attribute { name, value, .. } in &mut rows.columns {
        if !is_orderable(&value.data_type) {
            bail!(
                UNSUPPORTED_FEATURE::SET_OPERATION_ON_MAP_TYPE,
                "Rows cannot be compared, since `{name}` is {}.",
                type_name(&value.data_type)
            );
        }
        *value = normalize_nested(value.clone());
    }
    Ok(rows)
}
