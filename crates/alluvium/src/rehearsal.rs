//! Finds out whether statements would run, for `alluvium check`. This is no stable API.
//!
//! The statements meet the real parser and binder, in a session whose warehouse and paths lie in
//! memory. Definitions take effect there, so later statements see the tables of earlier ones. No
//! row is written, and no file of the user's is opened.

use crate::words::{defined_names, words};
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use alluvium_commands::ddl::rehearsal::CopyDefinitions;
use alluvium_engine::bind::{self, Context, LoadedRelations, Request};
use alluvium_engine::command::command_plan;
use alluvium_engine::plan::spark_state;
use alluvium_engine::session::{REHEARSAL_ROOT, Session};
use alluvium_error::{Classified, Error, Kind, class};
use alluvium_sql::ast::{self, Visitor};
use alluvium_sql::{
    CatalogChange, CreateMode, Maintenance, Pipeline, RelationKind, Statement, TableName, Tune,
    Tuning, Use, VariableChange,
};
use alluvium_warehouse::settings::AUTO_MERGE;
use alluvium_warehouse::stores;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::{DataFrame, SessionContext};

use crate::{DeltaSessionExt, Options, dispatch, install};

/// What stands between a statement and its running.
#[derive(Debug)]
pub enum Finding {
    /// Alluvium would refuse it, whatever the data.
    Refused(DataFusionError),
    /// It needs something that neither the job nor the warehouse has.
    Missing(DataFusionError),
    /// Only a run can tell, for this reason.
    Unchecked(&'static str),
}

/// One warehouse in memory, which the jobs that are checked share in their order.
pub struct Rehearsal {
    base: SessionContext,
    job: SessionContext,
    /// The tables, views, functions and variables whose definitions could not be followed.
    unfollowed: HashSet<String>,
}

impl Rehearsal {
    /// Starts from the definitions in the warehouse of `real`, which is only read.
    pub async fn new(real: &SessionContext) -> Result<Self> {
        let base = SessionContext::new();
        base.register_object_store(
            &REHEARSAL_ROOT.parse().map_err(Error::from)?,
            Arc::new(InMemory::new()),
        );
        let mut options = Options::new()
            .with_warehouse(format!("{REHEARSAL_ROOT}warehouse"))
            .with_allowed_paths([REHEARSAL_ROOT]);
        options.rehearses = true;
        install(&base, options)?;
        let copy = CopyDefinitions(Arc::clone(&Session::of(&real.state())?.warehouse));
        DataFrame::new(spark_state(&base), command_plan(copy)?)
            .collect()
            .await?;
        Ok(Self {
            job: base.new_delta_session()?,
            base,
            unfollowed: HashSet::new(),
        })
    }

    /// Starts the next job, in a session of its own.
    pub fn next_job(&mut self) -> Result<&SessionContext> {
        self.job = self.base.new_delta_session()?;
        Ok(&self.job)
    }

    pub fn session(&self) -> &SessionContext {
        &self.job
    }

    /// `None` if nothing speaks against the statement.
    pub async fn check(&mut self, sql: &str) -> Option<Finding> {
        let (state, mut request) = (spark_state(&self.job), Request::default());
        let finding = match bind::parse(&state, sql, &mut request) {
            Err(error) => self.judge(error, sql),
            Ok(Statement::Block(_)) => {
                Some(Finding::Unchecked("only the syntax of a block is checked"))
            }
            Ok(statement) => {
                let statement = without_pipeline_state(statement);
                self.unfollowed.extend(names_left_to_a_run(&statement, sql));
                match self
                    .rehearse(&state, &statement)
                    .await
                    .err()
                    .and_then(|error| self.judge(error, sql))
                {
                    Some(Finding::Refused(error)) => Some(Finding::Refused(error)),
                    Some(other) => Some(
                        self.unknown_function(&state, &statement)
                            .await
                            .map_or(other, Finding::Refused),
                    ),
                    None => None,
                }
            }
        };
        if finding.is_some() {
            self.unfollowed.extend(defined_names(sql));
        }
        finding
    }

    async fn rehearse(&self, state: &SessionState, statement: &Statement) -> Result<()> {
        let run = async |statement: Statement| {
            let plan = dispatch::plan(state, statement, Request::default()).await?;
            DataFrame::new(state.clone(), plan)
                .collect()
                .await
                .map(drop)
        };
        // Several jobs may create one table, and it is this one's columns that count from here on.
        if let Some((kind, name)) = created_relation(statement) {
            let _ = run(Statement::Catalog(CatalogChange::Drop {
                kind,
                name: name.clone(),
                if_exists: true,
                purge: true,
            }))
            .await;
        }
        if !changes_definitions(statement, Session::of(state)?.settings().is_on(AUTO_MERGE)) {
            return dispatch::plan(state, statement.clone(), Request::default())
                .await
                .map(drop);
        }
        let outcome = run(statement.clone()).await;
        // The statements after a `USE` of something that is missing are checked as if it were there.
        if let (Err(_), Statement::Use(used)) = (&outcome, statement) {
            let name = match used {
                Use::Namespace(name) => name.clone(),
                Use::Either(name) => alluvium_sql::Namespace::Schema(None, name.clone()),
            };
            let catalog = alluvium_sql::Namespace::Catalog(
                Session::of(state)?
                    .current_schema()
                    .namespace(Some(&name))
                    .catalog,
            );
            for name in [catalog, name] {
                run(Statement::Catalog(CatalogChange::CreateNamespace {
                    name,
                    if_not_exists: true,
                    comment: None,
                    location: None,
                    properties: Vec::new(),
                }))
                .await?;
            }
            run(statement.clone()).await?;
        }
        outcome
    }

    fn judge(&self, error: DataFusionError, sql: &str) -> Option<Finding> {
        let Some(class) = error.class() else {
            return Some(Finding::Refused(error));
        };
        let is_any = |classes: &[_]| classes.iter().any(|other| class.is(*other));
        let is_about_names = class.kind() == Kind::NotFound
            || is_any(&[
                class::UNRESOLVED_COLUMN,
                class::UNRESOLVED_VARIABLE,
                class::UNRESOLVABLE_TABLE_VALUED_FUNCTION,
                class::INSERT_COLUMN_ARITY_MISMATCH,
                class::DELTA_READ_TABLE_WITHOUT_COLUMNS,
                class::NOT_A_CONSTANT_STRING,
            ]);
        let is_unfollowed = |name: &String| self.unfollowed.contains(name);
        let lacks_function = class.is(class::UNRESOLVED_ROUTINE)
            && words(sql)
                .iter()
                .any(|name| self.unfollowed.contains(&format!("{name}()")));
        Some(match class.kind() {
            // These depend on what earlier runs left, and on the limits of the rehearsal.
            Kind::AlreadyExists | Kind::Denied => return None,
            _ if is_any(&[
                class::PATH_NOT_FOUND,
                class::UNABLE_TO_INFER_SCHEMA,
                class::DELTA_MISSING_DELTA_TABLE,
                class::DELTA_CREATE_EXTERNAL_TABLE_WITHOUT_TXN_LOG,
            ]) =>
            {
                Finding::Unchecked("its columns come from files, which are not opened")
            }
            _ if is_any(&[
                class::DELTA_VERSION_NOT_FOUND,
                class::DELTA_CDC_START_VERSION_AFTER_LATEST,
                class::DELTA_MISSING_CHANGE_DATA,
                class::DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION,
                class::DELTA_TIMESTAMP_GREATER_THAN_COMMIT,
            ]) =>
            {
                Finding::Unchecked("it depends on a table's history")
            }
            _ if lacks_function || (is_about_names && words(sql).iter().any(is_unfollowed)) => {
                Finding::Unchecked("it depends on an earlier statement that could not be followed")
            }
            _ if is_any(&[
                class::UNRESOLVED_COLUMN,
                class::UNRESOLVED_ROUTINE,
                class::UNRESOLVABLE_TABLE_VALUED_FUNCTION,
                class::FIELD_NOT_FOUND,
            ]) =>
            {
                Finding::Refused(error)
            }
            _ if class.kind() == Kind::NotFound
                || is_any(&[class::UNBOUND_SQL_PARAMETER, class::UNRESOLVED_VARIABLE]) =>
            {
                Finding::Missing(error)
            }
            _ => Finding::Refused(error),
        })
    }

    /// The binder stops at a table that it lacks, but the statement's functions can still be looked up.
    async fn unknown_function(
        &self,
        state: &SessionState,
        statement: &Statement,
    ) -> Option<DataFusionError> {
        let (context, mut calls) = (Context::without_params(state).ok()?, Calls::default());
        statement.walk(&mut calls);
        for call in calls.found {
            let name = TableName::from(&call.name).0.pop()?.to_lowercase();
            let call = ast::Expr::Function(call);
            let relations = LoadedRelations::of_exprs(&context, &[&call], &[]).await;
            match context.binder(&relations).constant(&call) {
                Err(error)
                    if (error.is(class::UNRESOLVED_ROUTINE)
                        || error.is(class::UNSUPPORTED_FEATURE))
                        && !self.unfollowed.contains(&format!("{name}()")) =>
                {
                    return Some(error);
                }
                _ => {}
            }
        }
        None
    }
}

/// The calls of functions that are not built in, without their arguments.
#[derive(Default)]
struct Calls {
    found: Vec<ast::Function>,
    has_query: bool,
}

impl Visitor for Calls {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.has_query = true;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::Function(call) = expr
            && !alluvium_spark::is_built_in(&call.name)
        {
            let args = ast::FunctionArguments::List(ast::FunctionArgumentList {
                duplicate_treatment: None,
                args: Vec::new(),
                clauses: Vec::new(),
            });
            self.found.push(ast::Function {
                args,
                over: None,
                filter: None,
                within_group: Vec::new(),
                ..call.clone()
            });
        }
        ControlFlow::Continue(())
    }
}

/// A table that was copied from the real warehouse is no longer known as a streaming table or a materialized view.
fn without_pipeline_state(statement: Statement) -> Statement {
    let Statement::Pipeline(sql) = &statement else {
        return statement;
    };
    match sql.as_ref().clone() {
        Pipeline::Refresh { name, .. } => Statement::Tune(Tune {
            kind: Tuning::Cache,
            table: Some(name),
            columns: Vec::new(),
        }),
        Pipeline::Drop {
            name, if_exists, ..
        } => Statement::Catalog(CatalogChange::Drop {
            kind: RelationKind::Table,
            name,
            if_exists,
            purge: true,
        }),
        _ => statement,
    }
}

fn has_query(statement: &Statement) -> bool {
    let mut calls = Calls::default();
    statement.walk(&mut calls);
    calls.has_query
}

/// The names whose meaning this statement may change in a way that only its run would show.
fn names_left_to_a_run(statement: &Statement, sql: &str) -> Vec<String> {
    let last = |name: &Vec<String>| name.last().map(|name| name.to_lowercase());
    match statement {
        Statement::Variable(VariableChange::SetRow(names, _)) => {
            names.iter().filter_map(last).collect()
        }
        Statement::Variable(VariableChange::Set(pairs)) if has_query(statement) => {
            pairs.iter().filter_map(|(name, _)| last(name)).collect()
        }
        // The statement that it runs is inside the quotes.
        Statement::ExecuteImmediate(execute) => execute
            .into
            .iter()
            .filter_map(last)
            .chain(defined_names(&sql.replace(['\'', '"'], " ")))
            .collect(),
        _ => Vec::new(),
    }
}

fn created_relation(statement: &Statement) -> Option<(RelationKind, &TableName)> {
    match statement {
        Statement::CreateTable(sql) if sql.mode == CreateMode::Create && !sql.temporary => {
            Some((RelationKind::Table, &sql.name))
        }
        Statement::CreateView(sql) if sql.mode == CreateMode::Create && !sql.temporary => {
            Some((RelationKind::View, &sql.name))
        }
        Statement::Pipeline(sql) if let Pipeline::Create(sql) = sql.as_ref() => {
            Some((RelationKind::Table, &sql.name))
        }
        _ => None,
    }
}

/// Whether later statements could be bound differently once this one has run.
fn changes_definitions(statement: &Statement, merges_schemas: bool) -> bool {
    match statement {
        Statement::Insert(sql) => sql.evolves_schema || merges_schemas,
        Statement::Merge(sql) => sql.evolves_schema || merges_schemas,
        Statement::Maintain(_, sql) => matches!(**sql, Maintenance::Convert { .. }),
        Statement::Variable(_) => !has_query(statement),
        Statement::Query(_)
        | Statement::Show(_)
        | Statement::Describe(_)
        | Statement::Explain { .. }
        | Statement::Delete(_)
        | Statement::Update(_)
        | Statement::Truncate(_)
        | Statement::TruncatePartitions(..)
        | Statement::Export(_)
        | Statement::Tune(_)
        | Statement::ExecuteImmediate(_) => false,
        _ => true,
    }
}

/// The start of `sql`, for a report. A statement that may hold a secret shows only its first word.
pub fn headline(sql: &str) -> String {
    const LONGEST: usize = 100;
    let is_delicate =
        stores::secret_in(sql).is_some() || stores::is_signed(sql) || stores::shown("", sql) != sql;
    let start = if is_delicate {
        sql.split_whitespace().next()
    } else {
        sql.lines().next()
    };
    start.unwrap_or_default().chars().take(LONGEST).collect()
}
