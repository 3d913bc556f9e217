//! `FSCK REPAIR TABLE`: removes the log's references to files that no longer exist. For a shallow
//! clone whose source has moved, it updates the files' paths instead.

use std::collections::HashSet;
use std::fmt;

use alluvium_engine::Work;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::results::{columns, from_json};
use alluvium_engine::table::Table;
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_error::{Error, bail};
use alluvium_log::{Action, Add, FileBatch, FileLocation, TableLocation};
use alluvium_warehouse::folders;
use alluvium_warehouse::settings::MISSING_VECTORS;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use futures::TryStreamExt;
use serde_json::json;
use url::Url;

use super::moved::MovedFiles;
use super::record_loans;

pub(super) struct Fsck {
    pub table: Table,
    pub dry_run: bool,
}

/// An `add` action whose data file or deletion vector is missing or has moved.
struct Damage {
    file: Add,
    /// The same action with the current paths of any files that have moved.
    mended: Add,
    vector: Option<Url>,
    lacks_data: bool,
    lacks_vector: bool,
}

impl Damage {
    fn is_loss(&self) -> bool {
        self.lacks_data || self.lacks_vector
    }
}

/// Locates the files of one batch of `add` actions.
struct Finder<'a, 'w> {
    table: &'a TableLocation,
    missing: HashSet<Url>,
    moved: &'a mut MovedFiles<'w>,
}

impl Finder<'_, '_> {
    /// Returns whether `file` can be found. If it lies outside the table's folder, as a shallow
    /// clone's files do, and has moved, `path` is set to its new URL.
    async fn follow(
        &mut self,
        file: &FileLocation,
        size: Option<u64>,
        path: &mut String,
    ) -> Result<bool> {
        let is_missing = self.missing.contains(&file.url);
        if file.url.as_str().starts_with(self.table.url().as_str()) {
            return Ok(!is_missing);
        }
        let found = match is_missing {
            true => self.moved.find(file, size).await,
            false => Some(file.url.clone()),
        };
        let Some(url) = found else {
            return Ok(false);
        };
        if url != self.table.recorded_url(path)? {
            *path = url.into();
        }
        Ok(true)
    }
}

async fn damaged(
    batch: &FileBatch,
    table: &TableLocation,
    moved: &mut MovedFiles<'_>,
) -> Result<Vec<Damage>> {
    let (mut entries, mut needed) = (Vec::new(), Vec::new());
    for file in batch.live_adds()? {
        let data = table.resolve(&file.path)?;
        let vector = file
            .deletion_vector
            .as_ref()
            .map(|vector| vector.file(table));
        let vector = vector.transpose()?.flatten();
        needed.extend([data.clone()].into_iter().chain(vector.clone()));
        entries.push((file, data, vector));
    }
    let mut finder = Finder {
        table,
        missing: folders::missing(needed).await?.into_iter().collect(),
        moved,
    };
    let mut damages = Vec::new();
    for (file, data, vector) in entries {
        let (mut mended, size) = (file.clone(), Some(file.size.unsigned_abs()));
        let lacks_data = !finder.follow(&data, size, &mut mended.path).await?;
        let lacks_vector = match (&vector, &mut mended.deletion_vector) {
            (Some(place), Some(stored)) => {
                !(finder.follow(place, None, &mut stored.path_or_inline_dv)).await?
            }
            _ => false,
        };
        if lacks_data || lacks_vector || mended != file {
            damages.push(Damage {
                file,
                mended,
                vector: vector.map(|file| file.url),
                lacks_data,
                lacks_vector,
            });
        }
    }
    Ok(damages)
}

impl Fsck {
    /// Refuses to repair a shallow clone whose source has vanished entirely. The source has most
    /// likely moved to where it was not found, and the repair would empty the clone.
    async fn check_lenders_exist(&self, damages: &[Damage], driver: &Driver) -> Result<()> {
        let (table, mut seen) = (self.table.log.location(), HashSet::new());
        for damage in damages.iter().filter(|damage| damage.lacks_data) {
            let file = table.resolve(&damage.file.path)?;
            let folder = file.url.join(".").map_err(Error::from)?;
            if folder.as_str().starts_with(table.url().as_str()) || !seen.insert(folder.clone()) {
                continue;
            }
            let location = driver.session.warehouse.location(&folder)?;
            if folders::table_around(&location).await?.is_none() {
                let mut files = location.store().list(Some(location.root()));
                if files.try_next().await?.is_none() {
                    bail!(
                        DELTA_MISSING_FILES_UNEXPECTED_VERSION,
                        "this shallow clone reads {folder}, and neither that folder nor a table \
                         around it is there; put its source back, or drop the clone"
                    );
                }
            }
        }
        Ok(())
    }

    async fn repair(&self, damages: &[Damage], driver: &Driver) -> Result<()> {
        let mode = driver.settings.get(MISSING_VECTORS).unwrap_or_default();
        let mut commit = Commit::to(&self.table, Operation::Fsck);
        let mut removed = 0;
        let now = self.table.log.clock().now_millis();
        for damage in damages {
            let Damage {
                file,
                mended,
                lacks_data,
                ..
            } = damage;
            if !damage.is_loss() {
                let moved = Add {
                    data_change: false,
                    ..mended.clone()
                };
                commit.extend([
                    Action::Remove(file.to_remove(now, false)),
                    Action::Add(moved),
                ]);
                continue;
            }
            commit.remove(std::slice::from_ref(file));
            if *lacks_data || mode.eq_ignore_ascii_case("dropFile") {
                removed += 1;
            } else if mode.eq_ignore_ascii_case("reviveRows") {
                let whole = Add {
                    deletion_vector: None,
                    data_change: true,
                    ..mended.clone()
                };
                commit.extend([Action::Add(whole)]);
            } else {
                bail!(
                    DELTA_DELETION_VECTOR_FILE_NOT_FOUND,
                    "the deletion vector of {} is missing, so its live rows cannot be told; set \
                     alluvium.fsck.missingDeletionVectors to reviveRows or dropFile",
                    file.path
                );
            }
        }
        // Any concurrent commit is a conflict: reconciling with another change to the same file
        // would need the deletion vector that is lost.
        commit.exclude_others();
        commit.metrics([(Metric::NumRemovedFiles, removed)]);
        driver.publish(commit).await?;
        record_loans(&*self.table.log.latest().await?, driver).await;
        Ok(())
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

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let (mut batches, mut damages) = (self.table.snapshot.files(), Vec::new());
            let location = self.table.log.location();
            let mut moved = MovedFiles::around(location, &driver.session.warehouse);
            while let Some(batch) = batches.try_next().await? {
                damages.extend(damaged(&batch, location, &mut moved).await?);
            }
            if !self.dry_run {
                self.check_lenders_exist(&damages, driver).await?;
                self.repair(&damages, driver).await?;
            }
            let count = damages.len();
            damages.retain(Damage::is_loss);
            if count > damages.len() {
                let verb = if self.dry_run { "would get" } else { "got" };
                driver.session.warn(format!(
                    "{} files of this shallow clone have moved with their source, and its log \
                     {verb} their new paths",
                    count - damages.len()
                ));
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
            .map(Outcome::from)
        })
    }
}
