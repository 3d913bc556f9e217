//! The join of source and target. It keeps only the unmatched rows that a clause acts on.

use std::sync::Arc;

use alluvium_log::Add;
use alluvium_spark::has_subquery;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::Merge;
use super::source::Measured;

/// A join by sorting takes one partition for so much of the memory pool.
const PARTITION_BYTES: usize = 128 << 20;
const BATCHES_PER_PARTITION: usize = 128;

/// A source becomes one hash table that all cores probe. A hash join cannot spill, so a large
/// source is joined by sorting.
pub(super) fn state_for(source: &Measured, state: &SessionState) -> SessionState {
    let limit = state.runtime_env().memory_pool.memory_limit();
    let mut state = state.clone();
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = !source.is_large;
    options.optimizer.repartition_joins = source.is_large;
    options.optimizer.join_reordering = false;
    if let (true, MemoryLimit::Finite(limit)) = (source.is_large, limit) {
        let execution = &mut options.execution;
        // With one partition DataFusion plans a hash join whatever is preferred.
        execution.target_partitions = execution
            .target_partitions
            .min(limit / PARTITION_BYTES)
            .max(2);
        // Each sort needs room for a few batches, and sets its reserve aside for good.
        let batch_bytes = limit / execution.target_partitions / BATCHES_PER_PARTITION;
        let rows = (batch_bytes / source.row_bytes.max(1)).max(16);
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
    /// With `narrows`, the target is first cut down to the rows that have a match. Workers that
    /// keep unmatched source rows must shuffle both sides, and a semi join needs no shuffle.
    pub(super) fn join(
        &self,
        source: LogicalPlan,
        files: &Arc<[Add]>,
        keys: Option<Expr>,
        narrows: bool,
    ) -> Result<LogicalPlan> {
        let mut target = self.target.rows(files)?;
        if let Some(keys) = keys {
            target = LogicalPlanBuilder::from(target).filter(keys)?.build()?;
            let on = &self.on.expr;
            if narrows
                && self.join_type() != JoinType::Inner
                && !on.is_volatile()
                && !has_subquery(on)
            {
                target =
                    alluvium_spark::join(source.clone(), target, JoinType::RightSemi, on.clone())?;
            }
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
