//! Running a block: its statements, its control flow and its handlers.

mod atomic;

use std::borrow::Cow;
use std::sync::Arc;

use alluvium_engine::bind::{Context, LoadedRelations, Meaning, Request, parse_in};
use alluvium_engine::command::{Dispatch, Driver, LateResult, Ran, plan_statement};
use alluvium_engine::transaction::{OpenTransaction, Transaction};
use alluvium_engine::variables::Frame;
use alluvium_error::{class, err};
use alluvium_sql::{
    Action, Block, CursorAction, Deferred, Diagnostic, Handler, Loop, Signal, Statement, Step,
    Turns, VariableName, ast, parse_call, parse_expr, parse_statement_in_block, trees,
};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::cursor::Cursor;
use super::raised::Raised;
use super::{on_enough_stack, procedure, values};

/// The hidden variable that holds the operand of a `CASE` statement.
const OPERAND: &str = "the operand of CASE";

/// Why a statement did not simply end.
enum Jump {
    Leave(String),
    Iterate(String),
    /// An `EXIT` handler of the block with these variables has run.
    Exit(Arc<Frame>),
    /// An error that no handler has been asked about yet.
    Raise(Raised),
    Unhandled(Raised),
}

impl From<DataFusionError> for Jump {
    fn from(error: DataFusionError) -> Self {
        Self::Raise(error.into())
    }
}

type Flow<T = ()> = Result<T, Jump>;

/// What surrounds a statement.
#[derive(Clone)]
struct Scope<'a> {
    request: Request,
    /// Those of the innermost block come last.
    cursors: Vec<Arc<Cursor>>,
    guard: Option<&'a Guard<'a>>,
    /// Inside a handler, the error that it has caught.
    caught: Option<&'a Raised>,
}

/// The handlers of a block. They run in `scope`, where only those of the blocks around it apply.
struct Guard<'a> {
    handlers: &'a [Handler],
    frame: Arc<Frame>,
    scope: &'a Scope<'a>,
}

impl Scope<'_> {
    fn with(&self, frame: Arc<Frame>) -> Self {
        let mut inner = self.clone();
        inner.request.locals.push(frame);
        inner
    }
}

pub(super) struct Interpreter<'a> {
    driver: &'a Driver,
    dispatch: Dispatch,
    result: &'a LateResult,
    /// The rows that the last statement changed.
    row_count: Mutex<Option<i64>>,
}

impl<'i> Interpreter<'i> {
    pub fn new(driver: &'i Driver, dispatch: Dispatch, result: &'i LateResult) -> Self {
        Self {
            driver,
            dispatch,
            result,
            row_count: Mutex::default(),
        }
    }

    /// Runs the outermost block of a script or a procedure.
    pub async fn run(&self, block: &Block, request: Request) -> Result<(), Raised> {
        match self
            .block(
                block,
                &Scope {
                    request,
                    cursors: Vec::new(),
                    guard: None,
                    caught: None,
                },
            )
            .await
        {
            Err(Jump::Raise(raised) | Jump::Unhandled(raised)) => Err(raised),
            _ => Ok(()),
        }
    }

    async fn block(&self, block: &Block, outer: &Scope<'_>) -> Flow {
        // Inside a transaction, an atomic block is simply a part of it.
        match block.is_atomic && OpenTransaction::of(self.driver.state.config()).is_none() {
            true => self.atomic_block(block, outer).await,
            false => self.plain_block(block, outer).await,
        }
    }

    async fn plain_block(&self, block: &Block, outer: &Scope<'_>) -> Flow {
        let frame = Frame::local(block.label.as_ref(), [], false);
        let mut scope = outer.with(Arc::clone(&frame));
        scope.cursors.extend(
            block
                .cursors
                .iter()
                .map(|cursor| Arc::new(Cursor::new(block.label.as_ref(), cursor))),
        );
        self.steps(&block.declarations, &scope).await?;
        let guard = Guard {
            handlers: &block.handlers,
            frame,
            scope: &scope,
        };
        match self
            .steps(
                &block.body,
                &Scope {
                    guard: Some(&guard),
                    ..scope.clone()
                },
            )
            .await
        {
            Err(Jump::Leave(label)) if block.label.as_ref() == Some(&label) => Ok(()),
            Err(Jump::Exit(frame)) if Arc::ptr_eq(&frame, &guard.frame) => Ok(()),
            flow => flow,
        }
    }

    async fn steps(&self, steps: &[Step], scope: &Scope<'_>) -> Flow {
        for step in steps {
            on_enough_stack(self.step(step, scope)).await?;
        }
        Ok(())
    }

    fn step<'a>(&'a self, step: &'a Step, scope: &'a Scope<'a>) -> BoxFuture<'a, Flow> {
        Box::pin(async move {
            match self.action(&step.action, scope).await {
                Err(Jump::Raise(raised)) => {
                    self.handle(
                        Raised {
                            line: raised.line.or(Some(step.line)),
                            ..raised
                        },
                        scope,
                    )
                    .await
                }
                flow => flow,
            }
        })
    }

    async fn handle(&self, raised: Raised, scope: &Scope<'_>) -> Flow {
        // The end of a cursor's rows is no error.
        let is_error = raised.condition != class::CURSOR_NO_MORE_ROWS.name();
        if is_error && let Some(open) = OpenTransaction::of(self.driver.state.config()) {
            open.fail();
        }
        let mut guards = std::iter::successors(scope.guard, |guard| guard.scope.guard);
        let Some((guard, handler)) =
            guards.find_map(|guard| Some((guard, raised.best_of(guard.handlers)?)))
        else {
            return if is_error {
                Err(Jump::Unhandled(raised))
            } else {
                Ok(())
            };
        };
        self.step(
            &handler.action,
            &Scope {
                caught: Some(&raised),
                ..guard.scope.clone()
            },
        )
        .await?;
        match handler.continues {
            true => Ok(()),
            false => Err(Jump::Exit(Arc::clone(&guard.frame))),
        }
    }

    async fn action(&self, action: &Action, scope: &Scope<'_>) -> Flow {
        match action {
            Action::Statement(statement) => {
                let plan = self.plan(statement, scope).await?;
                match self
                    .driver
                    .for_next_statement()
                    .run_statement(&plan)
                    .await?
                {
                    Ran::Rows(rows) => self.result.set(rows),
                    Ran::Changed(rows) => *self.row_count.lock() = rows,
                }
                Ok(())
            }
            Action::Block(block) => self.block(block, scope).await,
            Action::Choose {
                operand,
                branches,
                otherwise,
            } => {
                let chosen = self.choose(operand.as_ref(), branches, scope).await?;
                self.steps(chosen.unwrap_or(otherwise), scope).await
            }
            Action::Loop(repeated) => match self.repeat(repeated, scope).await {
                Err(Jump::Leave(label)) if repeated.label.as_ref() == Some(&label) => Ok(()),
                flow => flow,
            },
            Action::Leave(label) => Err(Jump::Leave(label.clone())),
            Action::Iterate(label) => Err(Jump::Iterate(label.clone())),
            Action::Call(call) => {
                let context = self.context(scope)?;
                let call = resolved(&context, call, parse_call)?;
                procedure::call(self, &context, &call, &self.driver.for_next_statement())
                    .await
                    .map_err(Jump::Raise)
            }
            Action::Cursor(name, action) => Ok(self.use_cursor(name, action, scope).await?),
            Action::Signal(signal) => Err(Jump::Raise(self.signal(signal, scope).await?)),
            Action::Resignal => scope
                .caught
                .map_or(Ok(()), |caught| Err(Jump::Raise(caught.clone()))),
            Action::GetDiagnostics(items) => Ok(self.get_diagnostics(items, scope).await?),
        }
    }

    fn context(&self, scope: &Scope) -> Result<Context<'i>> {
        Context::new(
            &self.driver.state,
            Meaning::of(&self.driver.session, scope.request.clone())?,
            Arc::new(Transaction::current(self.driver.state.config())),
        )
    }

    async fn plan(
        &self,
        statement: &Deferred<Statement>,
        scope: &Scope<'_>,
    ) -> Result<LogicalPlan> {
        let statement = match statement {
            Deferred::Parsed(statement) => statement.as_ref().clone(),
            Deferred::Text(sql) => parse_in(&self.context(scope)?, sql, parse_statement_in_block)?,
        };
        plan_statement(
            &self.driver.state,
            statement,
            scope.request.clone(),
            self.dispatch,
        )
        .await
    }

    async fn value(&self, value: &Deferred<ast::Expr>, scope: &Scope<'_>) -> Result<ScalarValue> {
        let context = self.context(scope)?;
        let value = resolved(&context, value, parse_expr)?;
        values::evaluate(&context, &value, &self.driver.for_next_statement()).await
    }

    /// A condition that is null does not hold.
    async fn holds(&self, condition: &Deferred<ast::Expr>, scope: &Scope<'_>) -> Result<bool> {
        match self.value(condition, scope).await? {
            ScalarValue::Boolean(truth) => Ok(truth == Some(true)),
            other => Err(err!(
                INVALID_BOOLEAN_STATEMENT,
                "a condition must be boolean, and {other} is not"
            )
            .into()),
        }
    }

    async fn choose<'s>(
        &self,
        operand: Option<&Deferred<ast::Expr>>,
        branches: &'s [(Deferred<ast::Expr>, Vec<Step>)],
        scope: &Scope<'_>,
    ) -> Result<Option<&'s Vec<Step>>> {
        let mut scope = Cow::Borrowed(scope);
        if let Some(operand) = operand {
            let operand = (OPERAND.to_owned(), self.value(operand, &scope).await?);
            scope = Cow::Owned(scope.with(Frame::local(None, [operand], true)));
        }
        for (condition, steps) in branches {
            let mut condition = Cow::Borrowed(condition);
            if operand.is_some() {
                let value = resolved(&self.context(&scope)?, &condition, parse_expr)?.into_owned();
                let is_equal = trees::binary(
                    trees::name(&[OPERAND.to_owned()]),
                    ast::BinaryOperator::Eq,
                    value,
                );
                condition = Cow::Owned(Deferred::Parsed(Box::new(is_equal)));
            }
            if self.holds(&condition, &scope).await? {
                return Ok(Some(steps));
            }
        }
        Ok(None)
    }

    async fn repeat(&self, repeated: &Loop, scope: &Scope<'_>) -> Flow {
        loop {
            match &repeated.turns {
                Turns::For(name, query) => {
                    return self
                        .for_each_row(repeated, name.as_ref(), query, scope)
                        .await;
                }
                Turns::While(condition) if !self.holds(condition, scope).await? => return Ok(()),
                _ => self.turn(repeated, scope).await?,
            }
            if let Turns::Until(condition) = &repeated.turns
                && self.holds(condition, scope).await?
            {
                return Ok(());
            }
        }
    }

    async fn rows_of(&self, query: &Deferred<Statement>, scope: &Scope<'_>) -> Result<LogicalPlan> {
        let context = self.context(scope)?;
        let query = match resolved(&context, query, parse_statement_in_block)?.as_ref() {
            // Unlike a statement's result, these rows keep their collations and units.
            Statement::Query(query) => {
                let relations = LoadedRelations::of_query(&context, query, &[]).await;
                context.binder(&relations).query(query)?
            }
            _ => self.plan(query, scope).await?,
        };
        Ok(query)
    }

    async fn use_cursor(
        &self,
        name: &[String],
        action: &CursorAction,
        scope: &Scope<'_>,
    ) -> Result<()> {
        let cursor = scope.cursors.iter().rfind(|cursor| cursor.is_named(name));
        let (cursor, driver) = (
            cursor.ok_or_else(|| {
                err!(
                    CURSOR_NOT_FOUND,
                    "no enclosing block declares the cursor {}",
                    name.join(".")
                )
            })?,
            self.driver.for_next_statement(),
        );
        match action {
            CursorAction::Open(values) => {
                let mut inner = scope.clone();
                for (value, name) in values {
                    inner
                        .request
                        .parameters
                        .named
                        .insert(name.clone(), self.value(value, scope).await?);
                }
                cursor
                    .open(&self.rows_of(&cursor.query, &inner).await?, &driver)
                    .await
            }
            CursorAction::Fetch(variables) => {
                cursor
                    .fetch(&self.context(scope)?, variables, &driver)
                    .await
            }
            CursorAction::Close => cursor.close().await,
        }
    }

    /// The query has ended before the first turn, so the body may change the tables that it reads.
    async fn for_each_row(
        &self,
        repeated: &Loop,
        name: Option<&String>,
        query: &Deferred<Statement>,
        scope: &Scope<'_>,
    ) -> Flow {
        let query = self.rows_of(query, scope).await?;
        let rows = self.driver.for_next_statement().spool(&query).await?;
        let mut batches = rows.read();
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                let columns = query.schema().fields().iter().zip(batch.columns());
                let values = columns.map(|(field, column)| {
                    Ok((
                        field.name().clone(),
                        ScalarValue::try_from_array(column, row)?,
                    ))
                });
                let frame = Frame::local(name, values.collect::<Result<Vec<_>>>()?, true);
                self.turn(repeated, &scope.with(frame)).await?;
            }
        }
        Ok(())
    }

    async fn turn(&self, repeated: &Loop, scope: &Scope<'_>) -> Flow {
        // A loop that never waits could not be cancelled.
        tokio::task::consume_budget().await;
        match self.steps(&repeated.body, scope).await {
            Err(Jump::Iterate(label)) if repeated.label.as_ref() == Some(&label) => Ok(()),
            flow => flow,
        }
    }

    async fn signal(&self, signal: &Signal, scope: &Scope<'_>) -> Result<Raised> {
        let mut message = signal.condition.clone();
        if let Some(text) = &signal.message {
            let text = values::convert(
                &self.context(scope)?,
                self.value(text, scope).await?,
                &DataType::Utf8,
                self.driver,
            )
            .await?;
            message = text.try_as_str().flatten().map_or(message, str::to_owned);
        }
        Ok(Raised::new(&signal.condition, &signal.sqlstate, message))
    }

    async fn get_diagnostics(
        &self,
        items: &[(VariableName, Diagnostic)],
        scope: &Scope<'_>,
    ) -> Result<()> {
        let context = self.context(scope)?;
        for (name, item) in items {
            let text =
                |pick: fn(&Raised) -> &String| ScalarValue::Utf8(scope.caught.map(pick).cloned());
            let value = match item {
                Diagnostic::MessageText => text(|caught| &caught.message),
                Diagnostic::ReturnedSqlState => text(|caught| &caught.sqlstate),
                Diagnostic::ConditionIdentifier => text(|caught| &caught.condition),
                Diagnostic::LineNumber => scope
                    .caught
                    .and_then(|caught| Some(caught.line? as i64))
                    .into(),
                Diagnostic::RowCount => (*self.row_count.lock()).into(),
            };
            let (place, variable) = context.variables.target(name)?;
            place.assign(
                values::convert(&context, value, &variable.value.data_type(), self.driver).await?,
            );
        }
        Ok(())
    }
}

fn resolved<'a, T: Clone>(
    context: &Context,
    part: &'a Deferred<T>,
    parser: fn(&str) -> alluvium_error::Result<T>,
) -> Result<Cow<'a, T>> {
    match part {
        Deferred::Parsed(parsed) => Ok(Cow::Borrowed(parsed)),
        Deferred::Text(sql) => parse_in(context, sql, parser).map(Cow::Owned),
    }
}
