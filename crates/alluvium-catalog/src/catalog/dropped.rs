//! Dropping a table, in three steps:
//!
//! - Dropped: the name is free, and UNDROP can restore the table.
//! - Purged: the table cannot be restored, and its files may be deleted.
//! - Forgotten: the files are gone, and the entry is removed.
//!
//! A table is recorded as purged before any file is deleted, so after a crash the next caller finds
//! it and finishes the deletion.

use std::time::Duration;

use alluvium_error::{Result, class, err};
use async_trait::async_trait;
use uuid::Uuid;

use super::LogCatalog;
use crate::format::{Record, Table};
use crate::state::State;
use crate::{Entry, QualifiedName, Undropping};

/// How long a dropped table can be brought back.
pub const UNDROP_PERIOD: Duration = Duration::from_hours(7 * 24);

#[async_trait]
impl Undropping for LogCatalog {
    async fn dropped(&self, now_ms: u64) -> Result<Vec<Entry>> {
        self.read(|state| {
            restorable(state, now_ms)
                .into_iter()
                .map(|table| self.entry(table))
                .collect()
        })
        .await
    }

    async fn undrop(
        &self,
        wanted: &(dyn for<'n> Fn(Uuid, &'n QualifiedName) -> bool + Sync),
        now_ms: u64,
    ) -> Result<bool> {
        self.change(|state| {
            let mut tables = restorable(state, now_ms).into_iter();
            let Some(table) = tables.find(|table| wanted(table.id, &table.qualified_name())) else {
                return Ok((Vec::new(), false));
            };
            state
                .check_free(&table.qualified_name())
                .map_err(|error| match error.class() {
                    class::TABLE_OR_VIEW_ALREADY_EXISTS => err!(
                        TABLE_OR_VIEW_ALREADY_EXISTS,
                        "Another table is now named {}: rename that one first",
                        table.qualified_name()
                    ),
                    _ => error,
                })?;
            let restored = Table {
                dropped_ms: None,
                ..table.clone()
            };
            Ok((vec![Record::UpdateTable(restored)], true))
        })
        .await
    }

    async fn purged(&self, now_ms: u64) -> Result<Vec<Entry>> {
        self.change(|state| {
            let gone = state
                .tables
                .values()
                .filter(|table| table.purged || has_expired(table, now_ms));
            let expired = gone.clone().filter(|table| !table.purged);
            let records = expired.map(|table| {
                Record::UpdateTable(Table {
                    purged: true,
                    ..table.clone()
                })
            });
            Ok((
                records.collect(),
                gone.map(|table| self.entry(table)).collect(),
            ))
        })
        .await
    }

    async fn purged_now(&self, now_ms: u64) -> Result<Vec<Entry>> {
        self.read(|state| {
            let gone = state
                .tables
                .values()
                .filter(|table| table.purged || has_expired(table, now_ms));
            gone.map(|table| self.entry(table)).collect()
        })
        .await
    }

    async fn forget(&self, entry: &Entry) -> Result<()> {
        let location = |entry: &Entry| entry.content.folder().map(|folder| folder.location.clone());
        let folder = location(entry);
        self.change(|state| {
            let Some(table) = state.tables.get(&entry.id).filter(|table| table.purged) else {
                return Ok((Vec::new(), ()));
            };
            let mut others = state.tables.values().filter(|other| other.id != table.id);
            let is_shared = others.any(|other| location(&self.entry(other)) == folder);
            let loans = state
                .loans
                .values()
                .filter(|loan| !is_shared && Some(self.relocated(state, &loan.borrower)) == folder);
            let forgotten = Record::DropTable {
                id: table.id,
                dropped_ms: table.dropped_ms.unwrap_or(0),
            };
            Ok((
                loans
                    .map(|loan| Record::DropLoan { id: loan.id })
                    .chain([forgotten])
                    .collect(),
                (),
            ))
        })
        .await
    }
}

pub(super) fn drop_record(table: &Table, purged: bool, now_ms: u64) -> Record {
    match table.view {
        Some(_) => Record::DropTable {
            id: table.id,
            dropped_ms: now_ms,
        },
        None => Record::UpdateTable(Table {
            dropped_ms: Some(now_ms),
            purged,
            ..table.clone()
        }),
    }
}

fn has_expired(table: &Table, now_ms: u64) -> bool {
    let age = |dropped| Duration::from_millis(now_ms.saturating_sub(dropped));
    table
        .dropped_ms
        .is_some_and(|dropped| age(dropped) > UNDROP_PERIOD)
}

fn restorable(state: &State, now_ms: u64) -> Vec<&Table> {
    let is_restorable =
        |table: &&Table| table.dropped_ms.is_some() && !table.purged && !has_expired(table, now_ms);
    let mut tables: Vec<_> = state.tables.values().filter(is_restorable).collect();
    tables.sort_by_key(|table| std::cmp::Reverse((table.dropped_ms, table.created_ms)));
    tables
}
