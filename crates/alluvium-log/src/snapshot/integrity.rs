//! Validates the log against its version checksums, to detect lost lines and lost commits
//! (PROTOCOL.md, "State Validation").
//!
//! Counting the live files means reading the whole checkpoint, which a blind append otherwise never
//! does. So a check first predicts the totals, from an earlier checksum plus the files that later
//! commits add and remove, and counts only if the prediction differs. A difference alone proves
//! nothing, because a commit may re-add a file that is already live.
//!
//! | when | what is checked |
//! | --- | --- |
//! | a snapshot is loaded | the newest checksum in its segment; no checksum lacks its commit |
//! | a snapshot advances | the newest checksum of the new commits, unless all are counted |
//! | a snapshot's files are read to the end | their totals, to detect an incomplete checkpoint |
//! | commits are read one by one | each commit's checksum, unless the commit is counted |
//!
//! A commit is counted if it records its own number of actions in `alluvium.numActions`, as ours
//! do.

use std::sync::Arc;

use alluvium_error::{Result, class, err};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStoreExt;

use super::file_set::FileSet;
use super::{Snapshot, load};
use crate::entries::checksum::{Checksum, Mismatch};
use crate::entries::json::{Actions, read_groups};
use crate::entries::listing::Avoid;
use crate::entries::names;
use crate::entries::tally::Tally;
use crate::{TableLocation, Totals};

/// How many commits are checked against their version checksums concurrently.
const CHECKS_AT_ONCE: usize = 32;

impl Snapshot {
    /// Counts the live files.
    pub async fn totals(&self) -> Result<Totals> {
        let add = |sum: Totals, batch| async move { Ok(sum.plus(Totals::of(&batch))) };
        self.files().try_fold(Totals::default(), add).await
    }

    /// Fails if this version's checksum, if it has one, disagrees with the snapshot. Counts the
    /// live files instead of relying on a prediction.
    pub async fn verify_checksum(&self) -> Result<()> {
        match Checksum::read(self.location(), self.version()).await {
            Some(checksum) => self.check(&checksum, None).await,
            None => Ok(()),
        }
    }

    pub(super) async fn check(&self, checksum: &Checksum, predicted: Option<Tally>) -> Result<()> {
        let (protocol, metadata) = (self.table.protocol(), self.table.metadata());
        if let Some(difference) =
            checksum.state_difference(Some(protocol), Some(metadata), &self.state)
        {
            return Err(checksum.mismatch(self.location(), difference));
        }
        self.files.check(checksum, predicted).await
    }
}

impl FileSet {
    pub(super) async fn check(
        self: &Arc<Self>,
        checksum: &Checksum,
        predicted: Option<Tally>,
    ) -> Result<()> {
        if predicted.is_some_and(|tally| checksum.tally().agrees_with(tally)) {
            return Ok(());
        }
        let add = |sum: Tally, batch| async move { Ok(sum.plus(Tally::of(&batch))) };
        let found = self.unchecked_files().try_fold(Tally::ZERO, add).await?;
        match checksum.tally().difference(found) {
            Some(difference) => Err(checksum.mismatch(&self.table, difference)),
            None => Ok(()),
        }
    }

    /// Checks the totals `found` by a complete read of the live files. Fetches the checksum only if
    /// they differ from the prediction.
    pub(super) async fn check_totals(&self, found: Totals) -> Result<()> {
        if self.predicted.is_none_or(|tally| tally.totals == found) {
            return Ok(());
        }
        let checksum = Checksum::read(&self.table, self.version).await;
        let mismatch = checksum.and_then(|checksum| {
            let difference = checksum.tally().totals.difference(found)?;
            Some(checksum.mismatch(&self.table, difference))
        });
        mismatch.map_or(Ok(()), Err)
    }
}

/// The checksum of the first of `versions` that has a readable one. Fetches `at_once` at a time.
pub(super) async fn first_checksum(
    table: &TableLocation,
    versions: Vec<i64>,
    at_once: usize,
) -> Option<Checksum> {
    let read = |version| Checksum::read(table, version);
    let mut checksums = stream::iter(versions).map(read).buffered(at_once);
    while let Some(checksum) = checksums.next().await {
        if checksum.is_some() {
            return checksum;
        }
    }
    None
}

/// Fails if `version` has a checksum but no commit. Writers must create the commit first (the
/// writer requirements of PROTOCOL.md, "Version Checksum File"), so that commit was lost.
pub(crate) async fn check_not_lost(table: &TableLocation, version: i64) -> Result<()> {
    if Checksum::read(table, version).await.is_none() {
        return Ok(());
    }
    let commit = names::commit(table, version);
    match table.store().head(&commit).await {
        Ok(_) => Ok(()),
        Err(object_store::Error::NotFound { .. }) => Err(err!(
            DELTA_TXN_LOG_FAILED_INTEGRITY,
            "the commit {} is missing, although {} shows that it was made. Put it back, with any \
             later commits. To go on without them, delete that .crc file and all later ones",
            table.describe(&commit),
            table.describe(&names::checksum(table, version))
        )),
        Err(error) => Err(error.into()),
    }
}

/// Validates a commit whose own actions are needed, as for the change data feed or conflict
/// detection. A later checkpoint would hide lost lines, so the check replays the commit itself.
async fn check_commit(table: &TableLocation, version: i64, commit: &Actions) -> Result<()> {
    if commit.is_counted {
        return Ok(());
    }
    let Some(after) = Checksum::read(table, version).await else {
        return Ok(());
    };
    if let Some(before) = Checksum::read(table, version - 1).await {
        let predicted = Tally::change(commit).map(|change| before.tally().plus(change));
        let mut state = before.into_state();
        state.apply(commit.state.clone());
        let (protocol, metadata) = (state.protocol.as_ref(), state.metadata.as_ref());
        if predicted.is_some_and(|tally| after.tally().agrees_with(tally))
            && after.state_difference(protocol, metadata, &state).is_none()
        {
            return Ok(());
        }
    }
    let through_commit = Avoid {
        checkpoints_from: Some(version),
        compactions: true,
        ..Avoid::default()
    };
    match load(table, Some(version), through_commit).await {
        Err(error) if error.cause::<Mismatch>().is_some() || error.is(class::STORAGE_ERROR) => {
            Err(error)
        }
        // If the earlier commits were cleaned up, this one cannot be checked and is accepted.
        _ => Ok(()),
    }
}

/// Streams the actions of each of the commits `versions`, in order. A commit that has lost actions
/// gives an error.
pub(crate) fn read_commits(
    table: &TableLocation,
    versions: impl IntoIterator<Item = i64>,
) -> stream::BoxStream<'static, Result<Actions>> {
    let versions = Vec::from_iter(versions);
    let files = versions
        .iter()
        .map(|version| names::commit(table, *version));
    let flatten = |group: Result<Vec<Actions>>| match group {
        Ok(commits) => stream::iter(commits.into_iter().map(Ok).collect_vec()),
        Err(error) => stream::iter(vec![Err(error)]),
    };
    let commits = read_groups(table, files.collect(), |group| group).flat_map(flatten);
    let table = table.clone();
    let check = move |(commit, version): (Result<Actions>, i64)| {
        let table = table.clone();
        async move {
            let commit = commit?;
            check_commit(&table, version, &commit).await?;
            Ok(commit)
        }
    };
    let checked = commits.zip(stream::iter(versions)).map(check);
    checked.buffered(CHECKS_AT_ONCE).boxed()
}
