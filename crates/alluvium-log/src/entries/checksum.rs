//! Version checksums: the `.crc` file beside a commit, with that version's totals, protocol and
//! metadata (PROTOCOL.md, "Version Checksum File").
//!
//! Spark trusts these files, so a wrong one is worse than none. We never build a snapshot from one,
//! and use them only to detect a log that has lost actions: see `snapshot::integrity`.

use std::collections::BTreeSet;
use std::fmt;

use alluvium_error::{Error, Result, err};
use object_store::{ObjectStoreExt, PutMode, PutOptions};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tally::{Tally, Totals};
use crate::entries::names;
use crate::storage::Expendable;
use crate::table::TableState;
use crate::table::properties::TRANSACTION_RETENTION;
use crate::{CommitInfo, DomainMetadata, Metadata, Protocol, TableLocation, Txn};

/// A parsed checksum file, from any writer. Only the file count and the table size are required.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checksum {
    #[serde(skip)]
    pub version: i64,
    table_size_bytes: i64,
    num_files: i64,
    num_deleted_records_opt: Option<i64>,
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    set_transactions: Option<Vec<Txn>>,
    domain_metadata: Option<Vec<DomainMetadata>>,
    all_files: Option<Vec<ListedFile>>,
}

#[derive(Deserialize)]
struct ListedFile {
    path: String,
}

impl Checksum {
    /// Returns `None` if the file is missing or unreadable. Checksums are optional and are written
    /// without an fsync, so neither is an error.
    pub async fn read(table: &TableLocation, version: i64) -> Option<Self> {
        if version < 0 {
            return None;
        }
        let file = table.store().get(&names::checksum(table, version)).await;
        let checksum = serde_json::from_slice(&file.ok()?.bytes().await.ok()?).ok()?;
        Some(Self {
            version,
            ..checksum
        })
    }

    pub fn tally(&self) -> Tally {
        Tally {
            totals: Totals {
                table_size_bytes: self.table_size_bytes,
                num_files: self.num_files,
            },
            deleted_rows: self.num_deleted_records_opt,
        }
    }

    /// Whether the checksum has a non-empty `allFiles`, and none of those files exists in the
    /// store.
    pub async fn lists_only_absent_files(&self, table: &TableLocation) -> Result<bool> {
        let files = self.all_files.as_deref().unwrap_or_default();
        for file in files {
            let file = table.resolve(&file.path)?;
            match file.store.head(&file.path).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => return Ok(found.map(|_| false)?),
            }
        }
        Ok(!files.is_empty())
    }

    pub fn into_state(self) -> TableState {
        let txns = self.set_transactions.into_iter().flatten();
        let domains = self.domain_metadata.into_iter().flatten();
        TableState {
            protocol: self.protocol,
            metadata: self.metadata,
            txns: txns.map(|txn| (txn.app_id.clone(), txn)).collect(),
            domains: domains.map(|set| (set.domain.clone(), set)).collect(),
        }
    }

    /// Describes, for an error message, the first way in which the recorded protocol, metadata,
    /// transaction identifiers or domains differ from the replayed ones.
    pub fn state_difference(
        &self,
        protocol: Option<&Protocol>,
        metadata: Option<&Metadata>,
        state: &TableState,
    ) -> Option<String> {
        if let Some(recorded) = &self.protocol
            && !protocol.is_some_and(|found| is_same_protocol(recorded, found))
        {
            return Some("another protocol than the log gives".to_owned());
        }
        if let Some(recorded) = &self.metadata
            && !metadata.is_some_and(|found| is_same_definition(recorded, found))
        {
            return Some("another schema or other properties than the log gives".to_owned());
        }
        // With `delta.setTransactionRetentionDuration`, a checkpoint may have dropped an expired
        // `txn`, so a missing one is no sign of damage.
        let forgets = metadata.is_some_and(|m| m.configuration.contains_key(TRANSACTION_RETENTION));
        for txn in self.set_transactions.iter().flatten() {
            let found = state.txns.get(&txn.app_id);
            if found.map_or(!forgets, |found| found.version != txn.version) {
                let (version, application) = (txn.version, &txn.app_id);
                return Some(format!(
                    "version {version} of the application '{application}', which the log lacks"
                ));
            }
        }
        let mut domains = self.domain_metadata.iter().flatten();
        let lacking =
            domains.find(|set| !set.removed && state.domains.get(&set.domain) != Some(set));
        lacking.map(|set| format!("metadata of the domain '{}' that the log lacks", set.domain))
    }

    pub fn mismatch(&self, table: &TableLocation, difference: String) -> Error {
        err!(
            DELTA_TXN_LOG_FAILED_INTEGRITY,
            "{} records {difference}. The commit {}, or a commit or checkpoint that it builds on, \
             has lost lines or was changed: put a sound copy in its place. To go on with the log \
             as it is, delete that .crc file and all later ones",
            table.describe(&names::checksum(table, self.version)),
            table.describe(&names::commit(table, self.version))
        )
        .caused_by(Mismatch)
    }
}

/// Ignores the order of features, and treats an empty list as no list: writers differ in both.
fn is_same_protocol(a: &Protocol, b: &Protocol) -> bool {
    fn set(features: &Option<Vec<String>>) -> BTreeSet<&String> {
        features.iter().flatten().collect()
    }
    (a.min_reader_version, a.min_writer_version) == (b.min_reader_version, b.min_writer_version)
        && set(&a.reader_features) == set(&b.reader_features)
        && set(&a.writer_features) == set(&b.writer_features)
}

/// Compares the fields that affect reads and writes. Schemas are compared as parsed JSON, because a
/// checkpoint's writer may have serialized the schema differently.
fn is_same_definition(a: &Metadata, b: &Metadata) -> bool {
    let schema = |of: &Metadata| serde_json::from_str::<Value>(&of.schema_string).ok();
    (&a.id, &a.partition_columns, &a.configuration)
        == (&b.id, &b.partition_columns, &b.configuration)
        && (a.schema_string == b.schema_string || schema(a) == schema(b))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NewChecksum<'a> {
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

pub(crate) async fn write(
    table: &TableLocation,
    version: i64,
    totals: Totals,
    info: &CommitInfo,
    (protocol, metadata): (&Protocol, &Metadata),
) -> Result<()> {
    let text = serde_json::to_vec(&NewChecksum {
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

/// Marks the failure of a version's own checksum file, among the other losses of the same class.
#[derive(Debug)]
pub(crate) struct Mismatch;

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the log disagrees with a checksum file")
    }
}

impl std::error::Error for Mismatch {}
