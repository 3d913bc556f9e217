//! Conflict detection: decides whether a transaction may still commit after a concurrent commit,
//! the winner, took the version that it wanted.
//!
//! | the winner | the transaction fails if |
//! | --- | --- |
//! | changed the protocol or the metadata | always |
//! | added rows | one of the rows may match a predicate that the transaction read with |
//! | deleted rows from a file that was read | one of the rows may match such a predicate |
//! | changed a file that the transaction changes | [`rebase`](super::rebase) cannot combine them |
//! | wrote a `txn` or a domain | the transaction writes the same application id or domain |
//!
//! Under WriteSerializable, the rows of a blind append do not conflict, because the append can be
//! ordered after the transaction. That does not apply if the transaction changes the table's
//! definition, or if a later winner may have read those rows. A transaction that only rearranges
//! files, such as OPTIMIZE, never conflicts with added rows.

use std::collections::HashSet;

use alluvium_error::{Error, Result};

use super::overlap::Conflict;
use super::winner::Winner;
use super::{RowMatcher, Transaction, row_ids};
use crate::entries::json::read_commit_info;
use crate::storage::canonical_path;
use crate::{Action, Add, CommitInfo, IsolationLevel, TableDescriptor, TableLocation};

/// What a transaction read and what it writes.
#[derive(Default)]
pub(super) struct Footprint {
    pub isolation: IsolationLevel,
    /// Whether the transaction only adds files, and did not read the table.
    pub is_blind_append: bool,
    is_exclusive: bool,
    redefines_table: bool,
    read_whole_table: bool,
    matchers: Vec<RowMatcher>,
    /// The canonical paths of the files that may hold rows which the transaction read.
    read_files: HashSet<String>,
    app_ids: HashSet<String>,
    domains: HashSet<String>,
    /// Concurrent blind appends that are ordered after the transaction, oldest first.
    postponed: Vec<Append>,
}

struct Append {
    version: i64,
    info: CommitInfo,
    files: Vec<Add>,
}

impl Footprint {
    pub fn new(transaction: &Transaction, table: &TableDescriptor) -> Self {
        let mut footprint = Self {
            redefines_table: transaction.new_table.is_some(),
            is_exclusive: transaction.is_exclusive,
            ..Self::default()
        };
        for read in &transaction.reads {
            footprint.read_whole_table |= read.matches.is_none();
            footprint.matchers.extend(read.matches.clone());
            let paths = read
                .files
                .iter()
                .map(|path| canonical_path(path).into_owned());
            footprint.read_files.extend(paths);
        }
        let (mut changes_data, mut has_files, mut only_appends) = (false, false, true);
        for action in &transaction.actions {
            match action {
                Action::Add(add) => {
                    (changes_data, has_files) = (changes_data || add.data_change, true);
                    only_appends &= add.data_change;
                }
                Action::Remove(remove) => {
                    (changes_data, has_files) = (changes_data || remove.data_change, true);
                    only_appends = false;
                }
                Action::Txn(txn) => _ = footprint.app_ids.insert(txn.app_id.clone()),
                Action::DomainMetadata(domain) => {
                    _ = footprint.domains.insert(domain.domain.clone())
                }
                _ => {}
            }
        }
        footprint.is_blind_append =
            transaction.reads.is_empty() && only_appends && !footprint.is_exclusive;
        let only_rearranges = has_files && !changes_data && !footprint.redefines_table;
        footprint.isolation = if only_rearranges {
            IsolationLevel::SnapshotIsolation
        } else {
            table.config().isolation_level
        };
        footprint
    }

    /// Whether nothing but a change of protocol or metadata can stop the transaction.
    pub fn conflicts_only_with_definition(&self) -> bool {
        self.is_blind_append && self.app_ids.is_empty() && self.domains.is_empty()
    }

    /// Checks `winner` for every kind of conflict except changes to the same file, which
    /// [`rebase`](super::rebase) handles.
    pub async fn conflict(&mut self, winner: &Winner<'_>) -> Result<Option<Conflict>> {
        let state = &winner.actions.state;
        if state.changes_table() {
            // Even a protocol change alone conflicts: our files were written without whatever the
            // new protocol requires of writers.
            return Ok(Some(match state.metadata {
                Some(_) => Conflict::MetadataChanged,
                None => Conflict::ProtocolChanged,
            }));
        }
        if let Some(app_id) = state
            .txns
            .keys()
            .find(|app_id| self.app_ids.contains(*app_id))
        {
            return Ok(Some(Conflict::Transaction {
                app_id: app_id.clone(),
            }));
        }
        let is_ours =
            |domain: &&String| *domain != row_ids::DOMAIN && self.domains.contains(*domain);
        if let Some(domain) = state.domains.keys().find(is_ours) {
            return Ok(Some(Conflict::Domain {
                domain: domain.clone(),
            }));
        }
        if self.missed_rows(winner).await? {
            return Ok(Some(Conflict::Append));
        }
        if let Some(file) = self.read_deleted_rows(winner).await? {
            return Ok(Some(Conflict::DeleteRead { file }));
        }
        self.follow_moved_rows(winner);
        Ok(self.is_exclusive.then_some(Conflict::Write))
    }

    fn has_reads(&self) -> bool {
        self.read_whole_table || !self.matchers.is_empty()
    }

    async fn missed_rows(&mut self, winner: &Winner<'_>) -> Result<bool> {
        if self.isolation == IsolationLevel::SnapshotIsolation || !self.has_reads() {
            return Ok(false);
        }
        let files = winner.added_rows().await?;
        if self.isolation == IsolationLevel::WriteSerializable
            && winner.is_blind_append()
            && !self.redefines_table
        {
            let (version, info) = (winner.version, winner.info.clone());
            self.postponed.push(Append {
                version,
                info,
                files,
            });
            return Ok(false);
        }
        Ok(self.matches(files).await)
    }

    /// Rechecks the postponed blind appends that `winner` may have read.
    ///
    /// Such an append is ordered before `winner`, which is ordered before this transaction. So it
    /// can no longer be ordered after this transaction, and is a conflict if its rows match our
    /// predicates.
    pub async fn check_appends_seen_by(&mut self, winner: &Winner<'_>) -> Result<()> {
        if winner.is_blind_append() || !winner.changes_rows() {
            return Ok(());
        }
        let last = winner.info.read_version.unwrap_or(i64::MAX);
        let count = self
            .postponed
            .partition_point(|append| append.version <= last);
        let seen: Vec<_> = self.postponed.drain(..count).collect();
        for append in seen {
            if self.matches(append.files).await {
                return Err(conflict_error(
                    Conflict::Append,
                    append.version,
                    &append.info,
                ));
            }
        }
        Ok(())
    }

    async fn read_deleted_rows(&self, winner: &Winner<'_>) -> Result<Option<String>> {
        let was_read = |path: &str| {
            self.read_whole_table || self.read_files.contains(canonical_path(path).as_ref())
        };
        let removes = winner.actions.removes.iter();
        let removes: Vec<_> = removes
            .filter(|remove| remove.data_change && was_read(&remove.path))
            .collect();
        let mut deleted = Vec::new();
        for remove in &removes {
            match winner.deleted_rows(remove).await? {
                Some(rows) => deleted.push(rows),
                None => return Ok(Some(remove.path.clone())),
            }
        }
        let overlaps = self.matches(deleted).await;
        Ok(removes
            .first()
            .filter(|_| overlaps)
            .map(|remove| remove.path.clone()))
    }

    async fn matches(&self, files: Vec<Add>) -> bool {
        if files.is_empty() {
            return false;
        }
        for matcher in &self.matchers {
            if matcher(files.clone()).await {
                return true;
            }
        }
        self.read_whole_table
    }

    /// If `winner` compacted files that we read, adds its new files to the read set, so that a
    /// later delete from those is detected.
    fn follow_moved_rows(&mut self, winner: &Winner<'_>) {
        let was_read = |path: &str| self.read_files.contains(canonical_path(path).as_ref());
        if winner
            .actions
            .removes
            .iter()
            .any(|remove| was_read(&remove.path))
        {
            let moved = winner.actions.adds.iter().filter(|add| !add.data_change);
            self.read_files
                .extend(moved.map(|add| canonical_path(&add.path).into_owned()));
        }
    }
}

/// The error for a transaction that set out to create a table which now exists.
pub(super) async fn created_by_another(table: &TableLocation) -> Error {
    let winner = read_commit_info(table, 0).await.unwrap_or_default();
    conflict_error(Conflict::ProtocolChanged, 0, &winner)
}

pub(super) fn conflict_error(conflict: Conflict, version: i64, winner: &CommitInfo) -> Error {
    let operation = winner
        .operation
        .as_deref()
        .unwrap_or("an unnamed operation");
    let message = format!("{conflict} in version {version} ({operation}); run the statement again");
    Error::new(conflict.class(), message).lost_to(version)
}
