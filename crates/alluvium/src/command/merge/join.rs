//! The join of source and target. It keeps only the unmatched rows that a clause acts on.

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_exec::Spool;
use alluvium_log::Add;
use alluvium_spark::columns_used;
use datafusion::common::{Column, JoinType};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::Merge;
use crate::table;

/// True in every source row, so null where an outer join found none.
pub(super) const FROM_SOURCE: &str = "__alluvium_from_source";

/// A join by sorting takes one partition for so much of the memory pool.
const PARTITION_BYTES: usize = 128 << 20;
const BATCHES_PER_PARTITION: usize = 128;

/// The source, cut down to the columns that the statement uses.
pub(super) struct Source {
    /// Has plain, distinct column names, as a spool needs.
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

    /// Gives `rows` back the names under which the clauses know its columns.
    pub fn named(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let columns = rows.schema().columns().into_iter().zip(&self.names);
        let named = columns.map(|(column, name)| {
            Expr::Column(column).alias_qualified(name.relation.clone(), &name.name)
        });
        LogicalPlanBuilder::from(rows).project(named)?.build()
    }

    pub fn spooled(&self, spool: &Arc<Spool>) -> Result<LogicalPlan> {
        self.named(table::scan("merge source".to_owned(), Arc::clone(spool) as _)?.build()?)
    }
}

/// A source in memory becomes one hash table that all cores probe. A hash join cannot spill, so
/// a source on disk is joined by sorting.
pub(super) fn state_for(spool: &Spool, state: &SessionState) -> SessionState {
    let limit = state.runtime_env().memory_pool.memory_limit();
    let mut state = state.clone();
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = !spool.is_spilled();
    options.optimizer.repartition_joins = spool.is_spilled();
    options.optimizer.join_reordering = false;
    if let (true, MemoryLimit::Finite(limit)) = (spool.is_spilled(), limit) {
        let execution = &mut options.execution;
        // With one partition DataFusion plans a hash join whatever is preferred.
        execution.target_partitions = execution
            .target_partitions
            .min(limit / PARTITION_BYTES)
            .max(2);
        // Each sort needs room for a few batches, and sets its reserve aside for good.
        let batch_bytes = limit / execution.target_partitions / BATCHES_PER_PARTITION;
        let rows = (batch_bytes / spool.row_bytes().max(1)).max(16);
        execution.sort_spill_reservation_bytes =
            execution.sort_spill_reservation_bytes.min(4 * batch_bytes);
        let config = state.config_mut();
        *config = config
            .clone()
            .with_batch_size(rows.min(config.batch_size()));
    }
    state
}

impl Merge {
    pub(super) fn join(
        &self,
        source: LogicalPlan,
        files: &Arc<[Add]>,
        keys: Option<Expr>,
    ) -> Result<LogicalPlan> {
        let mut target = self.target.rows(files)?;
        if let Some(keys) = keys {
            target = LogicalPlanBuilder::from(target).filter(keys)?.build()?;
        }
        alluvium_spark::join(source, target, self.join_type(), self.on.expr.clone())
    }

    /// The source is on the left.
    fn join_type(&self) -> JoinType {
        match (
            self.not_matched.is_empty(),
            self.not_matched_by_source.is_empty(),
        ) {
            _ if self.only_inserts() => JoinType::LeftAnti,
            (true, true) => JoinType::Inner,
            (false, true) => JoinType::Left,
            (true, false) => JoinType::Right,
            (false, false) => JoinType::Full,
        }
    }
}
