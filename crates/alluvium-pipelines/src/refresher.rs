//! Refreshes streaming tables and materialized views in dependency order.

use crate::RefreshMethod;
use crate::schedule::{self, Timetable};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use alluvium_catalog::{Content, QualifiedName};
use alluvium_engine::Work;
use alluvium_engine::bind::{Context, LoadedRelations, Request};
use alluvium_engine::command::{Bound, Reports, plan_statement};
use alluvium_engine::plan::spark_state;
use alluvium_engine::session::Session;
use alluvium_error::err;
use alluvium_log::DeltaLog;
use alluvium_sql::{DerivedKind, Pipeline, Statement, parse_table_name};
use alluvium_warehouse::TableId;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::{DataFrame, SessionContext};
use tokio::time::Instant;

use crate::derived::Derivation;
use crate::follow::FULL_LOOK_INTERVAL;
use crate::{Refresh, RefreshMetrics, derived, errors};

/// Refreshes the streaming tables and materialized views of a warehouse, one round per call to
/// [`refresh`](Self::refresh).
///
/// Reuse it across rounds. It remembers which tables are up to date, and for those only checks
/// whether a source has a new commit.
#[must_use]
#[non_exhaustive]
pub struct Refresher {
    ctx: SessionContext,
    names: Vec<String>,
    /// In dependency order: each table comes after those that it reads.
    steps: Vec<Step>,
    unreadable: Vec<Unreadable>,
    planned: Option<Instant>,
    /// If schedules are kept, when each table that has one was last refreshed, in milliseconds.
    refreshed: Option<HashMap<QualifiedName, i64>>,
}

/// A table whose state could not be read. It may be a derived table, so each round reports it as
/// failed.
struct Unreadable {
    name: QualifiedName,
    error: Arc<DataFusionError>,
}

struct Step {
    name: QualifiedName,
    log: Arc<DeltaLog>,
    derivation: Derivation,
    /// Whether the last round left it up to date.
    is_fresh: bool,
    /// Its schedule, and the time of its last commit.
    timetable: Option<(Timetable, i64)>,
}

impl Step {
    /// `None` unless the table of `log` is a derived one.
    async fn of(
        context: &Context<'_>,
        name: QualifiedName,
        log: Arc<DeltaLog>,
    ) -> Result<Option<Self>> {
        let snapshot = log.latest().await?;
        let Some(derivation) = Derivation::of(&snapshot)? else {
            return Ok(None);
        };
        let timetable = match snapshot
            .table()
            .metadata()
            .configuration
            .get(schedule::PROPERTY)
        {
            Some(clause) => Some((
                Timetable::new(context, clause)?,
                snapshot.timestamp().await?,
            )),
            None => None,
        };
        Ok(Some(Self {
            name,
            log,
            derivation,
            is_fresh: false,
            timetable,
        }))
    }

    fn feeds(&self, other: &Self) -> bool {
        let own = [
            Some(self.log.location().url().as_str()),
            self.derivation.quarantine.as_deref(),
        ];
        other
            .derivation
            .sources()
            .any(|read| own.contains(&Some(read)))
    }
}

impl Refresher {
    /// A refresher for all streaming tables and materialized views in the warehouse.
    pub fn new(ctx: &SessionContext) -> Self {
        Self {
            ctx: ctx.clone(),
            names: Vec::new(),
            steps: Vec::new(),
            unreadable: Vec::new(),
            planned: None,
            refreshed: None,
        }
    }

    /// Limits the refresher to the table `name`, written as in SQL. Call it again to add more
    /// tables.
    pub fn with_table(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self.planned = None;
        self
    }

    /// Leaves a table that has a `SCHEDULE` or a `TRIGGER ON UPDATE` alone until it is due.
    pub fn keeping_schedules(mut self) -> Self {
        self.refreshed.get_or_insert_default();
        self
    }

    /// Runs one round, and returns an entry for each table that was refreshed or failed. A failure
    /// blocks only the tables downstream of it.
    pub async fn refresh(&mut self) -> Result<Vec<Refresh>> {
        if self
            .planned
            .is_none_or(|planned| planned.elapsed() >= FULL_LOOK_INTERVAL)
        {
            let (steps, unreadable) = self.find_steps().await?;
            (self.steps, self.unreadable) = (in_order(steps)?, unreadable);
            self.planned = Some(Instant::now());
        }
        let failure = |table: &Unreadable| Refresh {
            table: table.name.to_string(),
            outcome: Err(DataFusionError::Shared(Arc::clone(&table.error))),
        };
        let mut round: Vec<_> = self.unreadable.iter().map(failure).collect();
        let mut failed = Vec::new();
        for index in 0..self.steps.len() {
            let started = self.steps[index].log.clock().now_millis();
            if !self.is_due(index, started) {
                continue;
            }
            let mut failures = failed.iter().map(|failed: &usize| &self.steps[*failed]);
            let outcome = match failures.find(|failed| failed.feeds(&self.steps[index])) {
                Some(source) => {
                    Err(err!(UPSTREAM_FAILED, "not run, as {} failed", source.name).into())
                }
                None => self.run(index).await,
            };
            self.steps[index].is_fresh = outcome.is_ok();
            if let Ok(metrics) = &outcome {
                self.note_refresh(
                    index,
                    started,
                    metrics
                        .as_ref()
                        .is_some_and(|done| done.method != RefreshMethod::None),
                );
            }
            failed.extend(outcome.is_err().then_some(index));
            let table = self.steps[index].name.to_string();
            round.extend((outcome.transpose()).map(|outcome| Refresh { table, outcome }));
        }
        Ok(round)
    }

    fn is_due(&mut self, index: usize, now: i64) -> bool {
        let Step {
            name, timetable, ..
        } = &self.steps[index];
        match self.refreshed.as_mut().zip(timetable.as_ref()) {
            Some((refreshed, (timetable, committed))) => {
                timetable.is_due(*refreshed.entry(name.clone()).or_insert(*committed), now)
            }
            None => true,
        }
    }

    fn note_refresh(&mut self, index: usize, started: i64, has_changed: bool) {
        let Step {
            name, timetable, ..
        } = &self.steps[index];
        if let Some((refreshed, (timetable, _))) = self.refreshed.as_mut().zip(timetable.as_ref())
            && (has_changed || timetable.counts_idle_refreshes())
        {
            refreshed.insert(name.clone(), started);
        }
    }

    /// `None` if none of the table's sources has a new commit.
    async fn run(&mut self, index: usize) -> Result<Option<RefreshMetrics>> {
        let (warehouse, step) = (
            Arc::clone(&Session::of(&*self.ctx.state_ref().read())?.warehouse),
            &mut self.steps[index],
        );
        if let Some(awaited) = step.derivation.awaited_commits().filter(|_| step.is_fresh) {
            let mut has_news = false;
            for (location, version) in awaited {
                has_news = has_news
                    || warehouse
                        .log(&alluvium_warehouse::folder_url(&location)?)?
                        .has_commit(version)
                        .await?;
            }
            if !has_news {
                return Ok(None);
            }
        }
        let metrics = refresh(&self.ctx, &step.name, step.derivation.kind()).await?;
        if let Some(derivation) = Derivation::of(&*step.log.latest().await?)? {
            step.derivation = derivation;
        }
        Ok(Some(metrics))
    }

    async fn find_steps(&self) -> Result<(Vec<Step>, Vec<Unreadable>)> {
        let state = spark_state(&self.ctx);
        let context = Context::without_params(&state)?;
        let (warehouse, mut steps) = (&context.session.warehouse, Vec::new());
        if let Some(root) = &warehouse.root
            && !warehouse.catalog()?.exists().await?
        {
            let reason =
                "it holds no warehouse, so there is nothing to refresh; check its spelling";
            return Err(errors::invalid_path(root, reason));
        }
        for text in &self.names {
            let table = context.open(&parse_table_name(text)?).await?;
            let step = match table.id {
                TableId::Named(name) => Step::of(&context, name, table.log).await?,
                TableId::Path(_) => None,
            };
            steps.push(step.ok_or_else(|| {
                errors::not_for(
                    "REFRESH",
                    text,
                    "neither a streaming table nor a materialized view",
                )
            })?);
        }
        if !self.names.is_empty() {
            return Ok((steps, Vec::new()));
        }
        let mut unreadable = Vec::new();
        for (catalog, _) in warehouse
            .catalog()?
            .namespaces()
            .await?
            .into_iter()
            .filter(|(name, _)| name.schema.is_none())
        {
            for entry in warehouse.entries(&catalog).await? {
                let Content::Delta(folder @ alluvium_catalog::Folder { managed: true, .. }) =
                    entry.content
                else {
                    continue;
                };
                let log = warehouse.log(&folder.location)?;
                match Step::of(&context, entry.name.clone(), log).await {
                    Ok(found) => steps.extend(found),
                    Err(error) => unreadable.push(Unreadable {
                        name: entry.name,
                        error: Arc::new(error),
                    }),
                }
            }
        }
        Ok((steps, unreadable))
    }
}

/// Runs a `REFRESH` statement through the normal planner, so that it is retried after a conflict.
async fn refresh(
    ctx: &SessionContext,
    name: &QualifiedName,
    kind: DerivedKind,
) -> Result<RefreshMetrics> {
    let name = TableId::Named(name.clone()).to_table_name();
    let statement = Statement::Pipeline(Box::new(Pipeline::Refresh {
        kind,
        name,
        full: false,
    }));
    let mut state = spark_state(ctx);
    let reports = Reports::listen(&mut state);
    let plan = plan_statement(&state, statement, Request::default(), bind_refresh).await?;
    DataFrame::new(state, plan).collect().await?;
    (reports.take().pop()).ok_or_else(|| internal_datafusion_err!("REFRESH reported nothing"))
}

fn bind_refresh<'a>(
    context: &'a Context<'a>,
    _: &'a LoadedRelations,
    statement: &'a Statement,
) -> Work<'a, Bound> {
    Box::pin(async move {
        match statement {
            Statement::Pipeline(sql)
                if let Pipeline::Refresh { kind, name, full } = sql.as_ref() =>
            {
                derived::bind_refresh(context, name, *kind, *full).await
            }
            _ => internal_err!("a refresher runs only REFRESH"),
        }
    })
}

fn in_order(mut waiting: Vec<Step>) -> Result<Vec<Step>> {
    let mut ordered = Vec::new();
    while let Some(first) = waiting.first() {
        let ready = waiting
            .iter()
            .position(|step| !waiting.iter().any(|other| other.feeds(step)));
        let ready = ready.ok_or_else(|| errors::pipeline_cycle(&first.name))?;
        ordered.push(waiting.remove(ready));
    }
    Ok(ordered)
}

impl fmt::Debug for Refresher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refresher")
            .field("names", &self.names)
            .finish_non_exhaustive()
    }
}
