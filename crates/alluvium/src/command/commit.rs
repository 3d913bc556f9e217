//! What a command gathers for its commit: actions, reads and the history entry.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use alluvium_exec::external;
use alluvium_exec::scan::{ChangeFeedScan, DeltaScan};
use alluvium_log::{
    Action, Add, DeltaLog, Operation, ReadSet, Snapshot, TableDescriptor, Transaction,
};
use alluvium_spark::subquery_of;
use chrono::Utc;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::TryStreamExt;
use serde_json::json;

use crate::plan::Driver;
use crate::table::{Condition, Table};

pub(super) struct Commit {
    name: String,
    log: Arc<DeltaLog>,
    base: Option<Arc<Snapshot>>,
    new_table: Option<TableDescriptor>,
    actions: Vec<Action>,
    reads: Vec<ReadSet>,
    parameters: BTreeMap<String, String>,
    metrics: BTreeMap<String, String>,
    started: Instant,
}

impl Commit {
    /// `name` is the operation in the history. Without a `base`, the commit creates the table.
    pub fn new(name: &str, log: &Arc<DeltaLog>, base: Option<&Arc<Snapshot>>) -> Self {
        Self {
            name: name.to_owned(),
            log: Arc::clone(log),
            base: base.cloned(),
            new_table: None,
            actions: Vec::new(),
            reads: Vec::new(),
            parameters: BTreeMap::new(),
            metrics: BTreeMap::new(),
            started: Instant::now(),
        }
    }

    pub fn to(table: &Table, name: &str) -> Self {
        Self::new(name, &table.log, Some(&table.snapshot))
    }

    pub fn set_table(&mut self, table: TableDescriptor) {
        self.new_table = Some(table);
    }

    pub fn extend(&mut self, actions: Vec<Action>) {
        self.actions.extend(actions);
    }

    pub fn remove(&mut self, files: &[Add]) {
        let now = Utc::now().timestamp_millis();
        let removes = files.iter().map(|file| file.to_remove(now, true));
        self.actions.extend(removes.map(Action::Remove));
    }

    pub async fn remove_all(&mut self) -> Result<()> {
        let Some(base) = self.base.clone() else {
            return Ok(());
        };
        let mut batches = base.files();
        while let Some(batch) = batches.try_next().await.map_err(external)? {
            self.remove(&batch.live_adds().map_err(external)?);
        }
        self.read_all();
        Ok(())
    }

    pub fn read(&mut self, read: ReadSet) {
        self.reads.push(read);
    }

    pub fn read_all(&mut self) {
        self.read(ReadSet::default());
    }

    /// Records a read of the whole table if `plan` scans it: a write that depends on the
    /// table's own rows is no blind append.
    pub fn read_through(&mut self, plan: &LogicalPlan) -> Result<()> {
        let Some(base) = &self.base else {
            return Ok(());
        };
        let id = &base.table().metadata().id;
        let scanned = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Ok(provider) = source_as_provider(&scan.source)
                && scanned_table(provider.as_ref()).is_some_and(|table| table.metadata().id == *id)
            {
                return Ok(TreeNodeRecursion::Stop);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if scanned == TreeNodeRecursion::Stop {
            self.read_all();
        }
        Ok(())
    }

    /// Like [`read_through`](Self::read_through), for the subqueries of expressions.
    pub fn read_through_exprs<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<()> {
        for expr in exprs {
            expr.apply(|expr| {
                if let Some(query) = subquery_of(expr) {
                    self.read_through(&query.subquery)?;
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(())
    }

    pub fn parameter(&mut self, name: &str, value: impl ToString) {
        self.parameters.insert(name.to_owned(), value.to_string());
    }

    pub fn predicate(&mut self, condition: Option<&Condition>) {
        let texts = Vec::from_iter(condition.map(|condition| &condition.sql));
        self.parameter("predicate", json!(texts));
    }

    pub fn metrics<'a>(&mut self, metrics: impl IntoIterator<Item = (&'a str, u64)>) {
        let entries = metrics
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_string()));
        self.metrics.extend(entries);
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// The times of a command that chose its files by `scanned_ms`, and has rewritten them since.
    pub fn time_metrics(&mut self, scanned_ms: u64) {
        let total = self.elapsed_ms();
        self.metrics([
            ("executionTimeMs", total),
            ("scanTimeMs", scanned_ms),
            ("rewriteTimeMs", total - scanned_ms),
        ]);
    }

    pub fn files(&self) -> FileCounts {
        FileCounts::of(&self.actions)
    }

    /// Commits, unless nothing changed.
    pub async fn finish(self, driver: &Driver) -> Result<()> {
        if self.actions.is_empty() && self.new_table.is_none() {
            return Ok(());
        }
        let mut transaction = Transaction::new(self.log, self.base);
        if let Some(table) = self.new_table {
            transaction.set_table(table);
        }
        transaction.extend(self.actions);
        for read in self.reads {
            transaction.record_read(read);
        }
        let operation = Operation {
            name: self.name,
            parameters: self.parameters,
            metrics: self.metrics,
            user_metadata: driver.session.settings().user_metadata().map(str::to_owned),
        };
        transaction.commit(operation).await.map_err(external)?;
        Ok(())
    }
}

fn scanned_table(provider: &dyn TableProvider) -> Option<&TableDescriptor> {
    match provider.downcast_ref::<DeltaScan>() {
        Some(scan) => Some(scan.snapshot().table()),
        None => provider.downcast_ref().map(ChangeFeedScan::table),
    }
}

/// A file that only gets a new deletion vector counts as neither added nor removed.
#[derive(Debug, Default)]
pub(super) struct FileCounts {
    pub added: u64,
    pub added_bytes: u64,
    pub removed: u64,
    pub removed_bytes: u64,
    pub change_files: u64,
    pub change_bytes: u64,
    pub vectors_added: u64,
    pub vectors_removed: u64,
    pub vectors_updated: u64,
}

impl FileCounts {
    fn of(actions: &[Action]) -> Self {
        let mut counts = Self::default();
        let mut kept = HashSet::new();
        for action in actions {
            match action {
                Action::Add(add) if add.deletion_vector.is_some() => {
                    counts.vectors_added += 1;
                    kept.insert(&add.path);
                }
                Action::Add(add) => {
                    counts.added += 1;
                    counts.added_bytes += add.size.unsigned_abs();
                }
                Action::Cdc(changes) => {
                    counts.change_files += 1;
                    counts.change_bytes += changes.size.unsigned_abs();
                }
                _ => {}
            }
        }
        for action in actions {
            let Action::Remove(remove) = action else {
                continue;
            };
            let had_vector = u64::from(remove.deletion_vector.is_some());
            counts.vectors_removed += had_vector;
            if kept.contains(&remove.path) {
                counts.vectors_updated += had_vector;
            } else {
                counts.removed += 1;
                counts.removed_bytes += remove.size.unwrap_or(0).unsigned_abs();
            }
        }
        counts
    }

    pub fn write_metrics(&self, rows: u64) -> [(&'static str, u64); 3] {
        [
            ("numFiles", self.added),
            ("numOutputRows", rows),
            ("numOutputBytes", self.added_bytes),
        ]
    }

    pub fn removal_metrics(&self) -> [(&'static str, u64); 2] {
        [
            ("numRemovedFiles", self.removed),
            ("numRemovedBytes", self.removed_bytes),
        ]
    }

    /// The metrics that DELETE and UPDATE share.
    pub fn change_metrics(
        &self,
        copied_rows: u64,
    ) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let own = [
            ("numCopiedRows", copied_rows),
            ("numAddedFiles", self.added),
            ("numAddedBytes", self.added_bytes),
            ("numAddedChangeFiles", self.change_files),
            ("numDeletionVectorsAdded", self.vectors_added),
            ("numDeletionVectorsRemoved", self.vectors_removed),
            ("numDeletionVectorsUpdated", self.vectors_updated),
        ];
        own.into_iter().chain(self.removal_metrics())
    }
}
