//! Typed values from a running command to the caller that planned it, beside the rows of its result.

use std::sync::Arc;

use datafusion::execution::SessionState;
use parking_lot::Mutex;

/// The values of one type that a statement has [reported](super::Driver::report), such as the
/// [`Receipt`](crate::transaction::Receipt) of each of its commits.
pub struct Reports<T>(Mutex<Vec<T>>);

impl<T: Send + 'static> Reports<T> {
    /// Gathers those of the statement that is planned with `state`.
    pub fn listen(state: &mut SessionState) -> Arc<Self> {
        let reports = Arc::new(Self(Mutex::default()));
        state.config_mut().set_extension(Arc::clone(&reports));
        reports
    }

    pub(super) fn send(state: &SessionState, value: T) {
        if let Some(reports) = state.config().get_extension::<Self>() {
            reports.0.lock().push(value);
        }
    }

    /// Oldest first.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}
