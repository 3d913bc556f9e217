//! Holds the file actions of a large commit as serialized JSON, which takes far less memory than
//! the action structs.
//!
//! Only an exclusive transaction can do this, because it is never rebased onto another commit: its
//! version, and so its row ids, are known in advance.

use alluvium_error::Result;
use bytes::Bytes;

use super::Transaction;
use super::row_ids::RowIds;
use crate::entries::json::write_line;
use crate::entries::sums::Sums;
use crate::{Action, Totals};

#[derive(Default)]
pub(super) struct Bulk {
    pub lines: Vec<Bytes>,
    pub actions: usize,
    pub sums: Sums,
    /// What the lines add to the table's totals.
    pub change: Totals,
    pub row_ids: Option<RowIds>,
}

impl Transaction {
    /// Like [`extend`](Self::extend), for up to millions of `add` and `remove` actions. Call
    /// [`set_table`](Self::set_table) first if the transaction changes the table's definition.
    pub fn extend_in_bulk(&mut self, actions: Vec<Action>) -> Result<()> {
        let (table, read) = (self.table()?, self.read.as_deref());
        let backfills = table.config().row_tracking
            && read.is_some_and(|read| !read.table().config().row_tracking);
        let change = self.bulk.change.after(&actions);
        let Some(change) = change.filter(|_| self.is_exclusive && !backfills) else {
            self.extend(actions);
            return Ok(());
        };
        self.validate(&table, &actions)?;
        if table.config().assigns_row_ids && self.bulk.row_ids.is_none() {
            let version = read.map_or(0, |read| read.version() + 1);
            self.bulk.row_ids = Some(RowIds::after(read, version)?);
        }
        let mut text = Vec::new();
        for action in &actions {
            self.bulk.sums.count(action);
            match (action, &mut self.bulk.row_ids) {
                (Action::Add(add), Some(row_ids)) => {
                    write_line(&mut text, &Action::Add(row_ids.assign(add)?))?
                }
                _ => write_line(&mut text, action)?,
            }
        }
        self.bulk.lines.push(text.into_boxed_slice().into());
        self.bulk.actions += actions.len();
        self.bulk.change = change;
        Ok(())
    }
}
