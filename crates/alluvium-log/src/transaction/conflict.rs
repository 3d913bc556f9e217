//! Decides whether a transaction may still commit after another one won the race.
//!
//! | the winner | the loser fails if |
//! | --- | --- |
//! | changed the protocol or the metadata | always |
//! | added data | it read where those rows lie; under WriteSerializable a blind append is excused, unless the loser redefines the table |
//! | removed a file | it read that file or the whole table, or removes that file too |
//! | recorded a `txn` or a domain | it records the same one |

use std::collections::HashSet;

use super::{FileMatcher, Transaction, row_ids};
use crate::log::json::{Actions, read_commit_info};
use crate::storage::canonical_path;
use crate::{
    Action, Add, CommitInfo, Conflict, Error, IsolationLevel, Result, TableDescriptor,
    TableLocation,
};

/// What a transaction read and what it writes.
#[derive(Default)]
pub(super) struct Footprint {
    pub isolation: IsolationLevel,
    /// It only adds files, and did not read the table.
    pub is_blind_append: bool,
    redefines_table: bool,
    read_whole_table: bool,
    matchers: Vec<FileMatcher>,
    read_files: HashSet<String>,
    removed_files: HashSet<String>,
    app_ids: HashSet<String>,
    domains: HashSet<String>,
}

impl Footprint {
    pub fn new(transaction: &Transaction, table: &TableDescriptor) -> Self {
        let mut footprint = Self {
            redefines_table: transaction.new_table.is_some(),
            ..Self::default()
        };
        for read in &transaction.reads {
            footprint.read_whole_table |= read.matches.is_none();
            footprint.matchers.extend(read.matches.clone());
            footprint.read_files.extend(
                read.files
                    .iter()
                    .map(|path| canonical_path(path).into_owned()),
            );
        }
        let (mut changes_data, mut has_files) = (false, false);
        for action in &transaction.actions {
            match action {
                Action::Add(add) => {
                    (changes_data, has_files) = (changes_data || add.data_change, true)
                }
                Action::Remove(remove) => {
                    (changes_data, has_files) = (changes_data || remove.data_change, true);
                    footprint
                        .removed_files
                        .insert(canonical_path(&remove.path).into_owned());
                }
                Action::Txn(txn) => _ = footprint.app_ids.insert(txn.app_id.clone()),
                Action::DomainMetadata(domain) => {
                    _ = footprint.domains.insert(domain.domain.clone())
                }
                _ => {}
            }
        }
        footprint.is_blind_append =
            transaction.reads.is_empty() && footprint.removed_files.is_empty();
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

    pub fn check(&self, version: i64, winner: &Actions) -> Result<()> {
        let info = winner.commit_info();
        match self.conflict(winner, &info) {
            Some(conflict) => Err(conflict_error(conflict, version, info)),
            None => Ok(()),
        }
    }

    fn conflict(&self, winner: &Actions, info: &CommitInfo) -> Option<Conflict> {
        let state = &winner.state;
        if state.changes_table() {
            // Our files were written for the old protocol, whose duties may have been fewer.
            return Some(if state.metadata.is_some() {
                Conflict::MetadataChanged
            } else {
                Conflict::ProtocolChanged
            });
        }
        if self.missed_rows(winner, info) {
            return Some(Conflict::Append);
        }
        let removed = |hits: &dyn Fn(&str) -> bool| {
            winner
                .removes
                .iter()
                .find(|remove| hits(&canonical_path(&remove.path)))
                .map(|remove| remove.path.clone())
        };
        if let Some(file) = removed(&|path| self.read_whole_table || self.read_files.contains(path))
        {
            return Some(Conflict::DeleteRead { file });
        }
        if let Some(file) = removed(&|path| self.removed_files.contains(path)) {
            return Some(Conflict::DeleteDelete { file });
        }
        if let Some(file) = self.given_row_ids(winner) {
            return Some(Conflict::DeleteRead { file });
        }
        if let Some(app_id) = state
            .txns
            .keys()
            .find(|app_id| self.app_ids.contains(*app_id))
        {
            return Some(Conflict::Transaction {
                app_id: app_id.clone(),
            });
        }
        let domain = state
            .domains
            .keys()
            .find(|domain| *domain != row_ids::DOMAIN && self.domains.contains(*domain))?;
        Some(Conflict::Domain {
            domain: domain.clone(),
        })
    }

    fn missed_rows(&self, winner: &Actions, info: &CommitInfo) -> bool {
        let excused = match self.isolation {
            IsolationLevel::Serializable => false,
            IsolationLevel::WriteSerializable => {
                info.is_blind_append == Some(true)
                    && winner.removes.is_empty()
                    && !self.redefines_table
            }
            IsolationLevel::SnapshotIsolation => true,
        };
        if excused || self.is_blind_append {
            return false;
        }
        let added: Vec<Add> = winner
            .adds
            .iter()
            .filter(|add| add.data_change)
            .cloned()
            .collect();
        !added.is_empty()
            && (self.read_whole_table || self.matchers.iter().any(|matches| matches(&added)))
    }

    /// A file that we remove, and that the winner added again without removing it: a backfill of
    /// row ids does so, and our new action for the file would undo it.
    fn given_row_ids(&self, winner: &Actions) -> Option<String> {
        let mut backfilled = winner.adds.iter().filter(|add| add.base_row_id.is_some());
        backfilled
            .find(|add| {
                self.removed_files
                    .contains(canonical_path(&add.path).as_ref())
            })
            .map(|add| add.path.clone())
    }
}

/// The error for a transaction that set out to create a table which now exists.
pub(super) async fn created_by_another(table: &TableLocation) -> Error {
    conflict_error(
        Conflict::ProtocolChanged,
        0,
        read_commit_info(table, 0).await.unwrap_or_default(),
    )
}

fn conflict_error(conflict: Conflict, version: i64, winner: CommitInfo) -> Error {
    Error::Conflict {
        conflict,
        version,
        operation: winner
            .operation
            .unwrap_or_else(|| "an unnamed operation".to_owned()),
    }
}
