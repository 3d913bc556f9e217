//! A table's history, and time travel by timestamp.
//!
//! A commit's time is its in-commit timestamp from the version that enabled that feature on, and
//! its file's modification time before (PROTOCOL.md,
//! "Recommendations for Readers of Tables with In-Commit Timestamps"). File times are raised where
//! needed so that they increase strictly.

use std::ops::{Range, RangeInclusive};

use alluvium_error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::DeltaLog;
use crate::entries::json::read_commit_info;
use crate::entries::listing::Listing;
use crate::{CommitInfo, Snapshot, TableLocation, errors};

const CONCURRENT_READS: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub struct HistoryEntry {
    pub version: i64,
    /// Milliseconds since the epoch. Time travel uses this value, not `info.timestamp`.
    pub timestamp: i64,
    pub info: CommitInfo,
}

impl DeltaLog {
    /// The commits that are still in the log, newest first.
    pub async fn history(&self, limit: Option<usize>) -> Result<Vec<HistoryEntry>> {
        let timeline = &Timeline::new(&*self.latest().await?).await?;
        let entry = |index: usize| async move {
            let version = timeline.commits[index].0;
            let info = read_commit_info(&self.location, version).await?;
            Ok(HistoryEntry {
                version,
                timestamp: timeline.time_of(version, &info)?,
                info,
            })
        };
        let indexes = (0..timeline.commits.len())
            .rev()
            .take(limit.unwrap_or(usize::MAX));
        stream::iter(indexes)
            .map(entry)
            .buffered(CONCURRENT_READS)
            .try_collect()
            .await
    }

    /// The `commitInfo` of each of the commits `versions`, oldest first.
    pub async fn commit_infos(&self, versions: RangeInclusive<i64>) -> Result<Vec<CommitInfo>> {
        let reads = stream::iter(versions).map(|version| read_commit_info(&self.location, version));
        reads.buffered(CONCURRENT_READS).try_collect().await
    }

    /// The last version committed at or before `timestamp`, in milliseconds since the epoch.
    ///
    /// A timestamp after the latest commit is an error, because a new commit could change the
    /// answer.
    pub async fn version_at(&self, timestamp: i64) -> Result<i64> {
        let timeline = self.reachable_timeline().await?;
        let last = timeline.commits.len() - 1;
        let (earliest, latest) = futures::try_join!(timeline.time_at(0), timeline.time_at(last))?;
        // File times may be later than the in-commit timestamps that follow them, as after copying
        // a table. So the two ranges of versions are searched separately, the newer one first.
        let boundary = timeline
            .commits
            .partition_point(|(version, _)| !timeline.is_in_commit(*version));
        for era in [boundary..last + 1, 0..boundary] {
            if timestamp <= latest
                && let Some(index) = timeline.last_at_or_before(timestamp, era).await?
            {
                return timeline.version_in_force(index, timestamp).await;
            }
        }
        Err(errors::timestamp_out_of_range(timestamp, earliest, latest))
    }

    /// The earliest timestamp that [`version_at`](Self::version_at) accepts.
    pub(super) async fn earliest_time(&self) -> Result<i64> {
        self.reachable_timeline().await?.time_at(0).await
    }

    /// The timeline of the versions that can still be rebuilt. It is never empty.
    async fn reachable_timeline(&self) -> Result<Timeline> {
        let mut timeline = Timeline::new(&*self.latest().await?).await?;
        let earliest = timeline.earliest_version;
        timeline.commits.retain(|(version, _)| *version >= earliest);
        match timeline.commits.is_empty() {
            true => Err(errors::missing_commit(&self.location, earliest)),
            false => Ok(timeline),
        }
    }
}

pub(super) struct Timeline {
    table: TableLocation,
    /// Each commit's version and adjusted file time, oldest first.
    pub commits: Vec<(i64, i64)>,
    earliest_version: i64,
    in_commit_from: Option<i64>,
}

impl Timeline {
    pub async fn new(latest: &Snapshot) -> Result<Self> {
        latest.table().check_commit_times()?;
        let listing = Listing::all(latest.location()).await?;
        let mut previous = i64::MIN;
        let commits = listing
            .commits
            .range(..=latest.version())
            .map(|(version, file)| {
                previous = file.last_modified.timestamp_millis().max(previous + 1);
                (*version, previous)
            });
        Ok(Self {
            table: latest.location().clone(),
            commits: commits.collect(),
            earliest_version: listing.earliest_version().unwrap_or(0),
            in_commit_from: latest.table().config().in_commit_timestamps_from,
        })
    }

    /// The time of the commit `version`, given its `commitInfo`.
    pub fn time_of(&self, version: i64, info: &CommitInfo) -> Result<i64> {
        if self.is_in_commit(version) {
            return info
                .in_commit_timestamp
                .ok_or_else(|| errors::missing_commit_timestamp(version));
        }
        self.file_time(version)
    }

    /// The adjusted modification time of a commit file. Fails if the commit is not in the log.
    pub fn file_time(&self, version: i64) -> Result<i64> {
        match self
            .commits
            .binary_search_by_key(&version, |(version, _)| *version)
        {
            Ok(index) => Ok(self.commits[index].1),
            Err(_) => Err(errors::missing_commit(&self.table, version)),
        }
    }

    fn is_in_commit(&self, version: i64) -> bool {
        self.in_commit_from.is_some_and(|first| version >= first)
    }

    pub async fn time_at(&self, index: usize) -> Result<i64> {
        match self.commits[index] {
            (version, _) if self.is_in_commit(version) => {
                self.time_of(version, &read_commit_info(&self.table, version).await?)
            }
            (_, file_time) => Ok(file_time),
        }
    }

    /// The version at `index`, the last listed commit at or before `timestamp`. Fails if the next
    /// version is missing from the log, since that commit might precede `timestamp` too.
    async fn version_in_force(&self, index: usize, timestamp: i64) -> Result<i64> {
        let version = self.commits[index].0;
        if index + 1 < self.commits.len()
            && let Err(gap) = self.file_time(version + 1)
            && self.time_at(index).await? < timestamp
        {
            return Err(gap);
        }
        Ok(version)
    }

    pub async fn last_at_or_before(
        &self,
        timestamp: i64,
        mut range: Range<usize>,
    ) -> Result<Option<usize>> {
        let mut found = None;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            if self.time_at(middle).await? <= timestamp {
                found = Some(middle);
                range.start = middle + 1;
            } else {
                range.end = middle;
            }
        }
        Ok(found)
    }
}
