//! A transaction over several statements: `BEGIN TRANSACTION`, or `BEGIN ATOMIC ... END`.
//!
//! ```text
//! BEGIN ─▶ active ─ COMMIT, ROLLBACK ─▶ ended
//!            └─ an error ─▶ failed ─ ROLLBACK ─▶ ended
//! ```
//!
//! The session holds an interactive transaction. An atomic block's is an extension of the block's
//! own `SessionConfig`, so that other tasks which share the session stay out of it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use alluvium_error::{bail, err};
use alluvium_log::{DeltaLog, Snapshot};
use alluvium_warehouse::TableId;
use alluvium_warehouse::folders::real_url;
use alluvium_warehouse::settings::Settings;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
use parking_lot::{Mutex, MutexGuard};
use url::Url;

use super::reads::Reads;
use super::{Commit, Written};
use crate::table::Table;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Stage {
    #[default]
    Active,
    Failed,
    Ended,
}

#[derive(Default)]
struct State {
    stage: Stage,
    reads: Reads,
    /// The folder that each name of the catalog stood for when it was first used.
    names: HashMap<String, Url>,
    written: Option<Written>,
    has_lasting_effects: bool,
}

#[derive(Default)]
pub struct OpenTransaction(Mutex<State>);

impl fmt::Debug for OpenTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenTransaction").finish_non_exhaustive()
    }
}

impl OpenTransaction {
    /// That of the atomic block in which a statement under `config` stands.
    pub fn of_block(config: &SessionConfig) -> Option<Arc<Self>> {
        config.get_extension()
    }

    fn active(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.0.lock();
        match state.stage {
            Stage::Active => Ok(state),
            Stage::Failed => bail!(
                TRANSACTION_ABORTED,
                "the transaction has failed, so none of it can be committed; only ROLLBACK works \
                 until it has ended"
            ),
            Stage::Ended => bail!(
                NO_ACTIVE_TRANSACTION,
                "the transaction of this statement has ended"
            ),
        }
    }

    pub fn check_active(&self) -> Result<()> {
        self.active().map(drop)
    }

    pub fn has_failed(&self) -> bool {
        self.0.lock().stage == Stage::Failed
    }

    /// Undoes the writes, and leaves nothing to do but to roll back.
    pub fn fail(&self) {
        let mut state = self.0.lock();
        if state.stage == Stage::Active {
            *state = State {
                stage: Stage::Failed,
                ..State::default()
            };
        }
    }

    /// Fails the transaction unless the guard is released, so that
    /// cancelled work counts as an error.
    pub fn guard(&self) -> FailureGuard<'_> {
        FailureGuard(Some(self))
    }

    /// The table as it was on the first call, with the transaction's own changes.
    pub(super) async fn snapshot(&self, log: &DeltaLog) -> Result<Arc<Snapshot>> {
        // One folder may be reached by several paths.
        let folder = real_url(log.location().url());
        {
            let state = self.active()?;
            let written = state.written.as_ref().filter(|own| own.folder == folder);
            let known = written.map(|own| own.draft.snapshot());
            if let Some(snapshot) = known.or(state.reads.snapshot(&folder)) {
                return Ok(Arc::clone(snapshot));
            }
        }
        let newest = log.latest().await?;
        Ok(self.active()?.reads.pin(folder, newest))
    }

    /// Fails if the name `id` stood for another folder earlier, since reads would not repeat.
    pub(crate) fn check_same_table(&self, id: &TableId, folder: &Url) -> Result<()> {
        let TableId::Named(name) = id else {
            return Ok(());
        };
        let mut state = self.active()?;
        let first = state.names.entry(name.to_string());
        if first.or_insert_with(|| folder.clone()) != folder {
            return Err(alluvium_log::errors::table_replaced(id).into());
        }
        Ok(())
    }

    /// Makes `table` the one that the transaction writes, before a statement writes any file.
    pub(crate) fn claim(&self, table: &Table) -> Result<()> {
        let folder = real_url(table.log.location().url());
        let mut state = self.active()?;
        let written = (state.written).get_or_insert_with(|| Written::new(table, folder.clone()));
        if written.folder != folder {
            bail!(
                TRANSACTION_NOT_SUPPORTED::MULTIPLE_TABLES,
                "a transaction can write only one table, and this one writes {}; write {} in a \
                 transaction of its own",
                written.table.id,
                table.id
            );
        }
        Ok(())
    }

    pub(crate) fn stage(&self, commit: Commit, settings: &Settings) -> Result<()> {
        let mut state = self.active()?;
        let written = state.written.as_mut().ok_or_else(|| {
            let operation = commit.operation();
            err!(INTERNAL_ERROR, "{operation} has no table to write")
        })?;
        written.stage(commit, settings)
    }

    /// Records what the optimized `plan` reads, for conflict detection.
    pub(crate) fn note_scans(&self, plan: &LogicalPlan) -> Result<()> {
        self.0.lock().reads.note_scans(plan)
    }

    /// Notes that a caller holds a query, which it may still be reading after the commit.
    pub(crate) fn note_lazy_query(&self) {
        if let Some(written) = &mut self.0.lock().written {
            written.may_be_read = true;
        }
    }

    /// Notes something that a rollback does not undo, such as the reading of a stream.
    pub(crate) fn note_lasting_effect(&self) {
        self.0.lock().has_lasting_effects = true;
    }

    /// Whether its statements would do the same if they ran a second time.
    pub fn can_run_again(&self) -> bool {
        !self.0.lock().has_lasting_effects
    }

    /// Ends the transaction, and gives what is to be committed, if anything.
    pub fn end(&self) -> Result<Option<Ending>> {
        let State { written, reads, .. } = Self::close(self.active()?);
        Ok(written.map(|written| Ending { written, reads }))
    }

    pub async fn roll_back(&self) {
        let written = Self::close(self.0.lock()).written;
        if let Some(written) = written {
            written.files.delete().await;
        }
    }

    fn close(mut state: MutexGuard<'_, State>) -> State {
        let ended = State {
            stage: Stage::Ended,
            ..State::default()
        };
        std::mem::replace(&mut state, ended)
    }
}

/// A transaction that takes no more statements. Dropping it rolls it back.
pub struct Ending {
    pub written: Written,
    pub(crate) reads: Reads,
}

pub struct FailureGuard<'a>(Option<&'a OpenTransaction>);

impl FailureGuard<'_> {
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for FailureGuard<'_> {
    fn drop(&mut self) {
        if let Some(transaction) = self.0 {
            transaction.fail();
        }
    }
}
