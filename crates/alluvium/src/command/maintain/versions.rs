//! What RESTORE and CLONE share: making a table's files those of some version.

use std::collections::HashSet;
use std::time::Duration;

use alluvium_exec::external;
use alluvium_log::{
    Action, Add, DeltaLog, DomainMetadata, FileBatch, ROW_TRACKING_DOMAIN, Snapshot, before,
};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use twox_hash::XxHash3_128;

use super::vacuum::{END, START, cutoff_of};
use crate::error::Error;
use crate::plan::Driver;
use crate::settings::ASSUME_VACUUM_ENDED;
use crate::warehouse::folders;

/// A VACUUM that began earlier and has not ended is taken to have crashed.
const LONGEST_VACUUM: Duration = Duration::from_hours(24);
const NAMED_FILES: usize = 10;

#[derive(Default)]
pub(in crate::command) struct Difference {
    pub added: Vec<Add>,
    pub removed: Vec<Add>,
    /// Of the wanted version.
    pub total_files: u64,
    pub total_bytes: u64,
}

impl Difference {
    /// `take` gives each file of `wanted` as the table is to have it.
    pub async fn between(
        present: Option<&Snapshot>,
        wanted: &Snapshot,
        mut take: impl FnMut(Add) -> Result<Add>,
    ) -> Result<Self> {
        // A million keys would take many times the memory of their digests.
        let digest = |key: &str| XxHash3_128::oneshot(key.as_bytes());
        let present_files = || {
            present
                .map_or_else(|| stream::empty().boxed(), Snapshot::files)
                .map_err(external)
        };
        let (mut difference, mut unwanted, mut batches) =
            (Self::default(), HashSet::new(), present_files());
        while let Some(batch) = batches.try_next().await? {
            unwanted.extend(
                batch
                    .live()
                    .set_indices()
                    .map(|row| digest(&batch.key(row))),
            );
        }
        let mut batches = wanted.files();
        while let Some(batch) = batches.try_next().await.map_err(external)? {
            for file in batch.live_adds().map_err(external)? {
                let file = take(file)?;
                difference.total_files += 1;
                difference.total_bytes += file.size.unsigned_abs();
                if !unwanted.remove(&digest(&file.key())) {
                    difference.added.push(Add {
                        data_change: true,
                        ..file
                    });
                }
            }
        }
        let mut batches = present_files();
        while let Some(batch) = batches.try_next().await?.filter(|_| !unwanted.is_empty()) {
            difference.removed.extend(
                batch
                    .retain(|row| unwanted.contains(&digest(&batch.key(row))))
                    .live_adds()
                    .map_err(external)?,
            );
        }
        Ok(difference)
    }

    pub fn removed_bytes(&self) -> u64 {
        self.removed
            .iter()
            .map(|file| file.size.unsigned_abs())
            .sum()
    }
}

/// The actions that give a table the metadata domains of `wanted`. Row ids only ever go on.
pub(in crate::command) fn domain_changes(
    present: Option<&Snapshot>,
    wanted: &Snapshot,
) -> Vec<Action> {
    let names = wanted
        .domains()
        .chain(present.into_iter().flat_map(Snapshot::domains))
        .unique();
    let change = |name: &str| {
        let (old, new) = (
            present.and_then(|present| present.domain(name)),
            wanted.domain(name),
        );
        let action = DomainMetadata {
            domain: name.to_owned(),
            configuration: new.or(old)?.to_owned(),
            removed: new.is_none(),
        };
        (old != new && name != ROW_TRACKING_DOMAIN).then_some(Action::DomainMetadata(action))
    };
    names.filter_map(change).collect()
}

/// Fails with the names of those `files` of `version`, and of their vectors, that are gone.
pub(in crate::command) async fn check_files_exist(
    version: &Snapshot,
    mut files: BoxStream<'_, alluvium_log::Result<FileBatch>>,
) -> Result<()> {
    let (location, mut count, mut names) = (version.location(), 0, Vec::new());
    while let Some(batch) = files.try_next().await.map_err(external)? {
        let mut needed = Vec::new();
        for row in batch.live().set_indices() {
            needed.push(
                location
                    .resolve(batch.paths().value(row))
                    .map_err(external)?,
            );
            needed.extend(
                batch
                    .deletion_vector(row)
                    .map(|vector| vector.file(location))
                    .transpose()
                    .map_err(external)?
                    .flatten(),
            );
        }
        let missing = folders::missing(needed)
            .await?
            .into_iter()
            .unique()
            .collect_vec();
        count += missing.len();
        names.extend(missing.into_iter().take(NAMED_FILES - names.len()));
    }
    match count {
        0 => Ok(()),
        _ => Err(Error::MissingFiles {
            version: version.version(),
            count,
            names: names.iter().join(", "),
        }
        .into()),
    }
}

/// Fails if a VACUUM of `vacuumed` may be deleting the files of `version` of `table` just now.
pub(in crate::command) async fn check_no_vacuum(
    vacuumed: &DeltaLog,
    table: &DeltaLog,
    version: i64,
    driver: &Driver,
) -> Result<()> {
    let is_at_risk = async {
        let latest = table.latest().await?;
        let Some(cutoff) = running_cutoff(vacuumed)
            .await?
            .filter(|_| version < latest.version())
        else {
            return Ok(false);
        };
        Ok::<_, alluvium_log::Error>(
            !table
                .versions_after(&latest, cutoff)
                .await?
                .contains(&(version + 1)),
        )
    };
    match !driver.settings.is_on(ASSUME_VACUUM_ENDED) && is_at_risk.await.map_err(external)? {
        true => Err(Error::VacuumRunning(version, vacuumed.location().to_string()).into()),
        false => Ok(()),
    }
}

/// The latest cutoff of a VACUUM that has not ended.
async fn running_cutoff(log: &DeltaLog) -> alluvium_log::Result<Option<i64>> {
    let Some(latest) = log.try_latest().await? else {
        return Ok(None);
    };
    let recent = log
        .versions_after(&latest, before(log.clock().now_millis(), LONGEST_VACUUM))
        .await?;
    let mut running = Vec::new();
    for commit in log
        .commit_infos(recent.first().copied().unwrap_or(i64::MAX)..=latest.version())
        .await?
    {
        match commit.operation.as_deref() {
            Some(START) => running.push(cutoff_of(&commit)),
            // An end does not say of which, so the one that deletes least is taken.
            Some(END) => {
                _ = running
                    .iter()
                    .position_min()
                    .map(|mildest| running.swap_remove(mildest))
            }
            _ => {}
        }
    }
    Ok(running.into_iter().max())
}
