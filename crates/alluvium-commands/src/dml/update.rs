//! `UPDATE`: scans the candidate files for matching rows, and computes only the assigned columns.
//! The sink, `Sink::Change`, takes the other columns from the old rows.

use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::{Context, LoadedRelations};
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::plan::Sink;
use alluvium_engine::results::{AFFECTED_ROWS, counts, schema_of};
use alluvium_engine::rules::{Assignments, Candidates, NewValues, Target};
use alluvium_engine::table::{Condition, Table, where_clause};
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_exec::change::{ChangeSpec, RowChange};
use alluvium_log::Add;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, lit};

pub async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    sql: &alluvium_sql::Update,
) -> Result<Update> {
    let target = Target::open(context, &sql.target).await?;
    let binder = context.binder_with(relations, sql.with.as_ref())?;
    let assignments = Assignments {
        target: &target,
        scope: &target.scope()?,
    };
    Ok(Update {
        values: assignments.for_update(&binder, &sql.assignments)?,
        condition: target.bind_where(&binder, sql.predicate.as_ref())?,
        target,
    })
}

pub struct Update {
    pub target: Target,
    pub values: NewValues,
    pub condition: Option<Condition>,
}

impl Update {
    async fn candidates(&self, state: &SessionState) -> Result<Candidates> {
        let condition = self.condition.as_ref().map(|condition| &condition.expr);
        self.target.candidates(condition, state).await
    }

    fn phase(&self, files: &Arc<[Add]>, state: &SessionState) -> Result<LogicalPlan> {
        let change = lit(RowChange::Update as u8);
        let condition = self.condition.as_ref();
        let rows = self
            .target
            .changed_rows(files, condition, change, self.values.clone())?;
        let assigned: Vec<_> = self.values.keys().copied().collect();
        let spec = ChangeSpec {
            carried: assigned.clone(),
            assigned,
            ..self.target.change_spec(files, state)?
        };
        Sink::Change(spec).over(rows)
    }
}

impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let condition = where_clause(self.condition.as_ref());
        write!(f, "UPDATE {}{condition}", self.target.table.id)
    }
}

impl Command for Update {
    fn target(&self) -> Option<&Table> {
        Some(&self.target.table)
    }

    fn result_schema(&self) -> Schema {
        schema_of(DataType::Int64, &[AFFECTED_ROWS])
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            self.phase(&self.candidates(state).await?.files, state)
                .map(Some)
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            self.target.table.check_removable()?;
            let mut commit = Commit::to(&self.target.table, Operation::Update);
            if !driver.claim_version(&mut commit)? {
                return Ok(counts(&[0]).into());
            }
            commit.predicate(self.condition.as_ref());
            commit.read_through_exprs(self.condition.iter().map(|condition| &condition.expr))?;
            commit.read_through_exprs(self.values.values())?;

            let candidates = self.candidates(&driver.state).await?;
            commit.read(candidates.read_set(&driver.state));
            if candidates.files.is_empty() {
                return Ok(Outcome::staged(commit, counts(&[0])));
            }
            let scanned_ms = commit.elapsed_ms();
            let outcome = driver
                .write(&self.phase(&candidates.files, &driver.state)?)
                .await?;
            commit.add_written(outcome.actions);

            let updated = outcome.counts.updated;
            commit.metrics([(Metric::NumUpdatedRows, updated)]);
            commit.metrics(commit.files().change_metrics(outcome.counts.copied));
            commit.time_metrics(scanned_ms);
            self.target.complete(&mut commit)?;
            Ok(Outcome::staged(commit, counts(&[updated])))
        })
    }
}
