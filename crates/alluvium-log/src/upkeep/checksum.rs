//! Version checksums (`.crc`): a version's totals, protocol and metadata, beside its commit.
//!
//! Spark trusts them, so a wrong one is worse than none. Ours are never used to rebuild a version,
//! only to notice that its log has lost files.

use futures::TryStreamExt;
use object_store::{ObjectStoreExt, PutMode, PutOptions};

use serde::{Deserialize, Serialize};

use crate::log::names;
use crate::storage::Expendable;
use crate::{Action, CommitInfo, Error, Metadata, Protocol, Result, Snapshot, TableLocation};

/// The live files of a version.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub table_size_bytes: i64,
    pub num_files: i64,
}

impl Totals {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            table_size_bytes: self.table_size_bytes.saturating_add(other.table_size_bytes),
            num_files: self.num_files + other.num_files,
        }
    }

    /// The totals after `actions`, unless some of them may add a file that is there already.
    pub(crate) fn after(mut self, actions: &[Action]) -> Option<Self> {
        let removes = actions
            .iter()
            .any(|action| matches!(action, Action::Remove(_)));
        for action in actions {
            let (files, bytes) = match action {
                Action::Add(add) => (add.data_change || removes).then_some((1, add.size))?,
                Action::Remove(remove) => (-1, -remove.size?),
                _ => continue,
            };
            self.num_files += files;
            self.table_size_bytes = self.table_size_bytes.checked_add(bytes)?;
        }
        Some(self)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Checksum<'a> {
    txn_id: &'a Option<String>,
    #[serde(flatten)]
    totals: Totals,
    num_metadata: u8,
    num_protocol: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_commit_timestamp_opt: Option<i64>,
    metadata: &'a Metadata,
    protocol: &'a Protocol,
}

/// A checksum is optional, so any fault in it means that there is none.
pub(crate) async fn read(table: &TableLocation, version: i64) -> Option<Totals> {
    let file = table
        .store()
        .get(&names::checksum(table, version))
        .await
        .ok()?;
    serde_json::from_slice(&file.bytes().await.ok()?).ok()
}

pub(crate) async fn write(
    table: &TableLocation,
    version: i64,
    totals: Totals,
    info: &CommitInfo,
    (protocol, metadata): (&Protocol, &Metadata),
) -> Result<()> {
    let text = serde_json::to_vec(&Checksum {
        txn_id: &info.txn_id,
        totals,
        num_metadata: 1,
        num_protocol: 1,
        in_commit_timestamp_opt: info.in_commit_timestamp,
        metadata,
        protocol,
    })?;
    let path = names::checksum(table, version);
    let mut options = PutOptions::from(PutMode::Create);
    options.extensions.insert(Expendable);
    table.store().put_opts(&path, text.into(), options).await?;
    Ok(())
}

impl Snapshot {
    /// Counts the live files.
    pub async fn totals(&self) -> Result<Totals> {
        let (mut totals, mut batches) = (Totals::default(), self.files());
        while let Some(batch) = batches.try_next().await? {
            for row in batch.live().set_indices() {
                totals.num_files += 1;
                totals.table_size_bytes = totals
                    .table_size_bytes
                    .saturating_add(batch.sizes().value(row));
            }
        }
        Ok(totals)
    }

    /// Fails if this version has a checksum, and other files than it says.
    pub async fn verify_checksum(&self) -> Result<()> {
        let Some(recorded) = read(self.location(), self.version()).await else {
            return Ok(());
        };
        match self.totals().await? {
            found if found == recorded => Ok(()),
            found => Err(Error::ChecksumMismatch {
                file: self
                    .location()
                    .describe(&names::checksum(self.location(), self.version())),
                recorded,
                found,
            }),
        }
    }
}
