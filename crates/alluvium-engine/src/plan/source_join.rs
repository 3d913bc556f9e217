//! The options under which a command joins the rows that it brings, its source, to a table.

use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;

/// A sort-merge join gets at most one partition for each this many bytes of the memory pool.
const PARTITION_BYTES: usize = 128 << 20;
const BATCHES_PER_PARTITION: usize = 128;

/// The session state in which to plan the join.
///
/// Normally the source is the build side of a hash join: one hash table that all cores probe. A
/// hash join cannot spill, so a large source gets a sort-merge join instead, with its partition
/// count and batch size scaled to the memory limit.
pub fn state_for_join(is_large: bool, row_bytes: usize, state: &SessionState) -> SessionState {
    let limit = state.runtime_env().memory_pool.memory_limit();
    let mut state = state.clone();
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = !is_large;
    options.optimizer.repartition_joins = is_large;
    options.optimizer.join_reordering = false;
    if let (true, MemoryLimit::Finite(limit)) = (is_large, limit) {
        let execution = &mut options.execution;
        // At least two: with one partition, DataFusion ignores `prefer_hash_join = false`.
        execution.target_partitions = execution
            .target_partitions
            .min(limit / PARTITION_BYTES)
            .max(2);
        // Each sort needs memory for a few batches, and holds its spill reservation throughout.
        let batch_bytes = limit / execution.target_partitions / BATCHES_PER_PARTITION;
        let rows = (batch_bytes / row_bytes.max(1)).max(16);
        execution.sort_spill_reservation_bytes =
            execution.sort_spill_reservation_bytes.min(4 * batch_bytes);
        let config = state.config_mut();
        *config = config
            .clone()
            .with_batch_size(rows.min(config.batch_size()));
    }
    state
}
