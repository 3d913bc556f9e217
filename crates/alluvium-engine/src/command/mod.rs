//! Statements other than queries.
//!
//! A [`Command`] is a leaf of the logical plan, so `EXPLAIN` changes nothing. Its physical node
//! runs it under a [`Driver`], which plans each phase through the session and publishes what the
//! command has staged.

mod admission;
mod driver;
mod ending;
mod hooks;
mod nested;
pub(crate) mod node;
mod reports;
mod rerun;
mod statement;

use std::fmt;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

pub use self::driver::{Driver, Phase};
pub use self::hooks::{Amendment, CommitHook, CommitHooks, FollowUp};
pub use self::nested::{LateResult, Ran};
pub use self::node::command_plan;
pub use self::reports::Reports;
pub use self::rerun::{Retries, run_until_committed};
pub use self::statement::{Bound, Dispatch, plan_statement};
use crate::Work;
use crate::table::Table;
use crate::transaction::Commit;

/// A bound statement that is not a query. `Display` gives the line that `EXPLAIN` shows.
pub trait Command: fmt::Display + Send + Sync {
    fn result_schema(&self) -> Schema {
        Schema::empty()
    }

    /// Whether running it may change a table or the catalog.
    fn writes(&self) -> bool {
        true
    }

    /// Where a block leaves its result, whose columns are not known before it has run.
    fn late_result(&self) -> Option<&LateResult> {
        None
    }

    /// The table that the command changes, at the snapshot that it was bound to.
    fn target(&self) -> Option<&Table> {
        None
    }

    /// The plan of the main phase, for `EXPLAIN`. Building it must have no side effects.
    fn preview<'a>(&'a self, _state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async { Ok(None) })
    }

    /// Runs the command. One that makes a single commit returns it in the [`Outcome`], and the
    /// driver publishes it. One that has more to do after committing calls [`Driver::publish`]
    /// itself.
    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome>;
}

/// A command's result, and the commit that it staged. The default has neither.
#[derive(Default)]
pub struct Outcome {
    /// The columns of the result. They are returned only if `commit` is published.
    columns: Vec<ArrayRef>,
    commit: Option<Commit>,
}

impl Outcome {
    pub fn staged(commit: Commit, columns: Vec<ArrayRef>) -> Self {
        Self {
            columns,
            commit: Some(commit),
        }
    }
}

impl From<Vec<ArrayRef>> for Outcome {
    fn from(columns: Vec<ArrayRef>) -> Self {
        Self {
            columns,
            commit: None,
        }
    }
}
