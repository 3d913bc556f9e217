//! Getting a snapshot: from a listing of the log, or from an older one and the commits since.

use std::sync::Arc;

use futures::future::try_join_all;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::Snapshot;
use super::file_set::FileSet;
use super::tail::Run;
use crate::checkpoint::Checkpoint;
use crate::log::json::TableState;
use crate::log::listing::{Avoid, Listing, Segment, last_checkpoint};
use crate::log::names;
use crate::{Error, Result, TableDescriptor, TableLocation};

/// After so many commits a listing is worth its cost, as it may find another writer's checkpoint.
const COMMITS_BETWEEN_LISTINGS: i64 = 500;
const WIDEST_PROBE: i64 = 32;

/// Loads `version`, or the latest. `None` means that there is no table.
pub(crate) async fn load(
    table: &TableLocation,
    version: Option<i64>,
    mut avoid: Avoid,
) -> Result<Option<Arc<Snapshot>>> {
    let mut listing = Listing::recent(table, version).await?;
    let Some(latest) = listing.latest_version() else {
        return Ok(None);
    };
    let target = version.unwrap_or(latest);
    let mut listed_again = false;
    let mut damage = None;
    loop {
        let segment = match listing.segment(table, target, &avoid) {
            Ok(segment) if target >= 0 => segment,
            // The listing may have started too late, or have missed a commit made while it ran.
            _ if !listed_again => {
                (listing, listed_again) = (Listing::all(table).await?, true);
                continue;
            }
            unusable => {
                let out_of_range = version.and_then(|version| out_of_range(&listing, version));
                return damage
                    .or(out_of_range)
                    .or(unusable.err())
                    .map_or(Ok(None), Err);
            }
        };
        let checkpoint = segment
            .checkpoint
            .as_ref()
            .map(|files| files.parts[0].location.clone());
        let error = match replay(table, target, &listing, segment, &avoid).await {
            Err(error @ Error::DamagedCheckpoint { .. }) if checkpoint.is_some() => {
                avoid.checkpoints.extend(checkpoint);
                error
            }
            Err(error @ Error::DamagedCommit { .. })
                if listing.has_compactions() && !avoid.compactions =>
            {
                avoid.compactions = true;
                error
            }
            result => return result.map(|snapshot| Some(Arc::new(snapshot))),
        };
        tracing::warn!(%error, "replaying the log from other files");
        damage.get_or_insert(error);
    }
}

fn out_of_range(listing: &Listing, version: i64) -> Option<Error> {
    let (earliest, latest) = (
        listing.earliest_version().unwrap_or(0),
        listing.latest_version()?,
    );
    (!(earliest..=latest).contains(&version)).then_some(Error::VersionNotFound {
        version,
        earliest,
        latest,
    })
}

async fn replay(
    table: &TableLocation,
    version: i64,
    listing: &Listing,
    segment: Segment,
    avoid: &Avoid,
) -> Result<Snapshot> {
    let checkpoint_file = segment.checkpoint.as_ref().map(|files| &files.parts[0]);
    let anchor = listing
        .commits
        .get(&version)
        .or(segment.tail.last())
        .or(checkpoint_file)
        .cloned();
    let place = match checkpoint_file {
        Some(file) => format!("the checkpoint {}", table.describe(&file.location)),
        None => format!("the log of {table}"),
    };

    let (mut runs, mut newer) = (Vec::new(), TableState::default());
    let tail = Run::read(table, paths(segment.tail), &mut runs, &mut newer);
    let checkpoint = async {
        let Some(files) = segment.checkpoint else {
            return Ok((None, TableState::default()));
        };
        let (checkpoint, state) = Checkpoint::open(table, files).await?;
        Ok((Some(Arc::new(checkpoint)), state))
    };
    let ((checkpoint, mut state), ()) = futures::try_join!(checkpoint, tail)?;
    state.apply(newer);

    let missing = |action| Error::MissingAction {
        action,
        place: place.clone(),
    };
    let protocol = state.protocol.take().ok_or_else(|| missing("protocol"))?;
    protocol.check_readable()?;
    let metadata = state.metadata.take().ok_or_else(|| missing("metaData"))?;
    let descriptor = TableDescriptor::new(protocol, metadata)?;
    let mut files = FileSet::new(table.clone(), version, &descriptor, checkpoint, runs);
    files.avoid = avoid.clone();
    Ok(Snapshot {
        table: Arc::new(descriptor),
        state: Arc::new(state),
        files: Arc::new(files),
        anchor,
        listed_version: version,
    })
}

fn paths(files: Vec<ObjectMeta>) -> Vec<Path> {
    files.into_iter().map(|file| file.location).collect()
}

pub(crate) enum Advance {
    Unchanged,
    Newer(Arc<Snapshot>),
    /// Only a listing can tell what the log holds now.
    Reload,
}

impl Snapshot {
    /// Looks for the commits after this version by their names, without listing the log.
    pub(crate) async fn advance(&self) -> Result<Advance> {
        let (commits, checkpoint) = futures::join!(self.probe(), last_checkpoint(self.location()));
        let Some(commits) = commits? else {
            return Ok(Advance::Reload);
        };
        let version = self.version() + commits.len() as i64;
        // Cleanup deletes the oldest commits first. So if ours is there after the probe, the one
        // that the probe did not find was never written. A later checkpoint gives away a cleanup
        // in any other order.
        let own_commit = names::commit(self.location(), self.version());
        if checkpoint > Some(version)
            || self.anchor.as_ref().map(|file| &file.location) != Some(&own_commit)
            || !self.is_in_log().await?
        {
            return Ok(Advance::Reload);
        }
        let Some(anchor) = commits.last().cloned() else {
            return Ok(Advance::Unchanged);
        };

        let base = self.files.effective();
        let (mut runs, mut newer) = (base.runs.clone(), TableState::default());
        Run::read(self.location(), paths(commits), &mut runs, &mut newer).await?;
        let table = self.table.redefined(&mut newer)?;
        let mut state = Arc::clone(&self.state);
        if !newer.txns.is_empty() || !newer.domains.is_empty() {
            Arc::make_mut(&mut state).apply(newer);
        }
        let mut files = FileSet::new(
            self.location().clone(),
            version,
            &table,
            base.checkpoint.clone(),
            runs,
        );
        files.avoid = base.avoid.clone();
        let (files, anchor) = (Arc::new(files), Some(anchor));
        Ok(Advance::Newer(Arc::new(Self {
            table,
            state,
            files,
            anchor,
            listed_version: self.listed_version,
        })))
    }

    /// The commits that follow this version, unless they are too many or have a gap.
    async fn probe(&self) -> Result<Option<Vec<ObjectMeta>>> {
        let mut commits = Vec::new();
        let mut width = 2;
        let mut gap = None;
        loop {
            let next = self.version() + 1 + commits.len() as i64;
            if next - self.listed_version > COMMITS_BETWEEN_LISTINGS || gap == Some((next, true)) {
                return Ok(None);
            }
            let paths: Vec<Path> = (next..next + width)
                .map(|version| names::commit(self.location(), version))
                .collect();
            let found = try_join_all(paths.iter().map(|path| self.head(path))).await?;
            let present = found.iter().flatten().count();
            let contiguous = found.iter().take_while(|file| file.is_some()).count();
            commits.extend(found.into_iter().map_while(|file| file));
            if contiguous < present {
                // Two commits may have landed between the requests: only the same gap twice is one.
                let missing = next + contiguous as i64;
                gap = Some((missing, gap == Some((missing, false))));
            } else if contiguous < paths.len() {
                return Ok(Some(commits));
            }
            width = (width * 2).min(WIDEST_PROBE);
        }
    }

    /// Whether the log still has the very file that this version was read from.
    pub(crate) async fn is_in_log(&self) -> Result<bool> {
        let Some(anchor) = &self.anchor else {
            return Ok(false);
        };
        Ok(self.head(&anchor.location).await?.is_some_and(|now| {
            match (&anchor.e_tag, &now.e_tag) {
                // Some stores quote the tag in one kind of reply and not in another.
                (Some(old), Some(new)) => old.trim_matches('"') == new.trim_matches('"'),
                _ => (anchor.size, anchor.last_modified) == (now.size, now.last_modified),
            }
        }))
    }

    async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        match self.location().store().head(path).await {
            Ok(file) => Ok(Some(file)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
