//! `TRUNCATE TABLE`: removes every file from the log, and reads none.

use std::fmt;

use arrow::array::ArrayRef;

use super::commit::Commit;
use crate::plan::{Command, Driver, Work};
use crate::table::Table;

pub(super) struct Truncate(pub Table);

impl fmt::Display for Truncate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TRUNCATE TABLE {}", self.0.id)
    }
}

impl Command for Truncate {
    fn target(&self) -> Option<&Table> {
        Some(&self.0)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            self.0.check_removable()?;
            let mut commit = Commit::to(&self.0, "TRUNCATE");
            if !commit.claim_version(driver)? {
                return Ok(Vec::new());
            }
            commit.remove_all().await?;
            commit.metrics([
                ("numRemovedFiles", commit.files().removed),
                ("executionTimeMs", commit.elapsed_ms()),
            ]);
            commit.finish_write(driver).await?;
            Ok(Vec::new())
        })
    }
}
