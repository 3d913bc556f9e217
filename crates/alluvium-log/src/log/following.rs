//! Reads a table commit by commit, as a streaming source does.

use std::ops::RangeInclusive;

use alluvium_error::{Class, Result, class};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;

use super::DeltaLog;
use crate::entries::names;
use crate::snapshot::read_commits;
use crate::{Add, CommitInfo};

/// The data changes of one commit. File actions with `dataChange = false` are left out.
#[derive(Debug)]
pub struct FollowedCommit {
    pub added: Vec<Add>,
    pub removed_files: usize,
    pub redefines_table: bool,
    pub info: CommitInfo,
}

impl DeltaLog {
    pub fn follow(
        &self,
        versions: RangeInclusive<i64>,
    ) -> BoxStream<'static, Result<FollowedCommit>> {
        let commits = read_commits(&self.location, versions).map_ok(|actions| FollowedCommit {
            info: actions.commit_info(),
            redefines_table: actions.state.metadata.is_some(),
            removed_files: actions
                .removes
                .iter()
                .filter(|file| file.data_change)
                .count(),
            added: actions
                .adds
                .into_iter()
                .filter(|file| file.data_change)
                .collect(),
        });
        commits.boxed()
    }

    /// Whether the commit file of `version` exists, at the cost of one request. Unlike
    /// [`Self::latest`], this does not detect a log that was cleaned up or replaced.
    pub async fn has_commit(&self, version: i64) -> Result<bool> {
        match self
            .location
            .store()
            .head(&names::commit(&self.location, version))
            .await
        {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    /// The first version committed at or after an instant.
    pub async fn first_version_from(&self, timestamp: i64) -> Result<i64> {
        const TOO_EARLY: Class = class::DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION;
        match self.version_at(timestamp).await {
            Err(error) if error.is(TOO_EARLY) => self.version_at(self.earliest_time().await?).await,
            Err(error) => Err(error),
            Ok(version) => match self.version_at(timestamp - 1).await {
                Err(error) if error.is(TOO_EARLY) => Ok(version),
                before => Ok(before? + 1),
            },
        }
    }
}
