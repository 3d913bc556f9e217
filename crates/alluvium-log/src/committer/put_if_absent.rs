//! Commits by creating the version's commit file with put-if-absent.
//!
//! A failed put may still have been applied: a store's client may retry a request whose response
//! was lost, and then be told that the file exists. So after an error the file is read back, and
//! its `txnId` shows whether the commit is ours.

use std::time::Duration;

use alluvium_error::{Result, class};
use async_trait::async_trait;
use object_store::{Error as StoreError, PutMode};

use super::{Committer, Proposal, Verdict};
use crate::entries::json::read_commit_info;
use crate::entries::names;
use crate::storage::is_unsynced;
use crate::{TableLocation, errors};

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(20);

/// Commits by put-if-absent in `_delta_log`. PROTOCOL.md, "Creation of New Log Entries": a writer
/// never overwrites an entry.
#[derive(Debug)]
pub struct PutIfAbsent;

#[async_trait]
impl Committer for PutIfAbsent {
    async fn propose(&self, table: &TableLocation, proposal: Proposal<'_>) -> Result<Verdict> {
        let Proposal {
            version,
            text,
            info: ours,
        } = proposal;
        let path = names::commit(table, version);
        let unknown = |error: StoreError| errors::commit_outcome_unknown(version, error);
        let mut attempt = 1;
        loop {
            let error = match table
                .store()
                .put_opts(&path, text.clone(), PutMode::Create.into())
                .await
            {
                Ok(_) => return Ok(Verdict::Won),
                Err(error) if is_unsynced(&error) => return Err(unknown(error)),
                Err(error) if attempt == 1 && is_refusal(&error) => return Err(error.into()),
                Err(error) => error,
            };
            let is_absent = match read_commit_info(table, version).await {
                Ok(found) if found.txn_id == ours.txn_id => return Ok(Verdict::Won),
                Ok(_) => return Ok(Verdict::Lost),
                Err(error) if error.is(class::DELTA_DAMAGED_COMMIT) => return Ok(Verdict::Lost),
                Err(error) => errors::is_absent(&error),
            };
            // Retry the same version only: a delayed request could still create this file, and a commit
            // at a later version would then be a duplicate. A local disk has no delayed requests, so
            // there an absent file means that the put failed.
            if is_absent && table.is_local() {
                return Err(error.into());
            }
            if attempt == ATTEMPTS {
                return Err(unknown(error));
            }
            tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(attempt - 1)).await;
            attempt += 1;
        }
    }
}

fn is_refusal(error: &StoreError) -> bool {
    matches!(
        error,
        StoreError::NotImplemented { .. }
            | StoreError::NotSupported { .. }
            | StoreError::PermissionDenied { .. }
            | StoreError::Unauthenticated { .. }
    )
}
