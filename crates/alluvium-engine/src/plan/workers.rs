//! What a command needs to know of a session's workers.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

/// An extension of the configuration of a session that has a cluster.
pub struct Workers {
    pub count: usize,
    /// The session's rule that hands parts of a plan to them.
    pub placement: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
}

impl Workers {
    pub fn of(state: &SessionState) -> Option<Arc<Self>> {
        state.config().get_extension()
    }
}
