//! `DELETE`.
//!
//! If partition values or statistics prove that every row of a file matches the predicate, the file
//! is removed from the log without being read. The other candidate files are scanned, and lose
//! their matching rows by a deletion vector or a rewrite.

use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::{Context, LoadedRelations};
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::plan::Sink;
use alluvium_engine::results::{AFFECTED_ROWS, counts, schema_of};
use alluvium_engine::rules::{Candidates, NewValues, Target};
use alluvium_engine::table::{Condition, Table, where_clause};
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_exec::change::RowChange;
use alluvium_exec::write::RowCounts;
use alluvium_log::Add;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, lit};

pub async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    sql: &alluvium_sql::Delete,
) -> Result<Delete> {
    let target = Target::open(context, &sql.target).await?;
    let binder = context.binder_with(relations, sql.with.as_ref())?;
    let condition = target.bind_where(&binder, sql.predicate.as_ref())?;
    Ok(Delete { target, condition })
}

pub struct Delete {
    pub target: Target,
    pub condition: Option<Condition>,
}

/// The files that a `DELETE` or a `REPLACE WHERE` deletes from.
pub(super) struct Deletion {
    pub candidates: Candidates,
    /// Files in which every row matches. They are removed without being read.
    pub whole: Vec<Add>,
    /// Files that must be scanned to find the matching rows.
    pub partial: Arc<[Add]>,
}

impl Deletion {
    pub async fn find(
        target: &Target,
        condition: Option<&Condition>,
        state: &SessionState,
    ) -> Result<Self> {
        let candidates = target.candidates(condition.map(|c| &c.expr), state).await?;
        let (mut whole, mut partial) = candidates.split_whole();
        // Scanning some files writes `cdc` actions, and change data readers then ignore the
        // commit's `remove` actions (PROTOCOL.md, "Reader Requirements for AddCDCFile"). So the
        // fully matching files must be scanned too, or their rows would be missing from the feed.
        if target.descriptor().config().change_data_feed && !partial.is_empty() {
            (whole, partial) = (Vec::new(), Arc::clone(&candidates.files));
        }
        Ok(Self {
            candidates,
            whole,
            partial,
        })
    }

    /// Records the read set and removes the `whole` files. Returns how many live rows they held.
    pub fn begin(&self, commit: &mut Commit, state: &SessionState) -> u64 {
        commit.read(self.candidates.read_set(state));
        commit.remove(&self.whole);
        let live_rows = |file: &Add| file.num_records().unwrap_or(0) - file.deleted_rows();
        self.whole.iter().map(live_rows).sum::<i64>().unsigned_abs()
    }
}

impl Delete {
    fn phase(&self, files: &Arc<[Add]>, state: &SessionState) -> Result<LogicalPlan> {
        let change = lit(RowChange::Delete as u8);
        let rows =
            (self.target).changed_rows(files, self.condition.as_ref(), change, NewValues::new())?;
        Sink::Change(self.target.change_spec(files, state)?).over(rows)
    }
}

impl fmt::Display for Delete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let condition = where_clause(self.condition.as_ref());
        write!(f, "DELETE FROM {}{condition}", self.target.table.id)
    }
}

impl Command for Delete {
    fn target(&self) -> Option<&Table> {
        Some(&self.target.table)
    }

    fn result_schema(&self) -> Schema {
        schema_of(DataType::Int64, &[AFFECTED_ROWS])
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let deletion = Deletion::find(&self.target, self.condition.as_ref(), state).await?;
            let reads_rows = !deletion.partial.is_empty();
            reads_rows
                .then(|| self.phase(&deletion.partial, state))
                .transpose()
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            self.target.table.check_removable()?;
            let mut commit = Commit::to(&self.target.table, Operation::Delete);
            if !driver.claim_version(&mut commit)? {
                return Ok(counts(&[0]).into());
            }
            let condition = self.condition.as_ref();
            commit.predicate(condition);
            commit.read_through_exprs(condition.map(|condition| &condition.expr))?;

            let deletion = Deletion::find(&self.target, condition, &driver.state).await?;
            let scanned_ms = commit.elapsed_ms();
            let unread_rows = deletion.begin(&mut commit, &driver.state);
            let mut rows = RowCounts::default();
            if !deletion.partial.is_empty() {
                let outcome = driver
                    .write(&self.phase(&deletion.partial, &driver.state)?)
                    .await?;
                commit.add_written(outcome.actions);
                rows = outcome.counts;
            }

            let deleted = unread_rows + rows.deleted;
            commit.metrics([(Metric::NumDeletedRows, deleted)]);
            commit.metrics(commit.files().change_metrics(rows.copied));
            commit.time_metrics(scanned_ms);
            self.target.complete(&mut commit)?;
            Ok(Outcome::staged(commit, counts(&[deleted])))
        })
    }
}
