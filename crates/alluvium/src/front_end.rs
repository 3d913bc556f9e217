//! What Alluvium's own command line, server and Python package need beyond the public API.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use alluvium_engine::bind::Request;
use alluvium_engine::command::{Command, Driver, Outcome, command_plan};
use alluvium_engine::plan::spark_state;
use alluvium_engine::session::Session;
use alluvium_engine::transaction::OpenTransaction;
use alluvium_engine::{Work, bind};
use alluvium_sql::Statement;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{DataFrame, SessionContext};

use crate::delta_table::Rows;
use crate::dispatch::{self, failing_transaction};

pub use crate::agenda::{Agenda, Scheduled};

/// A statement that is bound and has not run, so that its caller can watch or refuse it.
pub struct Planned {
    /// Each execution runs the statement.
    pub frame: DataFrame,
}

impl Planned {
    /// Binds one statement to the newest version of each table that it names.
    pub async fn new(ctx: &SessionContext, sql: &str, params: Option<ParamValues>) -> Result<Self> {
        let state = spark_state(ctx);
        let mut request = params.map(Into::into).unwrap_or_default();
        let plan = failing_transaction(&state, async {
            let statement = bind::parse(&state, sql, &mut request)?;
            dispatch::plan(&state, statement, request).await
        })
        .await?;
        let frame = DataFrame::new(state, plan);
        Ok(Self { frame })
    }

    /// Whether running it does more than read.
    pub fn acts(&self) -> bool {
        self.command().is_some()
    }

    /// Whether it may change a table, the catalog or a file, and not just the session.
    pub fn writes(&self) -> bool {
        self.command().is_some_and(Command::writes)
    }

    fn command(&self) -> Option<&dyn Command> {
        match self.frame.logical_plan() {
            LogicalPlan::Analyze(analyze) => <dyn Command>::of(&analyze.input),
            plan => <dyn Command>::of(plan),
        }
    }

    /// Runs a block, whose columns are not known before, and gives the rows of its last query. Any
    /// other statement stays as it is.
    pub async fn past_block(self) -> Result<Self> {
        let Some(result) =
            <dyn Command>::of(self.frame.logical_plan()).and_then(Command::late_result)
        else {
            return Ok(self);
        };
        self.frame.clone().collect().await?;
        let rows = result
            .take()
            .map_or_else(|| LogicalPlanBuilder::empty(false).build(), Ok)?;
        let frame = DataFrame::new(self.frame.into_parts().0, rows);
        Ok(Self { frame })
    }

    /// Runs a statement that acts, and gives its stored result. A query stays as it is.
    pub(crate) async fn act(mut self) -> Result<DataFrame> {
        self = self.past_block().await?;
        if !self.acts() {
            return Ok(self.frame);
        }
        let schema = Arc::clone(self.frame.schema().inner());
        let (state, plan) = self.frame.into_parts();
        let rows = DataFrame::new(state.clone(), plan).collect().await?;
        let result = StoredResult(concat_batches(&schema, &rows)?);
        Ok(DataFrame::new(state, command_plan(result)?))
    }
}

/// The transaction that `BEGIN TRANSACTION` has opened in this session.
pub fn open_transaction(ctx: &SessionContext) -> Option<Arc<OpenTransaction>> {
    OpenTransaction::of(ctx.state_ref().read().config())
}

/// Fails the session's transaction, if it has one, after an error that only the caller has seen.
pub fn fail_transaction(ctx: &SessionContext) {
    if let Some(open) = open_transaction(ctx) {
        open.fail();
    }
}

/// Gives the rows of a statement that has run, however often it is executed.
struct StoredResult(RecordBatch);

impl fmt::Display for StoredResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the result of a statement that has run")
    }
}

impl Command for StoredResult {
    fn result_schema(&self) -> Schema {
        self.0.schema_ref().as_ref().clone()
    }

    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, _: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async { Ok(self.0.columns().to_vec().into()) })
    }
}

/// The warnings since the last call, but for those about variables that a later statement may
/// still read.
pub fn take_statement_warnings(ctx: &SessionContext) -> Vec<String> {
    Session::of(&*ctx.state_ref().read())
        .map(|session| session.take_warnings())
        .unwrap_or_default()
}

/// Replaces the session's parameters, as `%run` does for the notebook that it calls, and creates `widgets`.
pub fn set_parameters(
    ctx: &SessionContext,
    parameters: &BTreeMap<String, String>,
    widgets: impl IntoIterator<Item = (String, String)>,
) -> Result<()> {
    let session = Session::of(&*ctx.state_ref().read())?;
    for (name, default) in widgets {
        session.change_settings(|settings| _ = settings.widgets.entry(name).or_insert(default));
    }
    if session.settings().given != *parameters {
        session.change_settings(|settings| settings.given.clone_from(parameters));
    }
    Ok(())
}

/// Binds a statement that was built, not parsed. Nothing runs yet.
pub async fn plan(
    state: &SessionState,
    statement: Statement,
    request: Request,
) -> Result<LogicalPlan> {
    dispatch::plan(state, statement, request).await
}

pub fn rows_plan(rows: Rows) -> Result<LogicalPlan> {
    rows.into_plan()
}

/// The bytes of Delta files that a running plan has read, and those that it will. `None` for other
/// work, and for what follows the reading, which have no known end.
pub fn share_read(plan: &dyn ExecutionPlan) -> Option<(u64, u64)> {
    let (done, all) = (sum(plan, "bytes_passed"), sum(plan, "bytes_kept"));
    (done < all).then_some((done, all))
}

fn sum(plan: &dyn ExecutionPlan, metric: &str) -> u64 {
    let own = plan
        .metrics()
        .and_then(|metrics| metrics.sum_by_name(metric));
    let below = plan
        .children()
        .into_iter()
        .map(|child| sum(child.as_ref(), metric));
    own.map_or(0, |value| value.as_usize() as u64) + below.sum::<u64>()
}
