//! The net effect of several statements on one table, as the actions of a single commit.
//!
//! A commit may hold only one `add` and one `remove` for a path (PROTOCOL.md, "Action
//! Reconciliation"), so the steps between the first state and the last must not show:
//!
//! | the statements | the commit |
//! | --- | --- |
//! | add a file, and remove it | nothing |
//! | add a file, and give it a deletion vector | one `add`, with that vector |
//! | give an old file one vector after another | a `remove` of the file as it was, and an `add` with the last vector |

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alluvium_error::{Result, bail};

use crate::log::{cdc_file, difference};
use crate::storage::canonical_path;
use crate::{
    Action, Add, Cdc, ChangeFeed, ChangeFile, CommitChanges, Remove, Snapshot, TableDescriptor, Txn,
};

/// The changes that a transaction has made to a table so far.
#[derive(Debug)]
pub struct Draft {
    base: Arc<Snapshot>,
    current: Arc<Snapshot>,
    /// By canonical path, each with its place in the order of writing.
    adds: HashMap<String, (usize, Add)>,
    added: usize,
    /// The files of `base` that are gone or have another vector, by canonical path.
    removes: BTreeMap<String, Remove>,
    txns: BTreeMap<String, Txn>,
    cdcs: Vec<Cdc>,
    /// The change feed of each statement, if the table has one.
    changes: Vec<CommitChanges>,
    revisits_rows: bool,
}

impl Draft {
    pub fn new(base: Arc<Snapshot>) -> Self {
        Self {
            current: Arc::clone(&base),
            base,
            adds: HashMap::new(),
            added: 0,
            removes: BTreeMap::new(),
            txns: BTreeMap::new(),
            cdcs: Vec::new(),
            changes: Vec::new(),
            revisits_rows: false,
        }
    }

    /// The committed version that the changes apply to.
    pub fn base(&self) -> &Arc<Snapshot> {
        &self.base
    }

    /// The table with the changes so far.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.current
    }

    /// The table's definition, if a statement has changed it.
    pub fn new_table(&self) -> Option<&Arc<TableDescriptor>> {
        Some(self.current.table()).filter(|table| !Arc::ptr_eq(table, self.base.table()))
    }

    /// Adds the actions of a statement that has read [`Self::snapshot`].
    pub fn apply(&mut self, actions: Vec<Action>, table: Option<TableDescriptor>) -> Result<()> {
        let (mut adds, mut removes, mut cdcs) = (Vec::new(), Vec::new(), Vec::new());
        for action in actions {
            match action {
                Action::Add(add) => adds.push(add),
                Action::Remove(remove) => removes.push(remove),
                Action::Cdc(cdc) => cdcs.push(cdc),
                Action::Txn(txn) => self.note_txn(txn),
                other => bail!(INTERNAL_ERROR, "a transaction cannot hold {other:?}"),
            }
        }
        if adds.is_empty() && removes.is_empty() && table.is_none() {
            return Ok(());
        }
        let table = table.map_or_else(|| Arc::clone(self.current.table()), Arc::new);
        if table.config().change_data_feed {
            self.changes.push(CommitChanges {
                version: self.base.version() + 1,
                timestamp: 0,
                files: changed_rows(&adds, &removes, &cdcs),
            });
        }
        self.cdcs.extend(cdcs);
        self.revisits_rows |= removes.iter().any(|remove| self.is_new(&remove.path));
        self.current = Arc::new(self.current.with_uncommitted(table, &adds, removes.clone()));
        self.replace_files(removes, adds);
        Ok(())
    }

    fn note_txn(&mut self, txn: Txn) {
        let known = self.txns.get(&txn.app_id);
        if known.is_none_or(|known| known.version < txn.version) {
            self.txns.insert(txn.app_id.clone(), txn);
        }
    }

    /// Changes the commit's files alone, and neither the snapshot nor the change feed.
    pub fn replace_files(&mut self, removes: Vec<Remove>, adds: Vec<Add>) {
        for remove in removes {
            let path = canonical_path(&remove.path).into_owned();
            if self.adds.remove(&path).is_none() {
                self.removes.insert(path, remove);
            }
        }
        for add in adds {
            self.added += 1;
            self.adds
                .insert(canonical_path(&add.path).into_owned(), (self.added, add));
        }
    }

    fn is_new(&self, path: &str) -> bool {
        let path = canonical_path(path);
        self.adds.contains_key(path.as_ref()) && !self.removes.contains_key(path.as_ref())
    }

    fn adds(&self) -> impl Iterator<Item = &Add> {
        let mut adds = Vec::from_iter(self.adds.values());
        adds.sort_unstable_by_key(|(place, _)| *place);
        adds.into_iter().map(|(_, add)| add)
    }

    /// The live data files that the transaction has written, oldest first.
    pub fn new_files(&self) -> Vec<Add> {
        let new = self.adds().filter(|add| self.is_new(&add.path));
        new.cloned().collect()
    }

    /// The changes of all statements, if they need new change data files.
    ///
    /// That is so if one of several statements wrote such a file, as readers then ignore the
    /// commit's other actions (PROTOCOL.md, "Reader Requirements for AddCDCFile").
    pub fn unwritten_feed(&self) -> Option<ChangeFeed> {
        (self.changes.len() > 1 && !self.cdcs.is_empty()).then(|| ChangeFeed {
            table: Arc::clone(self.current.table()),
            commits: self.changes.clone(),
        })
    }

    /// Whether a statement may have changed a row that an earlier one wrote.
    pub fn revisits_rows(&self) -> bool {
        self.revisits_rows
    }

    /// Replaces the statements' change data files. If there is none, the statements have undone
    /// each other, and the table keeps the files that it had.
    pub fn set_feed(&mut self, files: Vec<Cdc>) {
        if files.is_empty() {
            self.adds.clear();
            self.removes.clear();
        }
        self.cdcs = files;
    }

    pub fn actions(&self) -> Vec<Action> {
        let txns = self.txns.values().cloned().map(Action::Txn);
        txns.chain(self.removes.values().cloned().map(Action::Remove))
            .chain(self.adds().cloned().map(Action::Add))
            .chain(self.cdcs.iter().cloned().map(Action::Cdc))
            .collect()
    }
}

fn changed_rows(adds: &[Add], removes: &[Remove], cdcs: &[Cdc]) -> Vec<ChangeFile> {
    if !cdcs.is_empty() {
        return cdcs.iter().cloned().map(cdc_file).collect();
    }
    let removed = removes.iter().cloned().map(Remove::into_add);
    difference(removed.collect(), adds.to_vec())
}
