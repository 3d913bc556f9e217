//! Builds a snapshot, either from a listing of the log or incrementally from an older snapshot.
//!
//! If a checkpoint or a log compaction file proves damaged, the load is retried without it. The
//! damage is reported as an error only if the remaining files cannot rebuild the version.

use crate::entries::listing::despite_cleanup;
use crate::errors;
use std::sync::Arc;

use alluvium_error::{Error, Result, class, err};
use futures::future::OptionFuture;
use object_store::ObjectMeta;

use super::Snapshot;
use super::file_set::FileSet;
use super::integrity::{check_not_lost, first_checksum};
use super::newer::WIDEST_PROBE;
use super::tail::Commits;
use crate::checkpoint::Checkpoint;
use crate::entries::checksum::Checksum;
use crate::entries::listing::{Avoid, Listing, Segment};
use crate::entries::names;
use crate::entries::tally::Tally;
use crate::table::TableState;
use crate::{TableDescriptor, TableLocation};

/// Loads `version`, or the latest. `None` means that there is no table.
pub(crate) async fn load(
    table: &TableLocation,
    version: Option<i64>,
    avoid: Avoid,
) -> Result<Option<Arc<Snapshot>>> {
    despite_cleanup(|| load_as_listed(table, version, avoid.clone())).await
}

async fn load_as_listed(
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
            // The listing may have started after the files needed, or missed a concurrent commit.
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

/// Fails if the log has a checksum for a version after its last commit. The commit is looked up
/// again first, because the listing may have missed a concurrent one.
async fn check_none_lost(table: &TableLocation, listing: &Listing) -> Result<()> {
    let next = listing.latest_version().map_or(0, |latest| latest + 1);
    for version in listing.checksums.range(next..) {
        check_not_lost(table, *version).await?;
    }
    Ok(())
}

/// Binary-searches for the earliest version before `version` that disagrees with its checksum, and
/// returns its error, which names the commit that is actually damaged.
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
    // The checksum is compared only after the protocol check. With an unknown reader feature it may
    // mean something else, and the unsupported feature is the error to report.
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

/// The commits after a checkpoint, split at the newest version that has a checksum: `covered` up to
/// that version, and `later` after it.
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
        let split_after = |last: Option<i64>| ends.partition_point(|end| Some(*end) <= last);
        let read = |split| async move {
            let (covered, later) = files.split_at(split);
            futures::try_join!(Commits::read(table, covered), Commits::read(table, later))
        };
        // The commits do not wait for the checksum, as the newest one is nearly always readable.
        let expected = split_after(listed(&ends).first().copied());
        let (newest, first, commits) = futures::join!(
            first_checksum(table, listed(&ends), 1),
            first_checksum(table, listed(checkpoint.as_slice()), 1),
            read(expected)
        );
        let start = match checkpoint {
            Some(_) => first.as_ref().map(Checksum::tally),
            None => Some(Tally::ZERO),
        };
        let checksum = newest.or(first);
        let (covered, later) = match split_after(checksum.as_ref().map(|found| found.version)) {
            split if split == expected => commits?,
            split => read(split).await?,
        };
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
    /// The snapshot cannot be updated incrementally, and must be loaded from a new listing.
    Reload,
}

impl Snapshot {
    /// Updates this snapshot by reading only the commits after it. If the next one `is_expected`,
    /// it is fetched while the others are looked for.
    pub(crate) async fn advance(&self, is_expected: bool) -> Result<Advance> {
        let next = (is_expected && !self.location().is_local()).then(|| {
            let path = names::commit(self.location(), self.version() + 1);
            Commits::read_paths(self.location(), vec![path])
        });
        let (found, next) = futures::join!(self.find_newer(), OptionFuture::from(next));
        let Some(found) = found? else {
            return Ok(Advance::Reload);
        };
        let Some(anchor) = found.commits.last().cloned() else {
            return Ok(Advance::Unchanged);
        };
        let version = self.version() + found.commits.len() as i64;

        let base = self.files.effective();
        let mut newer = match next {
            Some(Ok(next)) if found.commits.len() == 1 => next,
            _ => match Commits::read(self.location(), &found.commits).await {
                Err(error) if errors::is_absent(&error) => return Ok(Advance::Reload),
                newer => newer?,
            },
        };
        let unproven = (self.version() + 1..=version)
            .rev()
            .filter(|version| !newer.are_counted && found.may_have_checksum(*version));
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
        // A full load identifies the damaged commit, or avoids a damaged checkpoint.
        if let Some(checksum) = checksum
            && snapshot.check(&checksum, predicted).await.is_err()
        {
            return Ok(Advance::Reload);
        }
        Ok(Advance::Newer(Arc::new(snapshot)))
    }
}
