//! The changes of a plan's rows, from the changes of its tables.
//!
//! A delta has the plan's columns and then a sign: 1 for a row that is added, and -1 for one that
//! is removed. It may have the same row with both signs. With `old` and `new` for a plan's rows
//! before and after:
//!
//! | node | its delta |
//! | --- | --- |
//! | a filter or a projection | the node over its input's delta |
//! | an inner join | `delta(L) JOIN new(R)` and `old(L) JOIN delta(R)` |
//! | a left, semi or anti join | `delta(L) JOIN new(R)`; for the rows of `old(L)` that match `delta(R)`, their join with `new(R)` less that with `old(R)` |
//! | an aggregation, a window or `DISTINCT` | for the groups in its input's delta, the node over `new` less the node over `old` |

use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::command::Driver;
use alluvium_exec::Spool;
use alluvium_spark::{filter, plain_join};
use datafusion::common::{Column, JoinType, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, lit};

use super::{Changes, shape};
use crate::plans::{self, Needed};
use crate::summary::Summary;

pub(super) struct Deltas<'a> {
    pub changes: &'a Changes,
    pub driver: &'a Driver,
    /// An aggregation whose delta is known already.
    pub given: Option<(&'a Summary, LogicalPlan)>,
}

pub(super) fn with_sign(rows: LogicalPlan, sign: i32) -> Result<LogicalPlan> {
    plans::extended(rows, lit(sign))
}

/// The rows of `delta` that have this sign.
pub(super) fn signed(delta: LogicalPlan, sign: i32) -> Result<LogicalPlan> {
    let condition = sign_of(&delta).eq(lit(sign));
    filter(delta, condition)
}

fn sign_of(delta: &LogicalPlan) -> Expr {
    plans::values_of(delta).pop().unwrap_or_default()
}

/// `rows` as a delta of `node`. A column that is not needed may be missing in them.
fn as_delta(rows: LogicalPlan, node: &LogicalPlan, sign: &Expr) -> Result<LogicalPlan> {
    let is_sign = |column: &Column| sign.try_as_col().is_some_and(|own| own.name == column.name);
    let sign = rows
        .schema()
        .columns()
        .into_iter()
        .find(is_sign)
        .map_or_else(|| sign.clone(), Expr::Column);
    let values = plans::values_or_nulls(&rows, node.schema())?
        .into_iter()
        .chain([sign]);
    plans::select_as(
        rows,
        values,
        &[node.schema().columns(), plans::fresh_columns(1)].concat(),
    )
}

impl Deltas<'_> {
    /// `None` if no table of `node` has changed. Only the `needed` columns are sure to be right.
    pub fn of<'a>(
        &'a self,
        node: &'a LogicalPlan,
        needed: Needed,
    ) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            if let Some((_, delta)) = self
                .given
                .as_ref()
                .filter(|(summary, _)| summary.is_at(node))
            {
                return Ok(Some(delta.clone()));
            }
            match (node, node.inputs().as_slice()) {
                (LogicalPlan::TableScan(scan), _) => self.changes.signed(scan),
                (_, []) => Ok(None),
                (LogicalPlan::Join(join), _) => self.of_join(node, join, needed).await,
                (LogicalPlan::Union(_), inputs) => {
                    let (mut parts, names) = (
                        Vec::new(),
                        [node.schema().columns(), plans::fresh_columns(1)].concat(),
                    );
                    for input in inputs {
                        let delta = self.of(input, needed.below(node, input)?).await?;
                        parts.extend(
                            delta
                                .map(|delta| plans::renamed(delta, &names))
                                .transpose()?,
                        );
                    }
                    plans::union(parts)
                }
                (_, [input]) if let Some(keys) = shape::group_keys(node) => {
                    self.of_groups(node, input, &keys).await
                }
                (_, [input]) if shape::is_row_wise(node) => {
                    let delta = self.of(input, needed.below(node, input)?).await?;
                    delta.map(|delta| row_wise(node, delta)).transpose()
                }
                _ => internal_err!("the changes of {} cannot be followed", node.display()),
            }
        })
    }

    /// Like [`of`](Self::of), but computed, so that its size and its keys are known.
    pub async fn held(
        &self,
        node: &LogicalPlan,
        needed: Needed,
    ) -> Result<Option<(Held, LogicalPlan)>> {
        let Some(delta) = self.of(node, needed.clone()).await? else {
            return Ok(None);
        };
        let held = self
            .hold(delta.clone(), &needed.columns_of(node), sign_of(&delta))
            .await?;
        let delta = as_delta(held.rows.clone(), node, &sign_of(&held.rows))?;
        Ok((held.spool.num_rows() > 0).then_some((held, delta)))
    }

    async fn hold(&self, rows: LogicalPlan, columns: &[Column], sign: Expr) -> Result<Held> {
        let rows = plans::select_anew(
            rows,
            columns.iter().cloned().map(Expr::Column).chain([sign]),
        )?;
        let spool = Arc::new(self.driver.spool(&rows).await?);
        let rows = plans::renamed(
            plans::scan(&spool)?,
            &[columns, &plans::fresh_columns(1)].concat(),
        )?;
        Ok(Held { spool, rows })
    }

    /// The distinct `keys` of the rows of `node` that have changed.
    pub async fn touched(&self, node: &LogicalPlan, keys: &[Column]) -> Result<Option<Arc<Spool>>> {
        let Some(delta) = self
            .of(
                node,
                Needed::default().with(keys.iter().map(|key| &key.name)),
            )
            .await?
        else {
            return Ok(None);
        };
        let keys = plans::select_anew(delta, keys.iter().cloned().map(Expr::Column))?;
        let keys = self
            .driver
            .spool(&LogicalPlanBuilder::from(keys).distinct()?.build()?)
            .await?;
        Ok((keys.num_rows() > 0).then(|| Arc::new(keys)))
    }

    async fn of_groups(
        &self,
        node: &LogicalPlan,
        input: &LogicalPlan,
        keys: &[Column],
    ) -> Result<Option<LogicalPlan>> {
        let Some(touched) = self.touched(input, keys).await? else {
            return Ok(None);
        };
        let (keys, mut parts) = (
            keys.iter().cloned().map(Expr::Column).collect::<Vec<_>>(),
            Vec::new(),
        );
        for (rows, sign) in [(input.clone(), 1), (self.changes.before(input).await?, -1)] {
            let rows = plans::with_keys_of(rows, &keys, &touched, self.driver).await?;
            parts.push(with_sign(plans::with_inputs(node, vec![rows])?, sign)?);
        }
        plans::union(parts)
    }

    async fn of_join(
        &self,
        node: &LogicalPlan,
        join: &Join,
        needed: Needed,
    ) -> Result<Option<LogicalPlan>> {
        // A right join is a left join with its sides swapped.
        let (left, right, kind) = match join.join_type {
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                (&join.right, &join.left, join.join_type.swap())
            }
            kind => (&join.left, &join.right, kind),
        };
        let on = Vec::from_iter(join.filter.clone());
        let joined = async |held: &Held, other: LogicalPlan, kind| {
            let other = match plans::skipping(
                other.schema(),
                (&held.spool, &held.rows),
                on.clone(),
                self.driver,
            )
            .await?
            {
                Some(near) => filter(other, near)?,
                None => other,
            };
            plain_join(held.rows.clone(), other, kind, on.clone())
        };
        let (left_needed, mut parts) = (needed.below(node, left)?, Vec::new());
        if let Some((delta, _)) = self.held(left, left_needed.clone()).await? {
            parts.push(as_delta(
                joined(&delta, right.as_ref().clone(), kind).await?,
                node,
                &sign_of(&delta.rows),
            )?);
        }
        if let Some((delta, _)) = self.held(right, needed.below(node, right)?).await? {
            let old = self.changes.before(left).await?;
            if kind == JoinType::Inner {
                parts.push(as_delta(
                    joined(&delta, old, kind).await?,
                    node,
                    &sign_of(&delta.rows),
                )?);
            } else {
                let affected = joined(&delta, old, JoinType::RightSemi).await?;
                let affected = self
                    .hold(affected, &left_needed.columns_of(left), lit(0))
                    .await?;
                for (other, sign) in [
                    (right.as_ref().clone(), 1),
                    (self.changes.before(right).await?, -1),
                ] {
                    parts.push(as_delta(
                        joined(&affected, other, kind).await?,
                        node,
                        &lit(sign),
                    )?);
                }
            }
        }
        plans::union(parts)
    }
}

/// Rows that were computed, and a plan that reads them column for column.
pub(super) struct Held {
    spool: Arc<Spool>,
    rows: LogicalPlan,
}

fn row_wise(node: &LogicalPlan, delta: LogicalPlan) -> Result<LogicalPlan> {
    let sign = sign_of(&delta);
    match node {
        LogicalPlan::Projection(projection) => {
            plans::select(delta, projection.expr.iter().cloned().chain([sign]))
        }
        LogicalPlan::Sort(_) | LogicalPlan::Repartition(_) => Ok(delta),
        _ => as_delta(plans::with_inputs(node, vec![delta])?, node, &sign),
    }
}
