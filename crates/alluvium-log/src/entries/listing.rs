//! Lists `_delta_log`, and picks the log segment of a version: a checkpoint and the commits after
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use alluvium_error::Result;
use futures::TryStreamExt;
use futures::future::{Either, select};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Deserialize;

use super::names::{self, Kind};
use crate::{TableLocation, errors};

/// All the parts of one checkpoint.
#[derive(Debug, Clone)]
pub(crate) struct CheckpointFiles {
    pub version: i64,
    pub parts: Vec<ObjectMeta>,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub commits: BTreeMap<i64, ObjectMeta>,
    /// The versions that have a non-empty checksum file.
    pub checksums: BTreeSet<i64>,
    /// Oldest first. A multi-part checkpoint with a missing part is left out (PROTOCOL.md,
    /// "Checkpoints").
    checkpoints: Vec<CheckpointFiles>,
    /// Log compaction files, keyed by their first and last version.
    compactions: BTreeMap<(i64, i64), ObjectMeta>,
}

/// The checkpoints and log compaction files to leave out of a segment, usually because they proved
/// damaged. Older checkpoints and plain commits are used instead.
#[derive(Debug, Clone, Default)]
pub(crate) struct Avoid {
    /// Individual checkpoints, each identified by the path of its first part.
    pub checkpoints: Vec<Path>,
    /// All checkpoints of this version and later ones.
    pub checkpoints_from: Option<i64>,
    pub compactions: bool,
}

/// The files to replay for one version.
#[derive(Debug)]
pub(crate) struct Segment {
    pub checkpoint: Option<CheckpointFiles>,
    /// The commits and log compaction files after the checkpoint, oldest first.
    pub tail: Vec<ObjectMeta>,
}

impl Listing {
    pub async fn all(table: &TableLocation) -> Result<Self> {
        let files = table
            .store()
            .list(Some(&table.log_dir()))
            .try_collect()
            .await?;
        Ok(Self::new(table, files))
    }

    /// Lists the files of `version` and later ones.
    pub async fn since(table: &TableLocation, version: i64) -> Result<Self> {
        let offset = names::versioned(table, version, "");
        let files = table
            .store()
            .list_with_offset(Some(&table.log_dir()), &offset);
        Ok(Self::new(table, files.try_collect().await?))
    }

    /// Lists enough of the log to rebuild `version`, or the latest.
    ///
    /// In a remote store, a listing of the whole log races the one that needs `_last_checkpoint`.
    /// It wins by a round trip if the log fits one page, and is dropped after two pages if not.
    pub async fn recent(table: &TableLocation, version: Option<i64>) -> Result<Self> {
        let mut all = pin!(Self::all(table));
        let hinted = pin!(Self::since_last_checkpoint(table, version));
        let hinted = match table.is_local() {
            true => hinted.await,
            false => match select(all.as_mut(), hinted).await {
                Either::Left((all, _)) => return all,
                Either::Right((hinted, _)) => hinted,
            },
        };
        match hinted? {
            Some(listing) => Ok(listing),
            None => all.await,
        }
    }

    /// Lists the log from the checkpoint named in `_last_checkpoint` on (PROTOCOL.md,
    /// "Last Checkpoint File"). `None` if that finds no checkpoint at or before `version`.
    async fn since_last_checkpoint(
        table: &TableLocation,
        version: Option<i64>,
    ) -> Result<Option<Self>> {
        let serves = |checkpoint: i64| checkpoint <= version.unwrap_or(i64::MAX);
        let Some(hint) = last_checkpoint(table).await.filter(|hint| serves(*hint)) else {
            return Ok(None);
        };
        let listing = Self::since(table, hint).await?;
        let oldest = listing.checkpoints.first();
        let is_enough = oldest.is_some_and(|checkpoint| serves(checkpoint.version));
        Ok(is_enough.then_some(listing))
    }

    pub fn new(table: &TableLocation, files: Vec<ObjectMeta>) -> Self {
        let mut listing = Self::default();
        let mut multipart = BTreeMap::<(i64, i64), Vec<ObjectMeta>>::new();
        let folder = format!("{}/", table.log_dir());
        for file in files {
            let name = file.location.as_ref().strip_prefix(&folder);
            let Some((version, kind)) = name.and_then(names::parse) else {
                continue;
            };
            match kind {
                Kind::Commit => _ = listing.commits.insert(version, file),
                Kind::Checksum if file.size == 0 => {}
                Kind::Checksum => _ = listing.checksums.insert(version),
                Kind::Checkpoint => listing.checkpoints.push(CheckpointFiles {
                    version,
                    parts: vec![file],
                }),
                Kind::CheckpointPart { of } => {
                    multipart.entry((version, of)).or_default().push(file)
                }
                Kind::Compaction { end } => _ = listing.compactions.insert((version, end), file),
            }
        }
        for ((version, count), mut parts) in multipart {
            if Ok(parts.len()) == count.try_into() {
                parts.sort_by(|a, b| a.location.cmp(&b.location));
                listing.checkpoints.push(CheckpointFiles { version, parts });
            }
        }
        listing
            .checkpoints
            .sort_by(|a, b| a.parts[0].location.cmp(&b.parts[0].location));
        listing
    }

    pub fn latest_version(&self) -> Option<i64> {
        let commit = self.commits.keys().next_back().copied();
        let checkpoint = self.checkpoints.last().map(|checkpoint| checkpoint.version);
        commit
            .max(checkpoint)
            .max(self.compactions.keys().map(|(_, end)| *end).max())
    }

    /// The oldest version that can be rebuilt.
    pub fn earliest_version(&self) -> Option<i64> {
        let commit = self.commits.contains_key(&0).then_some(0);
        let checkpoint = self
            .checkpoints
            .first()
            .map(|checkpoint| checkpoint.version);
        let compaction = self
            .compactions
            .keys()
            .next()
            .filter(|(start, _)| *start == 0)
            .map(|(_, end)| *end);
        [commit, checkpoint, compaction].into_iter().flatten().min()
    }

    pub fn segment(&self, table: &TableLocation, version: i64, avoid: &Avoid) -> Result<Segment> {
        let checkpoint = self.checkpoints.iter().rfind(|checkpoint| {
            checkpoint.version <= version
                && avoid
                    .checkpoints_from
                    .is_none_or(|from| checkpoint.version < from)
                && !avoid.checkpoints.contains(&checkpoint.parts[0].location)
        });
        let mut next = checkpoint.map_or(0, |checkpoint| checkpoint.version + 1);
        let mut tail = Vec::new();
        while next <= version {
            let longest = self
                .compactions
                .range((next, next)..=(next, version))
                .next_back();
            let (end, file) = match (longest, self.commits.get(&next)) {
                (Some(((_, end), compaction)), _) if !avoid.compactions => (*end, compaction),
                (_, Some(commit)) => (next, commit),
                _ => {
                    return Err(errors::missing_commit(table, next));
                }
            };
            tail.push(file.clone());
            next = end + 1;
        }
        Ok(Segment {
            checkpoint: checkpoint.cloned(),
            tail,
        })
    }

    pub fn checkpoints(&self) -> &[CheckpointFiles] {
        &self.checkpoints
    }

    pub fn checkpoint_at_or_before(&self, version: i64) -> Option<&CheckpointFiles> {
        self.checkpoints
            .iter()
            .rfind(|checkpoint| checkpoint.version <= version)
    }

    pub fn has_compactions(&self) -> bool {
        !self.compactions.is_empty()
    }
}

/// The version in `_last_checkpoint`. The file is only a hint, so a missing or invalid one gives
/// `None`.
pub(crate) async fn last_checkpoint(table: &TableLocation) -> Option<i64> {
    #[derive(Deserialize)]
    struct Hint {
        version: i64,
    }
    let file = table
        .store()
        .get(&table.log_dir().join(names::LAST_CHECKPOINT))
        .await
        .ok()?;
    let hint: Hint = serde_json::from_slice(&file.bytes().await.ok()?).ok()?;
    Some(hint.version).filter(|version| *version >= 0)
}

/// Runs `read`, which lists the log and then reads what it found. If another writer's cleanup
/// deletes one of those files in between, it starts again.
pub(crate) async fn despite_cleanup<T, F: Future<Output = Result<T>>>(
    read: impl Fn() -> F,
) -> Result<T> {
    const MOST_LISTINGS: usize = 10;
    for _ in 1..MOST_LISTINGS {
        match read().await {
            Err(error) if errors::is_absent(&error) => {}
            outcome => return outcome,
        }
    }
    read().await
}
