//! Who decides which commit becomes the next version of a table.

mod put_if_absent;

use std::fmt::Debug;

use alluvium_error::Result;
use async_trait::async_trait;
use object_store::PutPayload;

pub use self::put_if_absent::PutIfAbsent;
use crate::{CommitInfo, TableLocation};

/// A commit that asks to be one version.
#[derive(Debug, Clone)]
pub struct Proposal<'a> {
    pub version: i64,
    /// The lines of the commit file.
    pub text: PutPayload,
    /// Its `txnId` tells this commit from any other of the same version.
    pub info: &'a CommitInfo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Won,
    /// Another commit has the version. The transaction checks it for conflicts, and asks again.
    Lost,
}

#[async_trait]
pub trait Committer: Debug + Send + Sync {
    /// Gives a version to at most one proposal, whichever process makes it.
    ///
    /// An error means that the proposal has not won and never will, unless its class is
    /// `DELTA_COMMIT_OUTCOME_UNKNOWN`.
    async fn propose(&self, table: &TableLocation, proposal: Proposal<'_>) -> Result<Verdict>;
}
