//! The table that a transaction writes: its statements' commits, gathered into one.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_error::bail;
use alluvium_log::{Action, Draft, FileLocation, ReadSet, TableLocation};
use alluvium_warehouse::settings::{Settings, USER_METADATA};
use datafusion::error::Result;
use serde_json::Map;
use url::Url;

use super::scratch::Scratch;
use super::{Commit, Metric, Operation};
use crate::table::Table;

pub struct Written {
    /// At the committed version that the transaction started from.
    pub table: Table,
    pub draft: Draft,
    pub(crate) folder: Url,
    pub(super) files: Scratch,
    /// Whether a query that reads `files` may outlive the transaction.
    pub(super) may_be_read: bool,
    reads: Vec<ReadSet>,
    /// The statements that have changed something.
    statements: usize,
    /// What the last of them would have recorded in the history.
    last: Option<Entry>,
    user_metadata: Option<String>,
}

struct Entry {
    operation: Operation,
    parameters: BTreeMap<String, String>,
    metrics: BTreeMap<Metric, u64>,
}

impl Written {
    pub(super) fn new(table: &Table, folder: Url) -> Self {
        Self {
            table: table.clone(),
            draft: Draft::new(Arc::clone(&table.snapshot)),
            folder,
            files: Scratch::default(),
            may_be_read: false,
            reads: Vec::new(),
            statements: 0,
            last: None,
            user_metadata: None,
        }
    }

    pub fn has_several_statements(&self) -> bool {
        self.statements > 1
    }

    pub(super) fn stage(&mut self, mut commit: Commit, settings: &Settings) -> Result<()> {
        self.files.extend(std::mem::take(&mut commit.written));
        if !(commit.base()).is_some_and(|base| Arc::ptr_eq(base, self.draft.snapshot())) {
            bail!(
                TRANSACTION_NOT_SUPPORTED::CONCURRENT_STATEMENTS,
                "another statement of this transaction changed {} while this one ran; run them \
                 one after the other",
                self.table.id
            );
        }
        // A statement that changed nothing may have decided so by what it read.
        self.reads.extend_from_slice(commit.transaction.reads());
        if commit.is_empty() {
            return Ok(());
        }
        self.statements += 1;
        if let Some(text) = settings.get(USER_METADATA) {
            self.user_metadata = Some(text.to_owned());
        }
        self.last = Some(Entry {
            operation: commit.operation(),
            parameters: commit.parameters,
            metrics: commit.metrics,
        });
        Ok(self.draft.apply(commit.actions, commit.new_table)?)
    }

    /// Has the files that `actions` add deleted with the transaction's others, if it comes to that.
    pub fn track(&mut self, actions: &[Action]) {
        let table = self.table.log.location();
        let files = actions.iter().flat_map(|action| files_of(action, table));
        self.files.extend(files);
    }

    /// The single commit, and the files that it does not need.
    pub(crate) fn into_commit(mut self) -> (Commit, Scratch) {
        let only = self.last.filter(|_| self.statements == 1);
        let operation = only
            .as_ref()
            .map_or(Operation::Transaction, |only| only.operation);
        let mut commit = Commit::to(&self.table, operation);
        commit.extend(self.draft.actions());
        if let Some(table) = self.draft.new_table() {
            commit.set_table(table.as_ref().clone());
        }
        self.reads.into_iter().for_each(|read| commit.read(read));
        match only {
            Some(only) => (commit.parameters, commit.metrics) = (only.parameters, only.metrics),
            None => {
                let files = commit.files();
                commit.parameter("numStatements", self.statements);
                commit.metrics(files.removal_metrics());
                commit.metrics([
                    (Metric::NumAddedFiles, files.added),
                    (Metric::NumAddedBytes, files.added_bytes),
                    (Metric::NumAddedChangeFiles, files.change_files),
                    (Metric::NumDeletionVectorsAdded, files.vectors_added),
                ]);
            }
        }
        let note = |text: String| ("userMetadata".to_owned(), text.into());
        commit.note(Map::from_iter(self.user_metadata.map(note)));

        let table = self.table.log.location();
        let needed = (commit.actions.iter()).flat_map(|action| files_of(action, table));
        commit.written = needed.filter_map(|file| self.files.take(&file)).collect();
        if self.may_be_read {
            self.files.spare();
        }
        (commit, self.files)
    }
}

/// The files that `action` makes a part of the table.
fn files_of(action: &Action, table: &TableLocation) -> impl Iterator<Item = FileLocation> + use<> {
    let (path, vector) = match action {
        Action::Add(file) => (Some(&file.path), file.deletion_vector.as_ref()),
        Action::Cdc(file) => (Some(&file.path), None),
        _ => (None, None),
    };
    let data = path.and_then(|path| table.resolve(path).ok());
    data.into_iter()
        .chain(vector.and_then(|vector| vector.file(table).ok()?))
}
