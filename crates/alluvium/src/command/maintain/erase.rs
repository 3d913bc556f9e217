//! `ALTER TABLE ... TRUNCATE HISTORY`. The log holds values too: in statistics, in the names of
//! partitions and in the conditions of past statements.

use std::fmt;

use arrow::array::ArrayRef;

use crate::command::commit::Commit;
use crate::plan::{Command, Driver, Work};
use crate::table::Table;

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

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            // The last commit stays, so it must be one that tells nothing.
            let version = Commit::to(&self.0, "TRUNCATE HISTORY")
                .finish_even_if_empty(driver)
                .await?;
            self.0
                .log
                .truncate_history(version)
                .await
                .map(|()| Vec::new())
                .map_err(Into::into)
        })
    }
}
