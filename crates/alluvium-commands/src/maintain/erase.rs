//! `ALTER TABLE ... TRUNCATE HISTORY`: deletes the log's old versions.
//!
//! Erasing data for good takes this as well as VACUUM, because the log holds values too: in file
//! statistics, in partition values, and in the predicates of past statements.

use std::fmt;

use alluvium_engine::Work;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::table::Table;
use alluvium_engine::transaction::{Commit, Operation};

pub(super) struct TruncateHistory(pub Table);

impl fmt::Display for TruncateHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ALTER TABLE {} TRUNCATE HISTORY", self.0.id)
    }
}

impl Command for TruncateHistory {
    fn target(&self) -> Option<&Table> {
        Some(&self.0)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            // The newest commit survives the truncation, so first make an empty one that reveals no
            // values.
            let version = driver
                .publish_even_if_empty(Commit::to(&self.0, Operation::TruncateHistory))
                .await?;
            self.0
                .log
                .truncate_history(version)
                .await
                .map(|()| Outcome::default())
                .map_err(Into::into)
        })
    }
}
