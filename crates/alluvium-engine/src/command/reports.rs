//! A side channel by which a running command passes typed values to its caller, apart from its
//! result rows.

use std::sync::Arc;

use datafusion::execution::SessionState;
use parking_lot::Mutex;

/// The values of one type that a statement has [reported](super::Driver::report), such as the
/// [`Receipt`](crate::transaction::Receipt) of each of its commits.
pub struct Reports<T>(Mutex<Vec<T>>);

impl<T: Send + 'static> Reports<T> {
    /// Starts collecting the values of type `T` that a statement planned with `state` reports.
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

    /// Removes and returns the values reported so far, oldest first.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}
