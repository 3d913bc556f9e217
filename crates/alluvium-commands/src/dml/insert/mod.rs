//! `INSERT`: appends rows. An overwrite also removes old rows, in the same commit.

mod bind;
mod files;
mod replace;

use std::collections::HashSet;
use std::fmt;
use std::future::ready;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::{Context, Found, LoadedRelations};
use alluvium_engine::command::{Bound, Command, Driver, Outcome};
use alluvium_engine::plan::Sink;
use alluvium_engine::results::{AFFECTED_ROWS, INSERTED_ROWS, counts, schema_of};
use alluvium_engine::rules::{NewValues, Target, partitions_of};
use alluvium_engine::table::{Condition, Table};
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_exec::change::{ChangeSpec, RowChange};
use alluvium_exec::write::{WriteOutcome, WriteSpec};
use alluvium_log::{Action, Add, FileBatch, ReadSet};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::{FutureExt, TryStreamExt};
use serde_json::json;

use self::bind::bind_to_delta;
pub(crate) use self::files::file_write;
use super::delete::Deletion;

/// Binds an `INSERT` into a Delta table or a table of plain files.
pub async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    sql: &alluvium_sql::Insert,
) -> Result<Bound> {
    let binder = || context.binder_with(relations, sql.with.as_ref());
    Ok(match context.find_target(&sql.table).await? {
        Found::Files(name, folder, table) => {
            files::bind(context, &binder()?, name, folder, &table, sql)?.into()
        }
        other => {
            let table = context.open_found(&sql.table, other).await?;
            bind_to_delta(context, &binder()?, table, sql)?
        }
    })
}

/// Which existing rows an `INSERT` removes.
pub enum InsertMode {
    Append,
    Overwrite,
    /// Dynamic partition overwrite: replaces each partition that gets new rows.
    OverwritePartitions,
    /// Deletes the rows that match. A static `OVERWRITE PARTITION (c = v)` also becomes this.
    ReplaceWhere(Condition),
}

pub struct Insert {
    pub target: Target,
    /// The rows to write, with exactly the table's columns.
    pub rows: LogicalPlan,
    pub mode: InsertMode,
    /// The `n` of a `REPARTITION(n)` or `COALESCE(n)` hint in the source query.
    pub files_per_partition: Option<usize>,
}

impl Insert {
    fn write_spec(&self, state: &SessionState) -> Result<WriteSpec> {
        let spec = self.target.write_spec(state)?;
        Ok(self
            .files_per_partition
            .into_iter()
            .fold(spec, WriteSpec::with_files_per_partition))
    }

    fn write_phase(&self, state: &SessionState) -> Result<LogicalPlan> {
        Sink::Write(self.write_spec(state)?).over(self.rows.clone())
    }

    /// The plan for `REPLACE WHERE`. If only whole files are removed, it is a plain write.
    /// Otherwise the deletes and the inserts go through one `Sink::Change`, so that the change data
    /// files hold both (PROTOCOL.md, "Reader Requirements for AddCDCFile").
    fn replace_phase(
        &self,
        deletion: &Deletion,
        condition: &Condition,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        let (target, files) = (&self.target, &deletion.partial);
        if files.is_empty() {
            return self.write_phase(state);
        }
        let deleted = target.rows(files)?;
        let deleted = alluvium_spark::filter(deleted, condition.expr.clone())?;
        replacement(
            target,
            files,
            deleted,
            self.rows.clone(),
            self.write_spec(state)?,
            state,
        )
    }

    async fn replace_where(
        &self,
        condition: &Condition,
        commit: &mut Commit,
        driver: &Driver,
    ) -> Result<WriteOutcome> {
        let deletion = Deletion::find(&self.target, Some(condition), &driver.state).await?;
        let unread_rows = deletion.begin(commit, &driver.state);
        let phase = self.replace_phase(&deletion, condition, &driver.state)?;
        let outcome = driver.write(&phase).await?;
        commit.predicate(Some(condition));
        commit.metrics([
            (Metric::NumDeletedRows, unread_rows + outcome.counts.deleted),
            (Metric::NumCopiedRows, outcome.counts.copied),
        ]);
        Ok(outcome)
    }

    /// Removes the old files of each partition that `written` adds to, and records those partitions
    /// as read, for conflict detection.
    async fn remove_written_partitions(
        &self,
        written: &[Action],
        commit: &mut Commit,
    ) -> Result<()> {
        let table = Arc::clone(self.target.descriptor());
        let added: Vec<Add> = (written.iter())
            .filter_map(|action| match action {
                Action::Add(add) => Some(add.clone()),
                _ => None,
            })
            .collect();
        let zone = self.target.rules.time_zone;
        let partitions = move |files: &FileBatch| partitions_of(&table, files, zone);
        let replaced: HashSet<_> = partitions(&FileBatch::from_adds(&added))?
            .into_iter()
            .collect();

        let mut removed = Vec::new();
        let mut batches = self.target.table.snapshot.files();
        while let Some(batch) = batches.try_next().await? {
            let partitions = partitions(&batch)?;
            for index in batch.live().set_indices() {
                if replaced.contains(&partitions[index]) {
                    removed.push(batch.add(index)?);
                }
            }
        }
        commit.remove(&removed);

        let overlaps = move |changed: &[Add]| match partitions(&FileBatch::from_adds(changed)) {
            Ok(found) => found.iter().any(|partition| replaced.contains(partition)),
            Err(_) => true,
        };
        commit.read(ReadSet {
            files: removed.into_iter().map(|file| file.path).collect(),
            matches: Some(Arc::new(move |changed| ready(overlaps(&changed)).boxed())),
        });
        Ok(())
    }
}

impl fmt::Display for Insert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = &self.target.table.id;
        match &self.mode {
            InsertMode::Append => write!(f, "INSERT INTO {table}"),
            InsertMode::Overwrite => write!(f, "INSERT OVERWRITE {table}"),
            InsertMode::OverwritePartitions => write!(f, "INSERT OVERWRITE {table} (dynamic)"),
            InsertMode::ReplaceWhere(condition) => {
                write!(f, "INSERT INTO {table} REPLACE WHERE {}", condition.sql)
            }
        }
    }
}

impl Command for Insert {
    fn target(&self) -> Option<&Table> {
        Some(&self.target.table)
    }

    fn result_schema(&self) -> Schema {
        schema_of(DataType::Int64, &[AFFECTED_ROWS, INSERTED_ROWS])
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let InsertMode::ReplaceWhere(condition) = &self.mode else {
                return self.write_phase(state).map(Some);
            };
            let deletion = Deletion::find(&self.target, Some(condition), state).await?;
            self.replace_phase(&deletion, condition, state).map(Some)
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let appends = matches!(self.mode, InsertMode::Append);
            if !appends {
                self.target.table.check_removable()?;
            }
            let mut commit = Commit::to(&self.target.table, Operation::Write);
            if !driver.claim_version(&mut commit)? {
                return Ok(counts(&[0, 0]).into());
            }
            commit.parameter("mode", if appends { "Append" } else { "Overwrite" });
            commit.parameter("partitionBy", json!([]));
            commit.read_through(&self.rows)?;

            let outcome = match &self.mode {
                InsertMode::ReplaceWhere(condition) => {
                    self.replace_where(condition, &mut commit, driver).await?
                }
                _ => driver.write(&self.write_phase(&driver.state)?).await?,
            };
            match self.mode {
                InsertMode::Overwrite => commit.remove_all().await?,
                InsertMode::OverwritePartitions => {
                    self.remove_written_partitions(&outcome.actions, &mut commit)
                        .await?;
                }
                InsertMode::Append | InsertMode::ReplaceWhere(_) => {}
            }
            commit.add_written(outcome.actions);

            let (files, inserted) = (commit.files(), outcome.counts.inserted);
            commit.metrics(files.write_metrics(inserted + outcome.counts.copied));
            if !appends {
                commit.metrics(files.removal_metrics());
            }
            if matches!(self.mode, InsertMode::ReplaceWhere(_)) {
                commit.metrics([(Metric::NumAddedChangeFiles, files.change_files)]);
            }
            self.target.complete(&mut commit)?;
            Ok(Outcome::staged(commit, counts(&[inserted, inserted])))
        })
    }
}

/// The phase that deletes the rows `deleted`, which lie in `files`, and writes the rows `new`. One
/// node does both, so that a file that is rewritten and the change feed are written once.
fn replacement(
    target: &Target,
    files: &Arc<[Add]>,
    deleted: LogicalPlan,
    new: LogicalPlan,
    write: WriteSpec,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let all_columns: Vec<_> = (0..target.rules.fields().len()).collect();
    let nulls = all_columns
        .iter()
        .map(|&index| Ok((index, target.rules.null_value(index)?)));
    let deletes = alluvium_spark::project(
        deleted,
        target.change_columns(
            lit(RowChange::Delete as u8),
            nulls.collect::<Result<NewValues>>()?,
        ),
    )?;
    let no_address = [ScalarValue::UInt32(None), ScalarValue::Int64(None)].map(lit);
    let values = new.schema().columns().into_iter().map(Expr::Column);
    let columns = no_address
        .into_iter()
        .chain([lit(RowChange::Insert as u8)])
        .chain(values);
    let named = columns
        .zip(deletes.schema().fields())
        .map(|(value, f)| value.alias(f.name()));
    let inserts = LogicalPlanBuilder::from(new).project(named)?;
    let spec = ChangeSpec {
        write: write.with_clustering(None),
        carried: all_columns,
        ..target.change_spec(files, state)?
    };
    Sink::Change(spec).over(inserts.union(deletes)?.build()?)
}
