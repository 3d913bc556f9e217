//! What a command stages for one table: actions, reads and the entry for the history.

use alluvium_warehouse::stores;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use alluvium_error::{Error, Kind, bail, class};
use alluvium_exec::Source;
use alluvium_log::{
    Action, Add, DeltaLog, FileLocation, ReadSet, Relocator, Snapshot, TableDescriptor,
    Transaction, Txn, Upkeep,
};
use alluvium_spark::subquery_of;
use alluvium_warehouse::settings::{Settings, TXN_APP_ID, TXN_VERSION, USER_METADATA};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::TryStreamExt;
use serde_json::{Map, Value, json};

use super::scratch::delete_all;
use super::{FileCounts, Metric, Operation};
use crate::table::{Condition, Table};

/// The version and metrics of a published commit.
#[derive(Debug)]
pub struct Receipt {
    pub version: i64,
    pub metrics: BTreeMap<Metric, u64>,
}

/// The metrics of a statement whose changes wait in an open transaction.
#[derive(Debug)]
pub struct Staged(pub BTreeMap<Metric, u64>);

/// A staged commit to one table. Nothing is written to the log until the driver publishes it.
pub struct Commit {
    operation: Operation,
    log: Arc<DeltaLog>,
    base: Option<Arc<Snapshot>>,
    pub(super) new_table: Option<TableDescriptor>,
    pub(super) actions: Vec<Action>,
    pub(super) transaction: Transaction,
    /// The files written for this commit, to be deleted if it is known to have failed.
    pub(crate) written: Vec<FileLocation>,
    pub(super) parameters: BTreeMap<String, String>,
    pub(super) metrics: BTreeMap<Metric, u64>,
    notes: Map<String, Value>,
    is_kept_if_empty: bool,
    started: Instant,
}

impl Commit {
    /// Without a `base`, the commit creates the table.
    pub fn new(operation: Operation, log: &Arc<DeltaLog>, base: Option<&Arc<Snapshot>>) -> Self {
        Self {
            operation,
            log: Arc::clone(log),
            base: base.cloned(),
            new_table: None,
            actions: Vec::new(),
            transaction: Transaction::new(Arc::clone(log), base.cloned()),
            written: Vec::new(),
            parameters: BTreeMap::new(),
            metrics: BTreeMap::new(),
            notes: Map::new(),
            is_kept_if_empty: false,
            started: Instant::now(),
        }
    }

    pub fn to(table: &Table, operation: Operation) -> Self {
        Self::new(operation, &table.log, Some(&table.snapshot))
    }

    pub fn set_table(&mut self, table: TableDescriptor) {
        self.new_table = Some(table);
    }

    /// Adds the `txn` action of an idempotent write, if `txnAppId` and `txnVersion` are set
    /// (PROTOCOL.md, "Transaction Identifiers"). If the table already has that version or a later
    /// one, the statement must write nothing, and this returns the warning that says so.
    pub(crate) fn claim_version(&mut self, settings: &Settings) -> Result<Option<String>> {
        let (app_id, version) = match (settings.get(TXN_APP_ID), settings.count(TXN_VERSION)) {
            (Some(app_id), Some(version)) => (app_id, version),
            (None, None) => return Ok(None),
            _ => bail!(
                DELTA_INVALID_IDEMPOTENT_WRITES_OPTIONS,
                "set both spark.databricks.delta.write.txnAppId and txnVersion, or neither"
            ),
        };
        if self.base.as_ref().and_then(|base| base.txn_version(app_id)) >= Some(version) {
            return Ok(Some(format!(
                "Nothing was written, as the table has version {version} of the application \
                 {app_id} already"
            )));
        }
        self.actions.push(Action::Txn(Txn {
            app_id: app_id.to_owned(),
            version,
            last_updated: None,
        }));
        Ok(None)
    }

    /// Makes this commit conflict with any other commit since its base snapshot.
    pub fn exclude_others(&mut self) {
        self.transaction.set_exclusive();
    }

    /// Lets a rewrite commit although rows of its files were deleted concurrently. `relocator`
    /// finds those rows in the new files.
    pub fn set_relocator(&mut self, relocator: Relocator) {
        self.transaction.set_relocator(relocator);
    }

    pub fn extend(&mut self, actions: impl IntoIterator<Item = Action>) {
        self.actions.extend(actions);
    }

    /// Like [`extend`](Self::extend), for an exclusive commit with up to millions of file actions.
    /// Call [`set_table`](Self::set_table) first.
    pub fn extend_in_bulk(&mut self, actions: Vec<Action>) -> Result<()> {
        let Some(table) = &self.new_table else {
            self.extend(actions);
            return Ok(());
        };
        self.transaction.set_table(table.clone());
        self.transaction.extend_in_bulk(actions).map_err(Into::into)
    }

    /// Adds the actions of a phase that wrote files. The files are deleted if the commit is
    /// refused.
    pub fn add_written(&mut self, actions: Vec<Action>) {
        let table = self.log.location();
        self.written
            .extend(actions.iter().filter_map(|action| match action {
                Action::Add(Add {
                    deletion_vector: Some(vector),
                    ..
                }) => vector.file(table).ok()?,
                Action::Add(file) => table.resolve(&file.path).ok(),
                Action::Cdc(file) => table.resolve(&file.path).ok(),
                _ => None,
            }));
        self.actions.extend(actions);
    }

    pub fn remove(&mut self, files: &[Add]) {
        let now = self.log.clock().now_millis();
        let removes = files.iter().map(|file| file.to_remove(now, true));
        self.actions.extend(removes.map(Action::Remove));
    }

    /// Removes every file of the base snapshot, and records a read of the whole table.
    pub async fn remove_all(&mut self) -> Result<()> {
        let Some(base) = self.base.clone() else {
            return Ok(());
        };
        let mut batches = base.files();
        while let Some(batch) = batches.try_next().await? {
            self.remove(&batch.live_adds()?);
        }
        self.read_all();
        Ok(())
    }

    /// Records what the command read, for conflict detection.
    pub fn read(&mut self, read: ReadSet) {
        self.transaction.record_read(read);
    }

    /// The number of files that were recorded as read one by one.
    pub fn files_read(&self) -> usize {
        self.transaction
            .reads()
            .iter()
            .map(|read| read.files.len())
            .sum()
    }

    pub fn read_all(&mut self) {
        self.read(ReadSet::default());
    }

    /// Records a read of the whole table if `plan` scans it: a write that depends on the table's
    /// own rows is not a blind append.
    pub fn read_through(&mut self, plan: &LogicalPlan) -> Result<()> {
        let Some(base) = &self.base else {
            return Ok(());
        };
        let id = &base.table().metadata().id;
        let scanned = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Some(source) = <dyn Source>::of(&scan.source)
                && source
                    .table()
                    .is_some_and(|table| table.metadata().id == *id)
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

    /// Sets an entry of `operationParameters` in the commit's `commitInfo`.
    pub fn parameter(&mut self, name: &str, value: impl ToString) {
        // A predicate may have a subquery that gives a password to `read_kafka`.
        let value = Some(value.to_string()).filter(|text| stores::secret_in(text).is_none());
        self.parameters.insert(
            name.to_owned(),
            value.unwrap_or_else(|| r#"["(redacted)"]"#.to_owned()),
        );
    }

    pub fn predicate(&mut self, condition: Option<&Condition>) {
        let texts = Vec::from_iter(condition.map(|condition| &condition.sql));
        self.parameter("predicate", json!(texts));
    }

    pub fn metrics(&mut self, metrics: impl IntoIterator<Item = (Metric, u64)>) {
        self.metrics.extend(metrics);
    }

    pub fn recorded_metrics(&self) -> &BTreeMap<Metric, u64> {
        &self.metrics
    }

    /// Adds members of the caller's own to the `commitInfo`.
    pub fn note(&mut self, members: Map<String, Value>) {
        self.notes.extend(members);
    }

    pub fn keep_if_empty(&mut self) {
        self.is_kept_if_empty = true;
    }

    pub fn set_upkeep(&mut self, upkeep: Upkeep) {
        self.transaction.set_upkeep(upkeep);
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Records the execution, scan and rewrite times. `scanned_ms` is the elapsed time at which the
    /// command had chosen its files; the rest counts as rewriting.
    pub fn time_metrics(&mut self, scanned_ms: u64) {
        let total = self.elapsed_ms();
        self.metrics([
            (Metric::ExecutionTimeMs, total),
            (Metric::ScanTimeMs, scanned_ms),
            (Metric::RewriteTimeMs, total - scanned_ms),
        ]);
    }

    pub fn files(&self) -> FileCounts {
        FileCounts::of(&self.actions)
    }

    pub fn operation(&self) -> Operation {
        self.operation
    }

    pub fn log(&self) -> &Arc<DeltaLog> {
        &self.log
    }

    /// The snapshot that the commit is based on. `None` if it creates the table.
    pub fn base(&self) -> Option<&Arc<Snapshot>> {
        self.base.as_ref()
    }

    /// The table's definition, if the commit sets one.
    pub fn new_table(&self) -> Option<&TableDescriptor> {
        self.new_table.as_ref()
    }

    /// The table's definition once the commit has landed.
    pub fn table(&self) -> Option<&TableDescriptor> {
        self.new_table()
            .or(self.base().map(|base| base.table().as_ref()))
    }

    /// The staged actions, except those that [`extend_in_bulk`](Self::extend_in_bulk) added.
    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    /// Whether there is nothing to publish.
    pub fn is_empty(&self) -> bool {
        self.actions.is_empty() && self.new_table.is_none() && !self.is_kept_if_empty
    }

    pub(super) async fn publish(mut self, settings: &Settings) -> Result<Receipt> {
        if let Some(table) = self.new_table {
            self.transaction.set_table(table);
        }
        self.transaction.extend(self.actions);
        let metrics =
            (self.metrics.iter()).map(|(metric, value)| (metric.to_string(), value.to_string()));
        let entry = alluvium_log::Operation {
            name: self.operation.name().to_owned(),
            parameters: self.parameters,
            metrics: metrics.collect(),
            user_metadata: settings.get(USER_METADATA).map(str::to_owned),
            user_name: Some(user_name()),
            notes: self.notes,
        };
        match self.transaction.commit(entry).await {
            Ok(version) => Ok(Receipt {
                version,
                metrics: self.metrics,
            }),
            Err(error) => {
                discard(self.written, &error).await;
                Err(error.into())
            }
        }
    }
}

/// Deletes the written files if `cause` proves that the commit failed. After any other error, such
/// as a timeout, it may have succeeded, so they stay. VACUUM removes any that are left over.
async fn discard(files: Vec<FileLocation>, cause: &Error) {
    if cause.class().kind() == Kind::Conflict
        || (cause.is(class::STORAGE_ERROR)
            && matches!(
                cause.cause(),
                Some(object_store::Error::NotSupported { .. })
            ))
    {
        delete_all(files).await;
    }
}

pub(crate) fn user_name() -> String {
    let mut names = ["USER", "LOGNAME", "USERNAME"].into_iter();
    (names.find_map(|name| std::env::var(name).ok())).unwrap_or_else(|| "unknown".to_owned())
}
