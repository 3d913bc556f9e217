//! The options under which a command joins the rows that it brings, its source, to a table.

use alluvium_exec::streams::rows_per_batch;
use datafusion::execution::SessionState;

/// The session state in which to plan the join.
///
/// The source is the build side of a hash join. Normally that is one hash table, which all cores
/// probe. A large source is split among the cores, so that they share the work of spilling it.
pub fn state_for_join(is_large: bool, row_bytes: usize, state: &SessionState) -> SessionState {
    let mut state = state.clone();
    let config = state.config_mut();
    let rows = rows_per_batch(row_bytes).min(config.batch_size());
    *config = config.clone().with_batch_size(rows);
    let options = &mut config.options_mut().optimizer;
    options.prefer_hash_join = true;
    options.repartition_joins = is_large;
    options.join_reordering = false;
    state
}
