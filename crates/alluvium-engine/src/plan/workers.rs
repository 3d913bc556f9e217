//! What a command needs to know of a session's workers.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

/// The `SessionConfig` extension of a session that has a cluster.
pub struct Workers {
    pub count: usize,
    /// The optimizer rule that moves parts of a plan to the workers.
    pub placement: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
}

impl Workers {
    pub fn of(state: &SessionState) -> Option<Arc<Self>> {
        state.config().get_extension()
    }
}
