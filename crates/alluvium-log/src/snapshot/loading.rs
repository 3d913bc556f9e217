//! Getting a snapshot: from a listing of the log, or from an older one and the commits since.

use std::sync::Arc;

use alluvium_error::{Error, Result, class, err};
use futures::future::try_join_all;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::Snapshot;
use super::file_set::FileSet;
use super::integrity::{check_not_lost, first_checksum};
use super::tail::Commits;
use crate::checkpoint::Checkpoint;
use crate::entries::checksum::Checksum;
use crate::entries::listing::{Avoid, Listing, Segment, last_checkpoint};
use crate::entries::names;
use crate::entries::tally::Tally;
use crate::table::TableState;
use crate::{TableDescriptor, TableLocation};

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
        return check_none_lost(table, &listing).await.map(|()| None);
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
            Err(error) if error.is(class::DELTA_DAMAGED_CHECKPOINT) && checkpoint.is_some() => {
                avoid.checkpoints.extend(checkpoint);
                error
            }
            Err(error)
                if (error.is(class::DELTA_DAMAGED_COMMIT)
                    || error.is(class::DELTA_TXN_LOG_FAILED_INTEGRITY))
                    && listing.has_compactions()
                    && !avoid.compactions =>
            {
                avoid.compactions = true;
                error
            }
            Err(error) if error.is(class::DELTA_TXN_LOG_FAILED_INTEGRITY) => {
                let earlier = first_mismatch(table, target, &listing, &avoid).await;
                return Err(earlier.unwrap_or(error));
            }
            Err(error) => return Err(error),
            Ok(snapshot) => {
                if version.is_none() {
                    check_none_lost(table, &listing).await?;
                }
                if let Some(error) = damage {
                    tracing::warn!(
                        "A file of the log is damaged, so others are read in its place: {error}"
                    );
                }
                return Ok(Some(Arc::new(snapshot)));
            }
        };
        damage.get_or_insert(error);
    }
}

/// Fails if a checksum was listed after the last commit. The listing may also just have missed a
/// commit that was made while it ran.
async fn check_none_lost(table: &TableLocation, listing: &Listing) -> Result<()> {
    let next = listing.latest_version().map_or(0, |latest| latest + 1);
    for version in listing.checksums.range(next..) {
        check_not_lost(table, *version).await?;
    }
    Ok(())
}

/// The error of the earliest version before `version` that disagrees with its checksum, since that
/// one names the damaged commit.
async fn first_mismatch(
    table: &TableLocation,
    version: i64,
    listing: &Listing,
    avoid: &Avoid,
) -> Option<Error> {
    let checkpoint = listing.segment(table, version, avoid).ok()?.checkpoint;
    let start = checkpoint.map_or(0, |files| files.version);
    let versions = Vec::from_iter(listing.checksums.range(start..version).copied());
    let (mut suspects, mut first) = (versions.as_slice(), None);
    while let (earlier, [middle, later @ ..]) = suspects.split_at(suspects.len() / 2) {
        let segment = listing.segment(table, *middle, avoid).ok()?;
        match replay(table, *middle, listing, segment, avoid).await {
            Err(error) if error.is(class::DELTA_TXN_LOG_FAILED_INTEGRITY) => {
                (suspects, first) = (earlier, Some(error))
            }
            _ => suspects = later,
        }
    }
    first
}

fn out_of_range(listing: &Listing, version: i64) -> Option<Error> {
    let (earliest, latest) = (
        listing.earliest_version().unwrap_or(0),
        listing.latest_version()?,
    );
    (!(earliest..=latest).contains(&version)).then_some(err!(
        DELTA_VERSION_NOT_FOUND,
        "cannot time travel to version {version}: the available versions are [{earliest}, {latest}]"
    ))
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

    let start = segment.checkpoint.as_ref().map(|files| files.version);
    let tail = CheckedTail::read(table, listing, start, &segment.tail);
    let checkpoint = async {
        let Some(files) = segment.checkpoint else {
            return Ok((None, TableState::default()));
        };
        let (checkpoint, state) = Checkpoint::open(table, files).await?;
        Ok((Some(Arc::new(checkpoint)), state))
    };
    let ((checkpoint, mut state), tail) = futures::try_join!(checkpoint, tail)?;
    state.apply(tail.covered.state);
    let checksum = tail.checksum.map(|checksum| {
        let (protocol, metadata) = (state.protocol.as_ref(), state.metadata.as_ref());
        let difference = checksum.state_difference(protocol, metadata, &state);
        (checksum, difference)
    });
    state.apply(tail.later.state);

    let missing = |action| {
        err!(
            DELTA_STATE_RECOVER_ERROR,
            "{place} has no {action} action, so the table's state cannot be rebuilt"
        )
    };
    let protocol = state.protocol.take().ok_or_else(|| missing("protocol"))?;
    protocol.check_readable()?;
    let metadata = state.metadata.take().ok_or_else(|| missing("metaData"))?;
    let descriptor = TableDescriptor::new(protocol, metadata)?;
    let file_set = |version, runs| {
        let mut files = FileSet::new(
            table.clone(),
            version,
            &descriptor,
            checkpoint.clone(),
            runs,
        );
        files.avoid = avoid.clone();
        files
    };
    // Only now, as the checksum of a table that cannot be read may mean something else.
    let mut predicted = None;
    if let Some((checksum, difference)) = checksum {
        let covered = Arc::new(file_set(checksum.version, tail.covered.runs.clone()));
        // If neither the log nor the store has a file, the table is empty whatever the checksum
        // says. The Delta project's `crc-full` is such a table, and Spark reads it.
        if !(covered.never_had_files() && checksum.lists_only_absent_files(table).await?) {
            if let Some(difference) = difference {
                return Err(checksum.mismatch(table, difference));
            }
            let expected = Tally::sum(tail.start, tail.covered.change);
            covered.check(&checksum, expected).await?;
            predicted = Tally::sum(Some(checksum.tally()), tail.later.change);
        }
    }
    let mut files = file_set(version, [tail.covered.runs, tail.later.runs].concat());
    files.predicted = predicted;
    Ok(Snapshot {
        table: Arc::new(descriptor),
        state: Arc::new(state),
        files: Arc::new(files),
        anchor,
        listed_version: version,
    })
}

/// The commits after a checkpoint, split at the newest version that has a checksum.
struct CheckedTail {
    checksum: Option<Checksum>,
    /// The tally before the first commit, if it is known.
    start: Option<Tally>,
    covered: Commits,
    later: Commits,
}

impl CheckedTail {
    async fn read(
        table: &TableLocation,
        listing: &Listing,
        checkpoint: Option<i64>,
        files: &[ObjectMeta],
    ) -> Result<Self> {
        let ends = files.iter().map(|file| names::last_version(&file.location));
        let ends: Vec<i64> = ends.flatten().collect();
        let listed = |versions: &[i64]| {
            let newest_first = versions.iter().rev().copied();
            Vec::from_iter(newest_first.filter(|version| listing.checksums.contains(version)))
        };
        let (newest, first) = futures::join!(
            first_checksum(table, listed(&ends), 1),
            first_checksum(table, listed(checkpoint.as_slice()), 1)
        );
        let start = match checkpoint {
            Some(_) => first.as_ref().map(Checksum::tally),
            None => Some(Tally::ZERO),
        };
        let checksum = newest.or(first);
        let last = checksum.as_ref().map(|checksum| checksum.version);
        let (covered, later) = files.split_at(ends.partition_point(|end| Some(*end) <= last));
        let (covered, later) =
            futures::try_join!(Commits::read(table, covered), Commits::read(table, later))?;
        Ok(Self {
            checksum,
            start,
            covered,
            later,
        })
    }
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
        let mut newer = Commits::read(self.location(), &commits).await?;
        let unproven = (self.version() + 1..=version)
            .rev()
            .filter(|_| !newer.are_counted);
        let checksum =
            first_checksum(self.location(), unproven.collect(), WIDEST_PROBE as usize).await;
        if checksum
            .as_ref()
            .is_some_and(|checksum| checksum.version < version)
        {
            return Ok(Advance::Reload);
        }
        let table = self.table.redefined(&mut newer.state)?;
        let mut state = Arc::clone(&self.state);
        if !newer.state.txns.is_empty() || !newer.state.domains.is_empty() {
            Arc::make_mut(&mut state).apply(newer.state);
        }
        let mut files = FileSet::new(
            self.location().clone(),
            version,
            &table,
            base.checkpoint.clone(),
            [base.runs.as_slice(), &newer.runs].concat(),
        );
        files.avoid = base.avoid.clone();
        let predicted = Tally::sum(base.predicted, newer.change);
        files.predicted = checksum.as_ref().map(Checksum::tally).or(predicted);
        let snapshot = Self {
            table,
            state,
            files: Arc::new(files),
            anchor: Some(anchor),
            listed_version: self.listed_version,
        };
        // Loading anew finds the damaged commit, or a way round a damaged checkpoint.
        if let Some(checksum) = checksum
            && snapshot.check(&checksum, predicted).await.is_err()
        {
            return Ok(Advance::Reload);
        }
        Ok(Advance::Newer(Arc::new(snapshot)))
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
