//! Hooks that run before and after every commit, whichever command staged it.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::Driver;
use crate::transaction::Commit;
use crate::{Work, errors};

pub trait CommitHook: Send + Sync {
    /// Runs before publishing. It may refuse the commit, or add actions to it.
    fn before(&self, _commit: &mut Commit) -> Result<()> {
        Ok(())
    }

    /// Returns the work to run if the commit succeeds. This is called before publishing, which
    /// consumes the commit's actions.
    fn after<'a>(&self, _commit: &Commit, _driver: &'a Driver) -> Option<FollowUp<'a>> {
        None
    }
}

/// Work after a commit. The commit stands whatever happens, so a failure is only a warning.
pub struct FollowUp<'a> {
    pub work: Work<'a, ()>,
    /// The text with which the warning starts if `work` fails.
    pub failure: &'static str,
}

/// The `SessionConfig` extension that holds the session's hooks, in the order in which they run.
pub struct CommitHooks(pub Vec<Box<dyn CommitHook>>);

impl CommitHooks {
    pub(super) fn of(state: &SessionState) -> Result<Arc<Self>> {
        Ok(state
            .config()
            .get_extension()
            .ok_or_else(errors::not_installed)?)
    }

    pub(super) fn prepare(&self, commit: &mut Commit) -> Result<()> {
        self.0.iter().try_for_each(|hook| hook.before(commit))
    }

    pub(super) fn apply<'a>(
        &self,
        commit: &mut Commit,
        driver: &'a Driver,
    ) -> Result<Vec<FollowUp<'a>>> {
        self.prepare(commit)?;
        Ok(self
            .0
            .iter()
            .filter_map(|hook| hook.after(commit, driver))
            .collect())
    }
}

/// The `SessionConfig` extension by which a caller sees and changes each commit that its statement
/// stages, even an empty one, before the hooks do.
pub struct Amendment(pub Box<Amend>);

type Amend = dyn Fn(&mut Commit) -> Result<()> + Send + Sync;
