//! What a command gathers for its commit: actions, reads and the history entry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use alluvium_error::{Error, Kind, bail, class};
use alluvium_exec::scan::{ChangeFeedScan, DeltaScan};
use alluvium_log::{
    Action, Add, DeltaLog, FileLocation, Operation, ReadSet, Relocator, Snapshot, TableDescriptor,
    Transaction, Txn,
};
use alluvium_spark::subquery_of;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use serde_json::json;

use super::file_counts::FileCounts;
use super::layout::AutoCompaction;
use super::maintain::Manifests;
use super::pipeline;
use crate::bind::user_name;
use crate::plan::Driver;
use crate::settings::{TXN_APP_ID, TXN_AUTO_RESET, TXN_VERSION, USER_METADATA};
use crate::table::{Condition, Table, Target};

/// Among a state's extensions, gathers the commits that a statement makes.
#[derive(Default)]
pub(crate) struct Receipts(pub Mutex<Vec<Receipt>>);

pub(crate) struct Receipt {
    pub version: i64,
    pub metrics: BTreeMap<String, String>,
}

pub(super) struct Commit {
    name: String,
    log: Arc<DeltaLog>,
    base: Option<Arc<Snapshot>>,
    new_table: Option<TableDescriptor>,
    actions: Vec<Action>,
    transaction: Transaction,
    /// The files that only this commit would name.
    written: Vec<FileLocation>,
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
            transaction: Transaction::new(Arc::clone(log), base.cloned()),
            written: Vec::new(),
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

    /// Records the application and version of an idempotent write. Returns false if the table
    /// has that write already, so that the statement must do nothing.
    pub fn claim_version(&mut self, driver: &Driver) -> Result<bool> {
        let (app_id, version) = match (
            driver.settings.get(TXN_APP_ID),
            driver.settings.count(TXN_VERSION),
        ) {
            (Some(app_id), Some(version)) => (app_id, version),
            (None, None) => return Ok(true),
            _ => bail!(
                DELTA_INVALID_IDEMPOTENT_WRITES_OPTIONS,
                "set both spark.databricks.delta.write.txnAppId and txnVersion, or neither"
            ),
        };
        let is_new = self.base.as_ref().and_then(|base| base.txn_version(app_id)) < Some(version);
        if is_new {
            self.actions.push(Action::Txn(Txn {
                app_id: app_id.to_owned(),
                version,
                last_updated: None,
            }));
        } else {
            driver.session.warn(format!(
                "Nothing was written, as the table has version {version} of the application \
                 {app_id} already"
            ));
            reset_version(driver);
        }
        Ok(is_new)
    }

    /// Makes any other commit since the base a conflict.
    pub fn exclude_others(&mut self) {
        self.transaction.set_exclusive();
    }

    pub fn set_relocator(&mut self, relocator: Relocator) {
        self.transaction.set_relocator(relocator);
    }

    pub fn extend(&mut self, actions: impl IntoIterator<Item = Action>) {
        self.actions.extend(actions);
    }

    /// For the files of an exclusive commit, which may be millions. Call it after `set_table`.
    pub fn extend_in_bulk(&mut self, actions: Vec<Action>) -> Result<()> {
        let Some(table) = &self.new_table else {
            self.extend(actions);
            return Ok(());
        };
        self.transaction.set_table(table.clone());
        self.transaction.extend_in_bulk(actions).map_err(Into::into)
    }

    /// Adds the actions of a phase that wrote files, which go again if the commit is refused.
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

    pub fn read(&mut self, read: ReadSet) {
        self.transaction.record_read(read);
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

    /// Commits, unless nothing changed, and returns the version.
    pub async fn finish(self, driver: &Driver) -> Result<Option<i64>> {
        match self.actions.is_empty() && self.new_table.is_none() {
            true => Ok(None),
            false => self.finish_even_if_empty(driver).await.map(Some),
        }
    }

    pub async fn finish_even_if_empty(mut self, driver: &Driver) -> Result<i64> {
        if let Some(base) = &self.base {
            let completion =
                pipeline::complete_commit(base, &self.name, &self.actions, self.new_table.as_ref());
            self.actions.extend(completion?);
        }
        let manifests =
            Manifests::outdated_by(self.base.as_deref(), self.new_table.as_ref(), &self.actions);
        if let Some(table) = self.new_table {
            self.transaction.set_table(table);
        }
        self.transaction.extend(self.actions);
        let receipts = driver.state.config().get_extension::<Receipts>();
        let receipt = receipts.map(|receipts| (receipts, self.metrics.clone()));
        let operation = Operation {
            name: self.name,
            parameters: self.parameters,
            metrics: self.metrics,
            user_metadata: driver.settings.get(USER_METADATA).map(str::to_owned),
            user_name: Some(user_name()),
        };
        let version = match self.transaction.commit(operation).await {
            Ok(version) => version,
            Err(error) => {
                discard(self.written, &error).await;
                return Err(error.into());
            }
        };
        if let Some((receipts, metrics)) = receipt {
            receipts.0.lock().push(Receipt { version, metrics });
        }
        if let Some(manifests) = manifests {
            driver.session.warn_of(
                "The commit succeeded, but the manifest is out of date",
                manifests.write(&self.log).await,
            );
        }
        Ok(version)
    }

    /// Commits a statement that changes rows, and does what follows a write.
    pub async fn finish_write(self, driver: &Driver) -> Result<()> {
        let table = self
            .new_table
            .as_ref()
            .or(self.base.as_ref().map(|base| base.table().as_ref()));
        let compaction =
            table.and_then(|table| AutoCompaction::after(table, &self.actions, &driver.settings));
        let log = Arc::clone(&self.log);
        self.finish(driver).await?;
        reset_version(driver);
        if let Some(compaction) = compaction {
            driver.session.warn_of(
                "The write succeeded, but its auto compaction failed",
                compaction.run(log, driver).await,
            );
        }
        Ok(())
    }

    /// Like [`finish_write`](Self::finish_write), with the evolved schema and the identity values.
    pub async fn finish_on(mut self, target: &Target, driver: &Driver) -> Result<()> {
        self.new_table = target.new_definition()?;
        self.finish_write(driver).await
    }
}

fn reset_version(driver: &Driver) {
    if driver.settings.is_on(TXN_AUTO_RESET) {
        driver
            .session
            .change_settings(|settings| settings.reset(TXN_VERSION));
    }
}

/// Deletes the files of a commit that is known not to have landed. VACUUM finds any that stay.
async fn discard(files: Vec<FileLocation>, cause: &Error) {
    const CONCURRENT_DELETES: usize = 16;
    if cause.class().kind() == Kind::Conflict
        || (cause.is(class::STORAGE_ERROR)
            && matches!(
                cause.cause(),
                Some(object_store::Error::NotSupported { .. })
            ))
    {
        let delete = |file: FileLocation| async move { _ = file.store.delete(&file.path).await };
        stream::iter(files)
            .for_each_concurrent(CONCURRENT_DELETES, delete)
            .await;
    }
}

fn scanned_table(provider: &dyn TableProvider) -> Option<&TableDescriptor> {
    match provider.downcast_ref::<DeltaScan>() {
        Some(scan) => Some(scan.snapshot().table()),
        None => provider.downcast_ref().map(ChangeFeedScan::table),
    }
}
