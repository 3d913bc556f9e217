//! The source of a `MERGE`: prunes it to the columns in use, runs it to learn its size and join
//! keys, and provides the plan from which the join reads it.

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_engine::command::Driver;
use alluvium_engine::plan::Workers;
use alluvium_engine::table;
use alluvium_exec::{Rereading, Spool};
use alluvium_spark::{columns_used, has_subquery};
use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;

use super::Merge;

/// A marker column that is true in every source row. After an outer join, null means that the
/// target row has no match.
pub(super) const FROM_SOURCE: &str = "__alluvium_from_source";

/// How many rows are sampled to estimate the row width of a source that is not spooled.
const SAMPLE_ROWS: usize = 8192;
/// The largest source that workers join by hash, since each may have to hold the whole build side.
const MAX_HASHED_BYTES: usize = 1 << 30;

/// A source that has been run once.
pub(in crate::dml) struct Measured {
    /// Gives the same rows again, under the names that the clauses use.
    pub plan: LogicalPlan,
    /// A filter that is true for every target row that can match.
    pub keys: Option<Expr>,
    pub rows: usize,
    pub row_bytes: usize,
    /// Whether the source is too large for one hash table.
    pub is_large: bool,
}

/// The source, cut down to the columns that the statement uses.
pub(super) struct Source {
    /// Its columns are renamed `source_0`, `source_1` and so on, because a spool needs unique,
    /// unqualified names.
    pub rows: LogicalPlan,
    names: Vec<Column>,
}

impl Source {
    pub fn new(merge: &Merge) -> Result<Self> {
        let mut used = HashSet::new();
        for expr in merge.expressions() {
            used.extend(columns_used(expr)?);
        }
        let mut names = merge.source.schema().columns();
        names.retain(|name| used.contains(name));
        let values = names.iter().cloned().map(Expr::Column).chain([lit(true)]);
        let values = values
            .enumerate()
            .map(|(index, value)| value.alias(format!("source_{index}")));
        let rows = LogicalPlanBuilder::from(merge.source.clone())
            .project(values)?
            .build()?;
        names.push(Column::new_unqualified(FROM_SOURCE));
        Ok(Self { rows, names })
    }

    /// Renames the columns of `rows` back to the qualified names that the clauses refer to.
    pub fn named(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let columns = rows.schema().columns().into_iter().zip(&self.names);
        let named = columns.map(|(column, name)| {
            Expr::Column(column).alias_qualified(name.relation.clone(), &name.name)
        });
        LogicalPlanBuilder::from(rows).project(named)?.build()
    }

    /// Runs the source and spools its rows, unless there are workers and they can safely rerun it.
    pub async fn measure(&self, merge: &Merge, driver: &Driver) -> Result<Measured> {
        if Workers::of(&driver.state).is_some() && can_run_twice(&self.rows)? {
            return self.measure_by_keys(merge, driver).await;
        }
        let spool = Arc::new(Spool::collect(driver.stream(&self.rows).await?, &driver.task).await?);
        let plan =
            self.named(table::scan("merge source".to_owned(), Arc::clone(&spool) as _)?.build()?)?;
        let keys = merge.key_filter(plan.schema(), &driver.state)?;
        Ok(Measured {
            keys: keys.over(&spool).await?,
            rows: spool.num_rows(),
            row_bytes: spool.row_bytes(),
            is_large: spool.is_spilled(),
            plan,
        })
    }

    /// Measures the source without spooling it. Only the columns in `ON` are streamed to this
    /// process, and the row width is estimated from a sample.
    async fn measure_by_keys(&self, merge: &Merge, driver: &Driver) -> Result<Measured> {
        let (plan, used) = (
            self.named(self.rows.clone())?,
            columns_used(&merge.on.expr)?,
        );
        let columns = self
            .names
            .iter()
            .filter(|name| used.contains(name) || name.name == FROM_SOURCE);
        let narrow = LogicalPlanBuilder::from(plan.clone())
            .project(columns.cloned().map(Expr::Column))?
            .build()?;
        let (mut keys, mut rows) = (merge.key_filter(narrow.schema(), &driver.state)?, 0);
        let mut batches = driver.stream(&narrow).await?;
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            keys.add(&batch)?;
        }
        let sample = LogicalPlanBuilder::from(self.rows.clone()).limit(0, Some(SAMPLE_ROWS))?;
        let sample = Spool::collect(driver.stream(&sample.build()?).await?, &driver.task).await?;
        let row_bytes = sample.row_bytes();
        let room = match driver.task.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => MAX_HASHED_BYTES.min(limit / Spool::HEADROOM),
            _ => MAX_HASHED_BYTES,
        };
        Ok(Measured {
            keys: keys.finish(rows)?,
            is_large: rows.saturating_mul(row_bytes) > room,
            rows,
            row_bytes,
            plan,
        })
    }
}

/// Whether `plan` can be run again as part of the join, and give the same rows.
///
/// Limits, aggregates and windows are excluded because they may depend on the order in which rows
/// arrive. Joins are excluded because they would be planned under the options that
/// `state_for_join` chose for the merge's own join.
fn can_run_twice(plan: &LogicalPlan) -> Result<bool> {
    let may_differ = |node: &LogicalPlan| {
        let is_fixed = match node {
            LogicalPlan::TableScan(scan) => Rereading::of(&scan.source) == Rereading::Same,
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Union(_) => true,
            _ => false,
        };
        let mut exprs = node.expressions().into_iter();
        Ok(!is_fixed || exprs.any(|expr| expr.is_volatile() || has_subquery(&expr)))
    };
    Ok(!plan.exists(may_differ)?)
}
