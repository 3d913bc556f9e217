//! `FSCK REPAIR TABLE`: takes the files that cannot be read any more out of the log.

use std::collections::HashSet;
use std::fmt;

use alluvium_exec::external;
use alluvium_log::{Action, Add, FileBatch, TableLocation};
use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use futures::TryStreamExt;
use serde_json::json;
use url::Url;

use crate::command::commit::Commit;
use crate::command::results::{columns, from_json};
use crate::error::Error;
use crate::plan::{Command, Driver, Work};
use crate::settings::MISSING_VECTORS;
use crate::table::Table;
use crate::warehouse::folders;

pub(super) struct Fsck {
    pub table: Table,
    pub dry_run: bool,
}

/// An entry of the log whose data file, or deletion vector, is gone.
struct Damage {
    file: Add,
    vector: Option<Url>,
    lacks_data: bool,
    lacks_vector: bool,
}

async fn damaged(batch: &FileBatch, table: &TableLocation) -> Result<Vec<Damage>> {
    let (mut entries, mut needed) = (Vec::new(), Vec::new());
    for file in batch.live_adds().map_err(external)? {
        let data = table.resolve(&file.path).map_err(external)?;
        let vector = file
            .deletion_vector
            .as_ref()
            .map(|vector| vector.file(table));
        let vector = vector.transpose().map_err(external)?.flatten();
        entries.push((
            file,
            data.url.clone(),
            vector.as_ref().map(|file| file.url.clone()),
        ));
        needed.extend([data].into_iter().chain(vector));
    }
    let missing: HashSet<_> = folders::missing(needed).await?.into_iter().collect();
    let damages = entries.into_iter().map(|(file, data, vector)| Damage {
        file,
        lacks_data: missing.contains(&data),
        lacks_vector: vector.as_ref().is_some_and(|url| missing.contains(url)),
        vector,
    });
    Ok(damages
        .filter(|damage| damage.lacks_data || damage.lacks_vector)
        .collect())
}

impl Fsck {
    async fn repair(&self, damages: &[Damage], driver: &Driver) -> Result<()> {
        let mode = driver.settings.get(MISSING_VECTORS).unwrap_or_default();
        let mut commit = Commit::to(&self.table, "FSCK");
        let mut removed = 0;
        for Damage {
            file, lacks_data, ..
        } in damages
        {
            commit.remove(std::slice::from_ref(file));
            if *lacks_data || mode.eq_ignore_ascii_case("dropFile") {
                removed += 1;
            } else if mode.eq_ignore_ascii_case("reviveRows") {
                let whole = Add {
                    deletion_vector: None,
                    data_change: true,
                    ..file.clone()
                };
                commit.extend([Action::Add(whole)]);
            } else {
                return Err(Error::MissingVector(file.path.clone()).into());
            }
        }
        // To combine this with another change of a file, its lost vector would have to be read.
        commit.exclude_others();
        commit.metrics([("numRemovedFiles", removed)]);
        commit.finish(driver).await.map(drop)
    }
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
            let (mut batches, mut damages) = (self.table.snapshot.files(), Vec::new());
            while let Some(batch) = batches.try_next().await.map_err(external)? {
                damages.extend(damaged(&batch, self.table.log.location()).await?);
            }
            if !self.dry_run {
                self.repair(&damages, driver).await?;
            }
            let row = |damage: &Damage| {
                json!({
                    "dataFilePath": damage.file.path,
                    "dataFileMissing": damage.lacks_data,
                    "deletionVectorPath": damage.vector.as_ref().map(Url::as_str),
                    "deletionVectorFileMissing": damage.lacks_vector,
                })
            };
            from_json(
                self.result_schema(),
                &Vec::from_iter(damages.iter().map(row)),
            )
        })
    }
}
