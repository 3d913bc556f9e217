//! Choosing the files that a DELETE, UPDATE or MERGE must read, and building the read set by which
//! its commit detects conflicts.

use std::sync::{Arc, Weak};

use alluvium_exec::Source;
use alluvium_exec::scan::{FilePruner, select_files};
use alluvium_log::{Add, FileBatch, ReadSet, is_collated};
use alluvium_spark::has_subquery;
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::collect;
use futures::FutureExt;

use super::{Target, derived_filters};
use crate::session::Session;

/// The files of a target that remain after pruning by a statement's condition.
pub struct Candidates {
    pub files: Arc<[Add]>,
    target: Arc<Target>,
    /// The conjuncts of the condition that depend only on the table's columns.
    filters: Vec<Expr>,
    pruner: Arc<FilePruner>,
    /// Whether `filters` has every conjunct of the condition.
    judges_whole_condition: bool,
}

impl Target {
    /// The files that may hold a row for which `condition` is true.
    pub async fn candidates(
        &self,
        condition: Option<&Expr>,
        state: &SessionState,
    ) -> Result<Candidates> {
        let conjuncts = condition
            .cloned()
            .map(split_conjunction_owned)
            .unwrap_or_default();
        let count = conjuncts.len();
        let mut filters = Vec::new();
        for conjunct in conjuncts {
            filters.extend(self.file_filter(conjunct, state)?);
        }
        let judges_whole_condition = filters.len() == count;
        let for_files = [
            filters.clone(),
            derived_filters::derive(self.descriptor(), &filters, state)?,
        ]
        .concat();
        Ok(Candidates {
            files: select_files(self.scan.snapshot(), &for_files, state)
                .await?
                .into(),
            pruner: Arc::new(FilePruner::new(self.descriptor(), &for_files, state)?),
            target: Arc::new(self.clone()),
            filters,
            judges_whole_condition,
        })
    }

    /// `conjunct`, coerced and simplified as a scan would receive it. `None` if it is volatile, has
    /// a subquery, or uses a collated column or another relation's.
    fn file_filter(&self, conjunct: Expr, state: &SessionState) -> Result<Option<Expr>> {
        let row = self.descriptor().arrow_schema();
        let is_own = |column: &&Column| {
            column
                .relation
                .as_ref()
                .is_none_or(|name| *name == self.qualifier)
                && row
                    .column_with_name(&column.name)
                    .is_some_and(|(_, field)| !is_collated(field))
        };
        if has_subquery(&conjunct)
            || conjunct.is_volatile()
            || !conjunct.column_refs().iter().all(is_own)
        {
            return Ok(None);
        }
        let schema = Arc::new(DFSchema::try_from(self.scan.schema())?);
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(Arc::clone(state.config_options()))
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let coerced = simplifier.coerce(unnormalize_col(conjunct), &schema)?;
        simplifier.simplify(coerced).map(Some)
    }
}

impl Candidates {
    /// Splits the files into those in which every row is known to match, and those that must be
    /// read. A file without a `numRecords` statistic is always read, so that its rows can be
    /// counted.
    pub fn split_whole(&self) -> (Vec<Add>, Arc<[Add]>) {
        if !self.judges_whole_condition {
            return (Vec::new(), Arc::clone(&self.files));
        }
        let all_match = self.pruner.all_match(&FileBatch::from_adds(&self.files));
        let (mut whole, mut partial) = (Vec::new(), Vec::new());
        for (file, all_match) in self.files.iter().zip(&all_match) {
            match all_match && file.num_records().is_some() {
                true => whole.push(file.clone()),
                false => partial.push(file.clone()),
            }
        }
        (whole, partial.into())
    }

    /// The read set for conflict detection: a concurrent commit conflicts if it added or deleted a
    /// row that matches the filters.
    pub fn read_set(&self, state: &SessionState) -> ReadSet {
        self.read_set_of(state, Ok)
    }

    /// Like [`read_set`](Self::read_set), but a row counts only if it also remains in the plan that
    /// `narrow` builds over the matching rows.
    pub fn read_set_of(
        &self,
        state: &SessionState,
        narrow: impl Fn(LogicalPlan) -> Result<LogicalPlan> + Send + Sync + 'static,
    ) -> ReadSet {
        let (target, filters, pruner, state) = (
            Arc::clone(&self.target),
            self.filters.clone(),
            Arc::clone(&self.pruner),
            Arc::new(without_open_transaction(state)),
        );
        let first_row = move |files: Arc<[Add]>| {
            let rows = filters.iter().cloned().try_fold(
                LogicalPlanBuilder::from(target.rows(&files)?),
                LogicalPlanBuilder::filter,
            )?;
            LogicalPlanBuilder::from(narrow(rows.build()?)?)
                .limit(0, Some(1))?
                .project(Vec::<Expr>::new())?
                .build()
        };
        let matches = move |files: Vec<Add>| {
            let may_match = pruner.may_match(&FileBatch::from_adds(&files));
            let files: Arc<[Add]> = files
                .into_iter()
                .zip(&may_match)
                .filter_map(|(file, may_match)| may_match.then_some(file))
                .collect();
            let (query, state) = (
                (!files.is_empty()).then(|| first_row(files)),
                Arc::clone(&state),
            );
            async move {
                match query {
                    // If the files cannot be read, assume that a row matches.
                    Some(query) => has_rows(query, &state).await.unwrap_or(true),
                    None => false,
                }
            }
            .boxed()
        };
        ReadSet {
            files: self.files.iter().map(|file| file.path.clone()).collect(),
            matches: Some(Arc::new(matches)),
        }
    }
}

/// A session holds the read sets of its open transaction. If they held the session too, neither
/// would ever be dropped.
fn without_open_transaction(state: &SessionState) -> SessionState {
    let mut state = state.clone();
    if let Some(session) = state.config().get_extension::<Session>()
        && session.transaction().is_some()
    {
        let fork = Arc::new(session.fork(Weak::new()));
        state.config_mut().set_extension(fork);
    }
    state
}

async fn has_rows(query: Result<LogicalPlan>, state: &SessionState) -> Result<bool> {
    let batches = collect(state.create_physical_plan(&query?).await?, state.task_ctx()).await?;
    Ok(batches.iter().any(|batch| batch.num_rows() > 0))
}
