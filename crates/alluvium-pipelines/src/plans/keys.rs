//! Finding rows by their keys. Two keys are the same if their values are, nulls included.

use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::errors;
use alluvium_engine::rules::{JoinKey, KeyFilter};
use alluvium_exec::Spool;
use alluvium_spark::{has_collation, plain_join, same_values};
use alluvium_sql::parse_expr;
use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use itertools::Itertools;

use super::{scan, values_of};

/// A hash of `keys` by which state is stored. It is Spark's `xxhash64`, which no release can change.
pub(crate) fn stable_hash(context: &Context, keys: &[Expr], schema: &DFSchema) -> Result<Expr> {
    if keys.is_empty() {
        return Ok(lit(0_i64));
    }
    let field = |(index, key): (usize, &Expr)| match key.get_type(schema)? {
        data_type if has_collation(&data_type) => Err(errors::unsupported(
            "A key with a collation, in the state of a pipeline,",
        )),
        data_type => Ok(Field::new(format!("k{index}"), data_type, true)),
    };
    let fields = keys.iter().enumerate().map(field).collect::<Result<_>>()?;
    let named = DFSchema::from_unqualified_fields(fields, Default::default())?;
    let call = parse_expr(&format!(
        "xxhash64({})",
        named.field_names().iter().join(", ")
    ))?;
    let hash = context
        .expr_binder()
        .expr(&call, &named)?
        .transform_up(|part| {
            Ok(match part.try_as_col() {
                Some(column) => Transformed::yes(keys[named.index_of_column(column)?].clone()),
                None => Transformed::no(part),
            })
        });
    Ok(hash?.data)
}

pub(crate) fn join_on_keys(
    left: (LogicalPlan, &[Expr]),
    right: (LogicalPlan, &[Expr]),
    kind: JoinType,
) -> Result<LogicalPlan> {
    plain_join(left.0, right.0, kind, same_values(left.1, right.1))
}

/// A filter on `target` that lets its scans skip what cannot join a row of `spool` on `on`.
/// `source` reads the spool, column for column.
pub(crate) async fn skipping(
    target: &DFSchema,
    (spool, source): (&Spool, &LogicalPlan),
    on: Vec<Expr>,
    driver: &Driver,
) -> Result<Option<Expr>> {
    /// Each key is tested for every row that is read, and the first few skip nearly all that can be.
    const MOST_KEYS: usize = 3;
    let mut keys = JoinKey::all_in(
        &conjunction(on).unwrap_or(lit(true)),
        source.schema(),
        target,
    )?;
    keys.truncate(MOST_KEYS);
    KeyFilter::new(Some(keys), source.schema(), &driver.state)?
        .over(spool)
        .await
}

/// The `rows` whose `keys` are the first columns of a row of `wanted`.
pub(crate) async fn with_keys_of(
    mut rows: LogicalPlan,
    keys: &[Expr],
    wanted: &Arc<Spool>,
    driver: &Driver,
) -> Result<LogicalPlan> {
    let source = scan(wanted)?;
    let on = same_values(&values_of(&source), keys);
    if let Some(filter) = skipping(rows.schema(), (wanted, &source), on.clone(), driver).await? {
        rows = alluvium_spark::filter(rows, filter)?;
    }
    plain_join(source, rows, JoinType::RightSemi, on)
}
