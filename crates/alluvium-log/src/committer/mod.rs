//! The atomic step of a commit: deciding which writer gets the next version of a table.

mod put_if_absent;

use std::fmt::Debug;

use alluvium_error::Result;
use async_trait::async_trait;
use object_store::PutPayload;

pub use self::put_if_absent::PutIfAbsent;
use crate::{CommitInfo, TableLocation};

/// A serialized commit, offered as the table's version `version`.
#[derive(Debug, Clone)]
pub struct Proposal<'a> {
    pub version: i64,
    /// The lines of the commit file.
    pub text: PutPayload,
    /// The commit's `commitInfo`, whose `txnId` distinguishes it from rivals for the same version.
    pub info: &'a CommitInfo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Won,
    /// Another commit took the version. The transaction checks that commit for conflicts, and then
    /// proposes a later version.
    Lost,
}

#[async_trait]
pub trait Committer: Debug + Send + Sync {
    /// Tries to commit `proposal`. At most one proposal wins each version, across all processes.
    ///
    /// An error means that the proposal has not won and never will, unless its class is
    /// `DELTA_COMMIT_OUTCOME_UNKNOWN`.
    async fn propose(&self, table: &TableLocation, proposal: Proposal<'_>) -> Result<Verdict>;
}
