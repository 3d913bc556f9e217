//! A snapshot as an open transaction sees it: a committed version, and its own changes on top.

use std::sync::Arc;

use super::{FileSet, Run, Snapshot};
use crate::{Add, FileBatch, Remove, TableDescriptor};

impl Snapshot {
    /// A read-only view of this snapshot after one more statement. It keeps the number of the
    /// committed version.
    pub(crate) fn with_uncommitted(
        &self,
        table: Arc<TableDescriptor>,
        adds: &[Add],
        removes: Vec<Remove>,
    ) -> Self {
        let (committed, mut runs) = match &self.files.committed {
            Some(committed) => (committed, self.files.runs.clone()),
            None => (&self.files, Vec::new()),
        };
        runs.push(Arc::new(Run {
            adds: FileBatch::from_adds(adds),
            removes,
        }));
        let mut files = FileSet::new(self.location().clone(), self.version(), &table, None, runs);
        files.committed = Some(Arc::clone(committed));
        Self {
            files: Arc::new(files),
            ..self.redefined(table)
        }
    }

    /// Whether this shows changes of an open transaction, which its version does not have.
    pub fn has_uncommitted(&self) -> bool {
        self.files.committed.is_some()
    }
}
