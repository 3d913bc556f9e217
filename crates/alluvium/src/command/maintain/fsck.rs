//! `FSCK REPAIR TABLE`: takes the files that cannot be read any more out of the log.

use std::collections::HashSet;
use std::fmt;

use alluvium_exec::external;
use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use futures::TryStreamExt;
use serde_json::json;

use crate::command::commit::Commit;
use crate::command::results::{columns, from_json};
use crate::plan::{Command, Driver, Work};
use crate::table::Table;
use crate::warehouse::folders;

pub(super) struct Fsck {
    pub table: Table,
    pub dry_run: bool,
}

impl fmt::Display for Fsck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FSCK REPAIR TABLE {}", self.table.id)
    }
}

impl Command for Fsck {
    fn target(&self) -> Option<&Table> {
        Some(&self.table)
    }

    fn result_schema(&self) -> Schema {
        columns(
            "dataFilePath STRING, dataFileMissing BOOLEAN, deletionVectorPath STRING, deletionVectorFileMissing BOOLEAN",
        )
    }

    fn writes(&self) -> bool {
        !self.dry_run
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let (location, mut commit, mut rows) = (
                self.table.log.location(),
                Commit::to(&self.table, "FSCK"),
                Vec::new(),
            );
            let mut batches = self.table.snapshot.files();
            while let Some(batch) = batches.try_next().await.map_err(external)? {
                let mut files = Vec::new();
                for file in batch.live_adds().map_err(external)? {
                    let vector = file
                        .deletion_vector
                        .as_ref()
                        .map(|vector| vector.file(location))
                        .transpose()
                        .map_err(external)?
                        .flatten();
                    files.push((
                        location.resolve(&file.path).map_err(external)?,
                        vector,
                        file,
                    ));
                }
                let needed = files
                    .iter()
                    .flat_map(|(data, vector, _)| [data].into_iter().chain(vector))
                    .cloned()
                    .collect();
                let missing: HashSet<_> = folders::missing(needed).await?.into_iter().collect();
                for (data, vector, file) in files {
                    let (lacks_data, lacks_vector) = (
                        missing.contains(&data.url),
                        vector
                            .as_ref()
                            .is_some_and(|vector| missing.contains(&vector.url)),
                    );
                    if lacks_vector && !lacks_data {
                        driver.session.warn(format!("Without its deletion vector, the live rows of {} cannot be told; FSCK drops them all", data.url));
                    }
                    if lacks_data || lacks_vector {
                        let vector = vector.map(|vector| vector.url.to_string());
                        rows.push(json!({"dataFilePath": file.path, "dataFileMissing": lacks_data, "deletionVectorPath": vector, "deletionVectorFileMissing": lacks_vector}));
                        commit.remove(&[file]);
                    }
                }
            }
            if !self.dry_run {
                commit.metrics([("numRemovedFiles", rows.len() as u64)]);
                commit.finish(driver).await?;
            }
            from_json(self.result_schema(), &rows)
        })
    }
}
