//! Running one command: planning and executing its phases, and publishing its commits.
//!
//! A phase is one DataFusion plan that a command runs, such as the scan that finds the rows to
//! change or the write of new files. Every phase and every commit goes through the [`Driver`].

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use alluvium_exec::write::WriteOutcome;
use alluvium_exec::{MayStoreRows, guard_replaced_text};
use alluvium_warehouse::settings::Settings;
use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;

use super::{Amendment, Command, CommitHooks, Reports};
use crate::Work;
use crate::plan::{Workers, constant_rows};
use crate::session::Session;
use crate::table::refuse_collated;
use crate::transaction::{Commit, OpenTransaction, Operation, Staged, Transaction};

/// A running command's handle for executing phases and publishing commits.
#[derive(Clone)]
pub struct Driver {
    pub state: Arc<SessionState>,
    pub session: Arc<Session>,
    /// The settings as they were when the command started.
    pub settings: Arc<Settings>,
    pub task: Arc<TaskContext>,
    pub(super) transaction: Arc<Transaction>,
    /// Whether the statement runs under `EXPLAIN ANALYZE`.
    pub is_analyzed: bool,
    phases: Option<Arc<Phases>>,
}

/// One plan that a command runs.
pub enum Phase<'a> {
    Logical(&'a LogicalPlan),
    /// A ready physical plan, which skips the optimizers.
    Physical(Arc<dyn ExecutionPlan>),
}

impl<'a> From<&'a LogicalPlan> for Phase<'a> {
    fn from(plan: &'a LogicalPlan) -> Self {
        Self::Logical(plan)
    }
}

impl Driver {
    pub(super) fn new(
        state: Arc<SessionState>,
        task: Arc<TaskContext>,
        phases: Arc<Phases>,
    ) -> Result<Self> {
        let session = Session::of(state.as_ref())?;
        Ok(Self {
            settings: session.settings(),
            session,
            state,
            task,
            transaction: Arc::default(),
            is_analyzed: false,
            phases: Some(phases),
        })
    }

    pub fn with_settings(&self, settings: impl Into<Arc<Settings>>) -> Self {
        Self {
            settings: settings.into(),
            ..self.clone()
        }
    }

    /// A driver whose phases are planned and run under the options of `state`.
    pub fn with_state(&self, state: SessionState) -> Self {
        let task = TaskContext::from(&state).with_runtime(self.task.runtime_env());
        Self {
            state: Arc::new(state),
            task: Arc::new(task),
            ..self.clone()
        }
    }

    pub fn in_transaction(&self, transaction: Arc<Transaction>) -> Self {
        Self {
            transaction,
            ..self.clone()
        }
    }

    /// A driver whose phases are hidden from `EXPLAIN ANALYZE` and from progress bars. A recorded
    /// phase keeps its input rows and its hash tables until the statement ends.
    pub fn unrecorded(&self) -> Self {
        Self {
            phases: None,
            ..self.clone()
        }
    }

    /// Runs `command`, publishes what it has staged, and returns the columns of its result.
    pub async fn run(&self, command: &dyn Command) -> Result<Vec<ArrayRef>> {
        let open = self.transaction.open();
        let guard = open.map(|open| open.guard());
        if let Some(open) = open {
            open.check_active()?;
            if let Some(table) = command.target().filter(|_| command.writes()) {
                open.claim(table)?;
            }
        }
        let outcome = command.run(self).await?;
        if let Some(commit) = outcome.commit {
            self.publish(commit).await?;
        }
        if let Some(guard) = guard {
            guard.release();
        }
        Ok(outcome.columns)
    }

    /// Commits, and returns the new version. `None` if there was nothing to commit, or an open
    /// transaction has taken the commit. Every commit goes through here, and so through the
    /// session's [hooks](super::CommitHook).
    pub async fn publish(&self, mut commit: Commit) -> Result<Option<i64>> {
        if let Some(amendment) = self.state.config().get_extension::<Amendment>() {
            amendment.0(&mut commit)?;
        }
        if let Some(open) = self.transaction.open() {
            return self.stage(commit, open).map(|()| None);
        }
        if !commit.is_empty() {
            // The future is large, and a debug build would hold it on the stack of every caller.
            let published: Work<'_, i64> = Box::pin(self.publish_with_hooks(commit));
            return published.await.map(Some);
        }
        self.end_write(commit.operation());
        Ok(None)
    }

    /// Commits even without actions, for an operation whose history entry matters by itself.
    pub fn publish_even_if_empty(&self, mut commit: Commit) -> Work<'_, i64> {
        commit.keep_if_empty();
        Box::pin(async {
            self.publish(commit)
                .await?
                .ok_or_else(|| internal_datafusion_err!("a commit was dropped"))
        })
    }

    /// The hooks may refuse the statement now. Their follow-ups come after the transaction's commit.
    fn stage(&self, mut commit: Commit, open: &OpenTransaction) -> Result<()> {
        if !commit.is_empty() {
            CommitHooks::of(&self.state)?.prepare(&mut commit)?;
        }
        self.report(Staged(commit.recorded_metrics().clone()));
        open.stage(commit, &self.settings)
    }

    async fn publish_with_hooks(&self, mut commit: Commit) -> Result<i64> {
        let follow_ups = CommitHooks::of(&self.state)?.apply(&mut commit, self)?;
        let operation = commit.operation();
        let receipt = self.transaction.publish(commit, &self.settings).await?;
        // Before the follow-ups, during which the statement may be cancelled.
        self.end_write(operation);
        let version = receipt.version;
        self.report(receipt);
        for follow_up in follow_ups {
            self.session
                .warn_of(follow_up.failure, follow_up.work.await);
        }
        Ok(version)
    }

    fn end_write(&self, operation: Operation) {
        if operation.writes_rows() {
            self.session.end_idempotent_write(&self.settings);
        }
    }

    /// Hands `value` to the caller of the statement, if it [listens](Reports::listen) for its type.
    pub fn report<T: Send + 'static>(&self, value: T) {
        Reports::send(&self.state, value);
    }

    /// Runs a phase and streams its rows, for a caller that may store them. The stream fails rather
    /// than return text in which a scan replaced invalid bytes.
    pub async fn stream(&self, phase: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        let (plan, rows) = self.start(phase.into()).await?;
        guard_replaced_text(&plan, rows)
    }

    pub async fn collect(&self, phase: impl Into<Phase<'_>>) -> Result<Vec<RecordBatch>> {
        self.start(phase.into()).await?.1.try_collect().await
    }

    /// Runs a phase that writes files, such as one that ends in a [`Sink`](crate::plan::Sink).
    pub async fn write(&self, phase: impl Into<Phase<'_>>) -> Result<WriteOutcome> {
        match self.session.limits.rehearses {
            true => WriteOutcome::from_batches(&[]),
            false => WriteOutcome::from_batches(&self.collect(phase).await?),
        }
    }

    /// Plans a phase, places it on the workers if there are any, records it for `EXPLAIN ANALYZE`,
    /// and starts it.
    async fn start(
        &self,
        phase: Phase<'_>,
    ) -> Result<(Arc<dyn ExecutionPlan>, SendableRecordBatchStream)> {
        let phase = match phase {
            Phase::Logical(plan) => {
                constant_rows::plan(plan, &self.state).map_or(phase, Phase::Physical)
            }
            physical => physical,
        };
        let plan = match (phase, Workers::of(&self.state)) {
            (Phase::Physical(node), None) => node,
            (Phase::Physical(node), Some(workers)) => {
                (workers.placement).optimize(node, self.state.config_options())?
            }
            (Phase::Logical(plan), workers) => {
                refuse_collated(plan)?;
                let mut state = Cow::Borrowed(self.state.as_ref());
                if workers.is_some() {
                    (state.to_mut().config_mut()).set_extension(Arc::new(MayStoreRows));
                }
                state.create_physical_plan(plan).await?
            }
        };
        if let Some(phases) = &self.phases {
            phases.push(Arc::clone(&plan));
        }
        let rows = execute_stream(Arc::clone(&plan), Arc::clone(&self.task))?;
        Ok((plan, rows))
    }

    /// Makes `commit` an idempotent write, if the settings ask for one. Returns false if the table has
    /// that write already, in which case the statement must write nothing.
    pub fn claim_version(&self, commit: &mut Commit) -> Result<bool> {
        let Some(warning) = commit.claim_version(&self.settings)? else {
            return Ok(true);
        };
        self.session.warn(warning);
        self.session.end_idempotent_write(&self.settings);
        Ok(false)
    }
}

/// The phases that have started. They are the children of the command's node, so that
/// `EXPLAIN ANALYZE` shows their metrics. `children()` returns references, so this is an
/// append-only linked list, which can be borrowed while the command adds to it.
#[derive(Debug, Default)]
pub(super) struct Phases(OnceLock<(Arc<dyn ExecutionPlan>, Box<Phases>)>);

impl Phases {
    pub fn push(&self, plan: Arc<dyn ExecutionPlan>) {
        if let (Err((plan, _)), Some((_, rest))) =
            (self.0.set((plan, Box::default())), self.0.get())
        {
            rest.push(plan);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn ExecutionPlan>> {
        std::iter::successors(self.0.get(), |(_, rest)| rest.0.get()).map(|(plan, _)| plan)
    }
}
