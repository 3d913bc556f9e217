//! What goes with every commit, whichever command staged it.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::Driver;
use crate::transaction::Commit;
use crate::{Work, errors};

pub trait CommitHook: Send + Sync {
    /// Refuses a commit, or adds the actions that it needs besides.
    fn before(&self, _commit: &mut Commit) -> Result<()> {
        Ok(())
    }

    /// The work that is to follow if the commit lands. It is chosen beforehand, since publishing
    /// uses up the actions.
    fn after<'a>(&self, _commit: &Commit, _driver: &'a Driver) -> Option<FollowUp<'a>> {
        None
    }
}

/// Work after a commit. The commit stands whatever happens, so a failure is only a warning.
pub struct FollowUp<'a> {
    pub work: Work<'a, ()>,
    /// The start of that warning.
    pub failure: &'static str,
}

/// The extension of a session's configuration that holds its hooks, in the order in which they run.
pub struct CommitHooks(pub Vec<Box<dyn CommitHook>>);

impl CommitHooks {
    pub(super) fn of(state: &SessionState) -> Result<Arc<Self>> {
        Ok(state
            .config()
            .get_extension()
            .ok_or_else(errors::not_installed)?)
    }

    pub(super) fn apply<'a>(
        &self,
        commit: &mut Commit,
        driver: &'a Driver,
    ) -> Result<Vec<FollowUp<'a>>> {
        self.0.iter().try_for_each(|hook| hook.before(commit))?;
        Ok(self
            .0
            .iter()
            .filter_map(|hook| hook.after(commit, driver))
            .collect())
    }
}
