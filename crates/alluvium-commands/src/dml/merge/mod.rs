//! `MERGE`, in three phases:
//!
//! 1. The source is run once into a spool, a buffer that can spill to disk. This freezes the rows
//!    of a nondeterministic source, and gives its size and its join keys. On a cluster, a
//!    deterministic source is not buffered; the workers read it again (`source.rs`).
//! 2. The join keys become a filter that prunes the target's files ([`KeyFilter`]).
//! 3. Source and target are joined on just the columns that the clauses need (`join.rs`). Each
//!    joined row becomes an insert, or an update or delete of the target row at a given file and
//!    row index (`changes.rs`).

mod bind;
mod changes;
mod evolution;
mod join;
mod source;

use alluvium_engine::plan::state_for_join;
use alluvium_engine::rules::{JoinKey, KeyFilter};
use datafusion::common::DFSchema;
use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::plan::Workers;
use alluvium_engine::results::{AFFECTED_ROWS, INSERTED_ROWS, counts, schema_of};
use alluvium_engine::rules::{Candidates, NewValues, Target};
use alluvium_engine::table::{Condition, Table};
use alluvium_engine::transaction::{Commit, Metric, Operation};
use alluvium_exec::write::RowCounts;
use alluvium_log::{Add, ReadSet};
use alluvium_spark::has_subquery;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use serde_json::{Value, json};

pub use self::bind::bind;
use self::source::{Measured, Source};

pub struct Merge {
    pub target: Target,
    pub source: LogicalPlan,
    pub on: Condition,
    pub matched: Vec<Clause>,
    pub not_matched: Vec<Clause>,
    pub not_matched_by_source: Vec<Clause>,
}

/// One `WHEN ... THEN` clause.
pub struct Clause {
    pub condition: Option<Condition>,
    pub action: ClauseAction,
}

pub enum ClauseAction {
    Delete,
    Update(NewValues),
    /// Has a value for every column.
    Insert(NewValues),
}

impl Clause {
    fn values(&self) -> Option<&NewValues> {
        match &self.action {
            ClauseAction::Delete => None,
            ClauseAction::Update(values) | ClauseAction::Insert(values) => Some(values),
        }
    }

    fn to_history(&self) -> Value {
        let action = match self.action {
            ClauseAction::Delete => "delete",
            ClauseAction::Update(_) => "update",
            ClauseAction::Insert(_) => "insert",
        };
        match &self.condition {
            Some(condition) => json!({"predicate": condition.sql, "actionType": action}),
            None => json!({"actionType": action}),
        }
    }
}

impl Merge {
    fn clauses(&self) -> impl Iterator<Item = &Clause> {
        (self.matched.iter().chain(&self.not_matched)).chain(&self.not_matched_by_source)
    }

    fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let conditions = self
            .clauses()
            .filter_map(|clause| clause.condition.as_ref());
        let values = self
            .clauses()
            .filter_map(Clause::values)
            .flat_map(NewValues::values);
        conditions
            .chain([&self.on])
            .map(|condition| &condition.expr)
            .chain(values)
    }

    fn only_inserts(&self) -> bool {
        self.matched.is_empty() && self.not_matched_by_source.is_empty()
    }

    /// Whether target rows without a match can be left unread. Not with
    /// `WHEN NOT MATCHED BY SOURCE`, which acts on exactly those rows.
    fn can_skip_target_rows(&self) -> bool {
        self.not_matched_by_source.is_empty()
    }

    /// An empty filter on the target. `source` has the column names that `ON` uses.
    fn key_filter(&self, source: &DFSchema, state: &SessionState) -> Result<KeyFilter> {
        let keys = || JoinKey::all_in(&self.on.expr, source, &self.target.scope()?);
        KeyFilter::new(
            self.can_skip_target_rows().then(keys).transpose()?,
            source,
            state,
        )
    }

    async fn candidates(&self, keys: Option<&Expr>, state: &SessionState) -> Result<Candidates> {
        let on = self.can_skip_target_rows().then_some(&self.on.expr);
        let condition = conjunction(on.into_iter().chain(keys).cloned());
        self.target.candidates(condition.as_ref(), state).await
    }

    /// What the commit has read, for conflict detection. Where possible this is narrowed to the
    /// target rows that join with a source row, since no others affect the result.
    fn read_set(
        &self,
        candidates: &Candidates,
        source: &LogicalPlan,
        state: &SessionState,
    ) -> ReadSet {
        let (source, on) = (source.clone(), self.on.expr.clone());
        if !self.can_skip_target_rows() || on.is_volatile() || has_subquery(&on) {
            return candidates.read_set(state);
        }
        candidates.read_set_of(state, move |rows| {
            alluvium_spark::join(source.clone(), rows, JoinType::Inner, on.clone())
        })
    }

    fn begin_commit(&self) -> Commit {
        let mut commit = Commit::to(&self.target.table, Operation::Merge);
        commit.predicate(Some(&self.on));
        for (name, clauses) in [
            ("matchedPredicates", &self.matched),
            ("notMatchedPredicates", &self.not_matched),
            ("notMatchedBySourcePredicates", &self.not_matched_by_source),
        ] {
            commit.parameter(
                name,
                Value::from_iter(clauses.iter().map(Clause::to_history)),
            );
        }
        commit
    }

    /// Reads the source, and records what the statement reads. Gives the source, the files in which it
    /// can have matches, and the state in which to plan the join.
    pub(super) async fn prepare(
        &self,
        commit: &mut Commit,
        driver: &Driver,
    ) -> Result<(Measured, Arc<[Add]>, SessionState)> {
        commit.read_through(&self.source)?;
        commit.read_through_exprs(self.expressions())?;
        let source = Source::new(self)?.measure(self, driver).await?;
        if commit.operation() == Operation::Merge {
            commit.metrics([
                (Metric::NumSourceRows, source.rows as u64),
                (Metric::MaterializeSourceTimeMs, commit.elapsed_ms()),
            ]);
        }
        let candidates = self.candidates(source.keys.as_ref(), &driver.state).await?;
        let state = state_for_join(source.is_large, source.row_bytes, &driver.state);
        commit.read(self.read_set(&candidates, &source.plan, &state));
        Ok((source, candidates.files, state))
    }
}

/// Records the metrics, and returns the rows updated, deleted and inserted.
fn record_metrics(commit: &mut Commit, rows: &RowCounts) -> [u64; 3] {
    let files = commit.files();
    let updated = rows.updated + rows.updated_not_matched_by_source;
    let deleted = rows.deleted + rows.deleted_not_matched_by_source;
    commit.metrics([
        (Metric::NumOutputRows, rows.inserted + updated + rows.copied),
        (Metric::NumTargetRowsInserted, rows.inserted),
        (Metric::NumTargetRowsUpdated, updated),
        (Metric::NumTargetRowsDeleted, deleted),
        (Metric::NumTargetRowsCopied, rows.copied),
        (Metric::NumTargetRowsMatchedUpdated, rows.updated),
        (Metric::NumTargetRowsMatchedDeleted, rows.deleted),
        (
            Metric::NumTargetRowsNotMatchedBySourceUpdated,
            rows.updated_not_matched_by_source,
        ),
        (
            Metric::NumTargetRowsNotMatchedBySourceDeleted,
            rows.deleted_not_matched_by_source,
        ),
        (Metric::NumTargetFilesAdded, files.added),
        (Metric::NumTargetFilesRemoved, files.removed),
        (Metric::NumTargetBytesAdded, files.added_bytes),
        (Metric::NumTargetBytesRemoved, files.removed_bytes),
        (Metric::NumTargetChangeFilesAdded, files.change_files),
        (Metric::NumTargetDeletionVectorsAdded, files.vectors_added),
        (
            Metric::NumTargetDeletionVectorsRemoved,
            files.vectors_removed,
        ),
        (
            Metric::NumTargetDeletionVectorsUpdated,
            files.vectors_updated,
        ),
    ]);
    [updated, deleted, rows.inserted]
}

impl fmt::Display for Merge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MERGE INTO {} ON {}", self.target.table.id, self.on.sql)
    }
}

impl Command for Merge {
    fn target(&self) -> Option<&Table> {
        Some(&self.target.table)
    }

    fn result_schema(&self) -> Schema {
        let names = [
            AFFECTED_ROWS,
            "num_updated_rows",
            "num_deleted_rows",
            INSERTED_ROWS,
        ];
        schema_of(DataType::Int64, &names)
    }

    /// `EXPLAIN` does not run the source, so this plan lacks the key filter and may scan more files
    /// than a real run.
    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let source = Source::new(self)?;
            let files = self.candidates(None, state).await?.files;
            let joined = self.join(source.named(source.rows.clone())?, &files, None, false)?;
            self.changes(joined, &files, state).map(Some)
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            if !self.only_inserts() {
                self.target.table.check_removable()?;
            }
            let mut commit = self.begin_commit();
            if !driver.claim_version(&mut commit)? {
                return Ok(counts(&[0; 4]).into());
            }
            let (source, files, state) = self.prepare(&mut commit, driver).await?;
            let scanned_ms = commit.elapsed_ms();
            let narrows =
                !source.is_large && Workers::of(&state).is_some_and(|workers| workers.count > 1);
            let joined = self.join(source.plan, &files, source.keys, narrows)?;
            let phase = self.changes(joined, &files, &state)?;
            let outcome = driver.with_state(state).write(&phase).await?;
            commit.add_written(outcome.actions);

            let [updated, deleted, inserted] = record_metrics(&mut commit, &outcome.counts);
            commit.time_metrics(scanned_ms);
            self.target.complete(&mut commit)?;
            Ok(Outcome::staged(
                commit,
                counts(&[updated + deleted + inserted, updated, deleted, inserted]),
            ))
        })
    }
}
