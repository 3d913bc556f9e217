//! The guesses that a user should know of.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// Passes each warning on once, however many blocks and passes give it. The default drops them.
#[derive(Clone, Default)]
pub struct Warnings {
    given: Arc<Mutex<HashSet<String>>>,
    listener: Option<Arc<dyn Fn(String) + Send + Sync>>,
}

impl Warnings {
    pub fn to(listener: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self {
            given: Arc::default(),
            listener: Some(Arc::new(listener)),
        }
    }

    pub(crate) fn give(&self, warning: String) {
        let is_new = self
            .given
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(warning.clone());
        if is_new && let Some(listener) = &self.listener {
            listener(warning);
        }
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warnings").finish_non_exhaustive()
    }
}
