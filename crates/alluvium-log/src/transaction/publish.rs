//! Claims a version by creating its commit file, and finds out what happened when that fails.
//!
//! No error proves that the put did not land: a store's client may retry a request whose reply was
//! lost, and then be told that the file exists. The `txnId` in the file settles whose it is.

use std::time::Duration;

use alluvium_error::{Result, class};
use object_store::{Error as StoreError, PutMode, PutPayload};

use crate::log::json::read_commit_info;
use crate::log::names;
use crate::storage::is_unsynced;
use crate::{CommitInfo, TableLocation, errors};

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(20);

pub(super) enum Outcome {
    Won,
    Lost,
}

pub(super) async fn publish(
    table: &TableLocation,
    version: i64,
    text: PutPayload,
    ours: &CommitInfo,
) -> Result<Outcome> {
    let path = names::commit(table, version);
    let unknown = |error: StoreError| errors::commit_outcome_unknown(version, error);
    let mut attempt = 1;
    loop {
        let error = match table
            .store()
            .put_opts(&path, text.clone(), PutMode::Create.into())
            .await
        {
            Ok(_) => return Ok(Outcome::Won),
            Err(error) if is_unsynced(&error) => return Err(unknown(error)),
            Err(error) if attempt == 1 && is_refusal(&error) => return Err(error.into()),
            Err(error) => error,
        };
        let is_absent = match read_commit_info(table, version).await {
            Ok(found) if found.txn_id == ours.txn_id => return Ok(Outcome::Won),
            Ok(_) => return Ok(Outcome::Lost),
            Err(error) if error.is(class::DELTA_DAMAGED_COMMIT) => return Ok(Outcome::Lost),
            Err(error) => errors::is_absent(&error),
        };
        // Only the same version may be tried again, as a delayed request could still land there.
        // On a local disk nothing is delayed, and so what is absent has failed for good.
        if is_absent && table.url().scheme() == "file" {
            return Err(error.into());
        }
        if attempt == ATTEMPTS {
            return Err(unknown(error));
        }
        tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(attempt - 1)).await;
        attempt += 1;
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
