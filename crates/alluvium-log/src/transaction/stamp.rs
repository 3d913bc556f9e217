//! Serializes a commit. Its timestamps and row ids depend on the version that it gets, so each
//! attempt does this again.
//!
//! `commitInfo` is the first line, and an in-commit timestamp is later than that of the previous
//! commit (PROTOCOL.md, "Writer Requirements for In-Commit Timestamps").

use alluvium_error::Result;
use bytes::Bytes;
use object_store::PutPayload;

use super::Transaction;
use super::row_ids::RowIds;
use crate::entries::json::{ACTION_COUNT, write_line};
use crate::entries::sums::SUMS;
use crate::table::properties::{IN_COMMIT_TIMESTAMPS_SINCE, IN_COMMIT_TIMESTAMPS_VERSION};
use crate::{Action, CommitInfo, Metadata, Snapshot, TableDescriptor, Txn};

pub(super) struct Rendered {
    pub version: i64,
    pub text: PutPayload,
    pub info: CommitInfo,
    /// Set if the commit has new metadata.
    pub metadata: Option<Metadata>,
}

impl Transaction {
    /// Sets each `deletionTimestamp` to now, so that VACUUM's retention period starts at the
    /// commit, however long the statement ran. Bulk actions are already serialized, and keep their
    /// timestamps.
    pub(super) fn stamp_removes(&mut self) {
        let now = self.log.clock().now_millis();
        for action in &mut self.actions {
            if let Action::Remove(remove) = action {
                remove.deletion_timestamp = Some(now);
            }
        }
    }

    /// Serializes the transaction as the version after `previous`.
    pub(super) async fn render(
        &self,
        table: &TableDescriptor,
        mut info: CommitInfo,
        previous: Option<&Snapshot>,
    ) -> Result<Rendered> {
        let version = previous.map_or(0, |previous| previous.version() + 1);
        let mut now = self.log.clock().now_millis();
        if table.config().in_commit_timestamps_from.is_some() {
            if let Some(previous) = previous {
                now = now.max(previous.timestamp().await?.saturating_add(1));
            }
            info.in_commit_timestamp = Some(now);
        }
        info.timestamp = Some(now);

        let mut text = Vec::new();
        let mut count = self.bulk.actions + self.actions.len();
        let metadata =
            (self.new_table.as_ref()).map(|table| stamped_metadata(table, previous, now));
        if let Some(metadata) = &metadata {
            if self.changes_protocol() {
                write_line(&mut text, &Action::Protocol(table.protocol().clone()))?;
                count += 1;
            }
            write_line(&mut text, &Action::Metadata(metadata.clone()))?;
            count += 1;
        }
        let definition = Bytes::from(std::mem::take(&mut text));
        let fresh = table
            .config()
            .assigns_row_ids
            .then(|| RowIds::after(previous, version))
            .transpose()?;
        let mut row_ids = self.bulk.row_ids.clone().or(fresh);
        let mut sums = self.bulk.sums;
        for action in &self.actions {
            sums.count(action);
            match (action, &mut row_ids) {
                (Action::Add(add), Some(row_ids)) => {
                    write_line(&mut text, &Action::Add(row_ids.assign(add)?))?
                }
                (Action::Txn(txn), _) => {
                    write_line(
                        &mut text,
                        &Action::Txn(Txn {
                            last_updated: txn.last_updated.or(Some(now)),
                            ..txn.clone()
                        }),
                    )?;
                }
                _ => write_line(&mut text, action)?,
            }
        }
        if let Some(high_water_mark) = row_ids.and_then(RowIds::finish) {
            write_line(&mut text, &high_water_mark)?;
            count += 1;
        }
        info.other.insert(ACTION_COUNT.to_owned(), count.into());
        info.other
            .insert(SUMS.to_owned(), serde_json::to_value(sums)?);
        let mut first_line = Vec::new();
        write_line(&mut first_line, &Action::CommitInfo(info.clone()))?;
        let head = [first_line.into(), definition];
        let parts = head.into_iter().chain(self.bulk.lines.iter().cloned());
        let parts = parts
            .chain([Bytes::from(text)])
            .filter(|part| !part.is_empty());
        Ok(Rendered {
            version,
            text: parts.collect(),
            info,
            metadata,
        })
    }

    pub(super) fn changes_protocol(&self) -> bool {
        let old = self.read.as_ref().map(|read| read.table().protocol());
        self.new_table
            .as_ref()
            .is_some_and(|new| old != Some(new.protocol()))
    }
}

/// The metadata to commit: with `createdTime` for a new table, and with the version and time at
/// which in-commit timestamps were enabled on an existing one.
fn stamped_metadata(table: &TableDescriptor, previous: Option<&Snapshot>, now: i64) -> Metadata {
    let mut metadata = table.metadata().clone();
    let Some(previous) = previous else {
        metadata.created_time.get_or_insert(now);
        return metadata;
    };
    let has_timestamps =
        |table: &TableDescriptor| table.config().in_commit_timestamps_from.is_some();
    for (key, if_enabled_now) in [
        (IN_COMMIT_TIMESTAMPS_VERSION, previous.version() + 1),
        (IN_COMMIT_TIMESTAMPS_SINCE, now),
    ] {
        let value = match (has_timestamps(previous.table()), has_timestamps(table)) {
            (_, false) => None,
            (false, true) => Some(if_enabled_now.to_string()),
            (true, true) => previous.table().metadata().configuration.get(key).cloned(),
        };
        match value {
            Some(value) => metadata.configuration.insert(key.to_owned(), value),
            None => metadata.configuration.remove(key),
        };
    }
    metadata
}
