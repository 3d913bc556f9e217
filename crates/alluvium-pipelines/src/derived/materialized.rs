//! `REFRESH MATERIALIZED VIEW`. The method is chosen at bind time, so `EXPLAIN` shows it:
//!
//! - None, if the source tables and the query's meaning are unchanged.
//! - Incremental, if the query has a [`Shape`] that can follow changes, and these can still be read
//!   and are not too many.
//! - Full otherwise. The result's `reason` says why.

use std::fmt;

use alluvium_engine::Work;
use alluvium_engine::bind::{Context, delta_relation};
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::results::columns;
use alluvium_engine::transaction::Operation;
use alluvium_error::{Classified, Kind};
use alluvium_exec::scan::METADATA_COLUMN;
use alluvium_log::DataType;
use alluvium_sql::DerivedKind;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use object_store::ObjectStoreExt;

use super::basis::Sources;
use super::delivery::Delivery;
use super::derivation::{Basis, Progress};
use super::quarantine::settle_quarantine;
use super::{Derivation, Output};
use crate::format::OWN_FOLDER;
use crate::incremental::{Changes, Maintenance, Shape};
use crate::metrics::RESULT;
use crate::{RefreshMethod, RefreshMetrics, plans};

const OPERATION: Operation = Operation::RefreshMaterializedView;

pub(super) struct Refresh {
    output: Output,
    stored: Derivation,
    /// The record to commit, with the source versions that the query was bound to.
    next: Derivation,
    query: LogicalPlan,
    shape: Option<Shape>,
    /// Set for an incremental refresh.
    changes: Option<Changes>,
    method: RefreshMethod,
    reason: String,
}

/// The inner error says why the query cannot be maintained incrementally.
fn shape(
    context: &Context,
    derivation: &Derivation,
    query: &LogicalPlan,
    sources: &Sources,
) -> Result<Result<Shape, String>> {
    Ok(if !sources.is_repeatable {
        Err(
            "the query has random values, or reads more than the newest versions of Delta tables"
                .to_owned(),
        )
    } else if !derivation.query.expectations.is_empty() || derivation.query.declares_columns {
        Err("the view has expectations or declared columns".to_owned())
    } else if sources.use_metadata(context, query)? {
        Err(format!("the query uses {METADATA_COLUMN}"))
    } else {
        Shape::of(query)?.map_err(|obstacle| format!("the query has {obstacle}"))
    })
}

fn basis_of(derivation: &Derivation) -> Basis {
    match &derivation.progress {
        Progress::MaterializedView(basis) => basis.clone(),
        Progress::StreamingTable(_) => Basis::default(),
    }
}

/// Binds the stored query and chooses the refresh method. `full` forces a full refresh, and gives
/// the reason to report.
pub(super) async fn bind(
    outer: &Context<'_>,
    output: Output,
    stored: Derivation,
    full: Option<&str>,
) -> Result<Refresh> {
    let (context, mut next) = (stored.query.text.context(outer, None)?, stored.clone());
    let query = stored
        .query
        .text
        .bind(&context, DerivedKind::MaterializedView, &mut next.reads)
        .await?;
    let sources = Sources::of(&context, &query)?;
    let shape = shape(&context, &next, &query, &sources)?;
    let (old, mut new) = (basis_of(&stored), sources.basis(&context, &query)?);
    let ids = |basis: &Basis| {
        Vec::from_iter(
            basis
                .versions
                .iter()
                .map(|(location, (id, _))| (location.clone(), id.clone())),
        )
    };
    let choice = match (full, &shape) {
        (Some(reason), _) => Err(reason.to_owned()),
        (_, Err(reason)) if new.meaning.is_none() => Err(reason.clone()),
        _ if ids(&old) != ids(&new) => Err("a table that the query reads was replaced".to_owned()),
        _ if old.meaning != new.meaning => Err(
            "the query depends on the time, or on a view or columns that have changed".to_owned(),
        ),
        _ if old.versions == new.versions => Ok(None),
        (_, Err(reason)) => Err(reason.clone()),
        (_, Ok(shape)) => match Changes::since(&context, &old.versions, &sources.scans).await? {
            None => Err("the changes since the last refresh can no longer be read".to_owned()),
            Some(changes) if changes.is_empty() => Ok(None),
            Some(changes) => match obstacle(&output, &stored, shape, &query, &changes).await? {
                Some(reason) => Err(reason.to_owned()),
                None => Ok(Some(changes)),
            },
        },
    };
    let (method, reason, changes) = match choice {
        Ok(None) => (
            RefreshMethod::None,
            "its tables have not changed".to_owned(),
            None,
        ),
        Ok(Some(changes)) => (
            RefreshMethod::Incremental,
            changes.describe(),
            Some(changes),
        ),
        Err(reason) => (RefreshMethod::Full, reason, None),
    };
    new.totals = old.totals.filter(|_| method == RefreshMethod::None);
    next.progress = Progress::MaterializedView(new);
    Ok(Refresh {
        output,
        stored,
        next,
        query,
        shape: shape.ok(),
        changes,
        method,
        reason,
    })
}

/// Why these `changes` are better not followed, if they are not.
async fn obstacle(
    view: &Output,
    stored: &Derivation,
    shape: &Shape,
    query: &LogicalPlan,
    changes: &Changes,
) -> Result<Option<&'static str>> {
    let is_opaque = |data_type: &DataType| {
        data_type.contains(&|part| matches!(part, DataType::Map(_) | DataType::Variant))
    };
    let (layouts, state) = (shape.layouts(), &stored.state);
    Ok(
        if state.stores.len() != layouts.len() || state.check(&layouts).is_err() {
            Some("the view has no totals of its groups yet")
        } else if shape.compares_rows(query, changes)
            && view
                .table
                .schema()
                .fields
                .iter()
                .any(|field| is_opaque(&field.data_type))
        {
            Some("rows were deleted or updated, and maps and variants cannot be compared")
        } else if changes.are_too_many().await? {
            Some("so much has changed that this is cheaper")
        } else {
            None
        },
    )
}

impl Refresh {
    fn maintenance<'a>(&'a self, delivery: &Delivery<'a>, driver: &'a Driver) -> Maintenance<'a> {
        Maintenance {
            context: delivery.context,
            query: &self.query,
            table: self.output.log.location(),
            batch: delivery.derivation.batch,
            driver,
        }
    }

    async fn follow<'a>(
        &'a self,
        mut delivery: Delivery<'a>,
        shape: &Shape,
        changes: &Changes,
        driver: &'a Driver,
    ) -> Result<Delivery<'a>> {
        let view = self.output.base.clone().ok_or_else(|| {
            datafusion::common::internal_datafusion_err!("a new view has no changes")
        })?;
        let rows = delta_relation("the view", view)?.plan;
        let rows = plans::select(
            rows.clone(),
            plans::values_of(&rows)
                .into_iter()
                .take(self.query.schema().fields().len()),
        )?;
        let effect;
        (effect, delivery.derivation.state) = self
            .maintenance(&delivery, driver)
            .follow(shape, changes, rows, &self.stored.state)
            .await?;
        if let Some(effect) = effect {
            delivery.write(effect).await?;
        }
        Ok(delivery)
    }

    async fn recompute<'a>(
        &'a self,
        mut delivery: Delivery<'a>,
        driver: &'a Driver,
    ) -> Result<Delivery<'a>> {
        let effect;
        (effect, delivery.derivation.state) = self
            .maintenance(&delivery, driver)
            .in_full(self.shape.as_ref())
            .await?;
        delivery.replaces_rows = true;
        delivery.fit(&self.query)?;
        delivery.write(effect).await?;
        Ok(delivery)
    }

    async fn deliver(&self, driver: &Driver) -> Result<RefreshMetrics> {
        let context = self
            .stored
            .query
            .text
            .context(&Context::without_params(&driver.state)?, None)?;
        settle_quarantine(&self.output, &self.stored, driver).await?;
        let mut refreshed = RefreshMetrics::of(self.method, self.reason.clone());
        let begin = || {
            Delivery::new(
                &context,
                self.output.clone(),
                &self.stored,
                self.next.clone(),
                false,
                driver,
            )
        };
        let delivery = match self.shape.as_ref().zip(self.changes.as_ref()) {
            None if self.method == RefreshMethod::Full => self.recompute(begin(), driver).await?,
            None if self.next.progress == self.stored.progress => return Ok(refreshed),
            None => begin(),
            Some((shape, changes)) => match self.follow(begin(), shape, changes, driver).await {
                Ok(delivery) => delivery,
                Err(error)
                    if error.class().is_some_and(|class| {
                        matches!(class.kind(), Kind::Cancelled | Kind::TimedOut)
                    }) =>
                {
                    return Err(error);
                }
                // The files of old rows may be gone. And changes pair rows that never were in their
                // tables together, on which an expression may fail.
                Err(error) => {
                    refreshed = RefreshMetrics::of(
                        RefreshMethod::Full,
                        format!("the changes could not be followed: {}", error.shown()),
                    );
                    self.recompute(begin(), driver).await?
                }
            },
        };
        let operation = if self.output.starts_empty() {
            Operation::CreateMaterializedView
        } else {
            OPERATION
        };
        let parameters = vec![
            ("method", refreshed.method.to_string()),
            ("reason", refreshed.reason.clone()),
        ];
        refreshed.affected_rows = delivery.commit(operation, parameters).await?;
        if let Some(name) = basis_of(&self.stored)
            .totals
            .filter(|_| self.method != RefreshMethod::None)
        {
            let view = self.output.log.location();
            // A leftover file only takes space.
            let _ = view
                .store()
                .delete(
                    &view
                        .root()
                        .clone()
                        .join(OWN_FOLDER)
                        .join("totals")
                        .join(name),
                )
                .await;
        }
        let since = self.changes.as_ref().and_then(|changes| changes.since);
        Ok(RefreshMetrics {
            lag: RefreshMetrics::lag_since(since, self.output.log.clock().as_ref()),
            ..refreshed
        })
    }
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{OPERATION} {}, method: {}, as {}",
            self.output.id, self.method, self.reason
        )
    }
}

impl Command for Refresh {
    fn result_schema(&self) -> Schema {
        columns(RESULT)
    }

    /// An incremental refresh plans each phase from the result of the one before, so it shows none.
    fn preview<'a>(&'a self, _: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async { Ok((self.method == RefreshMethod::Full).then(|| self.query.clone())) })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move { self.deliver(driver).await?.into_outcome(driver) })
    }
}
