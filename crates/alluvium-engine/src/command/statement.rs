//! Binding a parsed statement to a logical plan. A command keeps its statement, so that it can be
//! bound again after a conflict.

use std::fmt;
use std::sync::Arc;

use alluvium_sql::Statement;
use alluvium_warehouse::stores;
use arrow::datatypes::Schema;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::admission::admit;
use super::{Command, Driver, LateResult, Outcome, command_plan, run_until_committed};
use crate::Work;
use crate::bind::{Context, LoadedRelations, Meaning, Request};
use crate::session::Session;
use crate::table::Table;
use crate::transaction::Transaction;

/// The result of binding a statement: a query's plan, or a command.
pub enum Bound {
    Rows(LogicalPlan),
    Command(Box<dyn Command>),
}

impl<C: Command + 'static> From<C> for Bound {
    fn from(command: C) -> Self {
        Self::Command(Box::new(command))
    }
}

/// A function that binds any statement once its relations are loaded. The caller supplies it, as
/// this crate implements no statement.
pub type Dispatch =
    for<'a> fn(&'a Context<'a>, &'a LoadedRelations, &'a Statement) -> Work<'a, Bound>;

/// Binds `statement` to the newest version of each table that it names. Nothing runs yet.
pub async fn plan_statement(
    state: &SessionState,
    statement: Statement,
    request: Request,
    dispatch: Dispatch,
) -> Result<LogicalPlan> {
    let meaning = Meaning::of(&*Session::of(state)?, request)?;
    let unbound = |statement, is_analyzed| Unbound {
        statement,
        is_analyzed,
        meaning,
        dispatch,
    };
    match statement {
        Statement::Explain {
            analyze,
            verbose,
            statement,
        } => LogicalPlanBuilder::from(unbound(*statement, analyze).plan(state).await?)
            .explain(verbose, analyze)?
            .build(),
        statement => unbound(statement, false).plan(state).await,
    }
}

/// Everything needed to bind a statement, at first and on each retry.
struct Unbound {
    statement: Statement,
    is_analyzed: bool,
    meaning: Meaning,
    dispatch: Dispatch,
}

impl Unbound {
    async fn plan(self, state: &SessionState) -> Result<LogicalPlan> {
        stores::check_records_no_secret(&self.statement)?;
        let base = self.meaning.request.base.as_ref();
        let transaction = Arc::new(match (&self.statement, base) {
            (Statement::Transaction(_), _) => Transaction::default(),
            (_, Some(base)) => Transaction::based_on(base),
            (_, None) => Transaction::current(state.config()),
        });
        if let Some(open) = transaction.open() {
            open.check_active()?;
        }
        let context = Context::new(state, self.meaning.clone(), Arc::clone(&transaction))?;
        let bound = self.bind(&context).await?;
        match (transaction.open(), &bound) {
            (Some(open), Bound::Command(command)) => {
                admit(open, &self.statement, command.as_ref())?
            }
            // A block reads its queries to the end before it goes on.
            (Some(open), Bound::Rows(_)) if self.meaning.request.is_outermost() => {
                open.note_lazy_query();
            }
            _ => {}
        }
        match bound {
            Bound::Rows(plan) => Ok(plan),
            Bound::Command(first) => command_plan(BoundStatement {
                first,
                transaction,
                can_run_again: base.is_none() && !context.has_one_shot_input(),
                unbound: self,
            }),
        }
    }

    fn bind<'a>(&'a self, context: &'a Context<'a>) -> Work<'a, Bound> {
        Box::pin(async move {
            let relations = LoadedRelations::of_statement(context, &self.statement).await;
            (self.dispatch)(context, &relations, &self.statement).await
        })
    }
}

/// A command that keeps its statement, so that it can be bound again after a conflict.
struct BoundStatement {
    first: Box<dyn Command>,
    /// The transaction in which `first` was bound.
    transaction: Arc<Transaction>,
    can_run_again: bool,
    unbound: Unbound,
}

impl BoundStatement {
    fn bind_again<'a>(
        &'a self,
        state: &'a SessionState,
        transaction: Arc<Transaction>,
    ) -> Work<'a, Box<dyn Command>> {
        Box::pin(async move {
            let context = Context::new(state, self.unbound.meaning.clone(), transaction)?;
            match self.unbound.bind(&context).await? {
                Bound::Command(command) => Ok(command),
                Bound::Rows(_) => internal_err!("{self} is no longer a command"),
            }
        })
    }
}

impl fmt::Display for BoundStatement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.fmt(f)
    }
}

impl Command for BoundStatement {
    fn result_schema(&self) -> Schema {
        self.first.result_schema()
    }

    fn writes(&self) -> bool {
        self.first.writes()
    }

    fn late_result(&self) -> Option<&LateResult> {
        self.first.late_result()
    }

    fn target(&self) -> Option<&Table> {
        self.first.target()
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        self.first.preview(state)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let settings = self
                .unbound
                .meaning
                .request
                .over(Arc::clone(&driver.settings))?;
            let driver = &mut driver
                .with_settings(settings)
                .in_transaction(Arc::clone(&self.transaction));
            driver.is_analyzed = self.unbound.is_analyzed;
            let driver = &*driver;
            let columns = match self.can_run_again {
                true => {
                    let bind_again = |transaction| self.bind_again(&driver.state, transaction);
                    run_until_committed(self.first.as_ref(), bind_again, driver).await
                }
                false => driver.run(self.first.as_ref()).await,
            };
            columns.map(Outcome::from)
        })
    }
}
