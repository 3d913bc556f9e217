//! `REFRESH STREAMING TABLE`: runs batches of each flow until its sources have nothing new.
//!
//! Each batch commits its rows together with the sources' new positions and its state. After a
//! conflict, the table is opened again and the refresh continues from the stored positions.

use std::fmt;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::results::columns;
use alluvium_engine::rules::Rules;
use alluvium_engine::transaction::{Metric, Operation};
use alluvium_error::{Classified, class};
use arrow::datatypes::Schema;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::delivery::Delivery;
use super::flow::{Flow, NextBatch};
use super::quarantine::settle_quarantine;
use super::{Derivation, Output};
use crate::kafka::name_the_record;
use crate::metrics::RESULT;
use crate::plans::Effect;
use crate::source::Taken;
use crate::stateful::Advance;
use crate::{RefreshMethod, RefreshMetrics, errors};

pub(super) struct Refresh {
    pub output: Output,
    pub full: bool,
}

/// What one batch has done.
#[derive(Default)]
struct Batch {
    taken: Taken,
    rows: u64,
    late_rows: u64,
}

impl Refresh {
    /// Runs the flows of these names. One that fails holds up no other.
    pub async fn catch_up(&self, flows: Vec<String>, driver: &Driver) -> Result<Outcome> {
        let mut refreshed = RefreshMetrics::of(
            RefreshMethod::None,
            "the sources have no new rows".to_owned(),
        );
        let (mut starts_again, mut batches, mut since, mut failure) = (self.full, 0, None, None);
        for name in flows {
            loop {
                let unrecorded = (batches > 0 || !driver.is_analyzed).then(|| driver.unrecorded());
                let batch = match self
                    .run_batch(&name, starts_again, unrecorded.as_ref().unwrap_or(driver))
                    .await
                {
                    Ok(batch) => batch,
                    // Another refresh has taken that batch, or the table has changed.
                    Err(error) if error.winning_version().is_some() => continue,
                    Err(error) if starts_again || error.is(class::CANCELLED) => {
                        return Err(explained(error));
                    }
                    Err(error) => {
                        failure.get_or_insert(explained(error));
                        break;
                    }
                };
                batches += u64::from(batch.taken.has_rows || starts_again);
                refreshed.affected_rows += batch.rows;
                refreshed.late_rows += batch.late_rows;
                (since, starts_again) = (since.or(batch.taken.since), false);
                if !batch.taken.has_more {
                    break;
                }
            }
        }
        failure.map_or(Ok(()), Err)?;
        if batches > 0 {
            refreshed.method = if self.full {
                RefreshMethod::Full
            } else {
                RefreshMethod::Incremental
            };
            refreshed.reason = format!(
                "{batches} {} of new rows",
                if batches == 1 { "batch" } else { "batches" }
            );
        }
        if refreshed.late_rows > 0 {
            refreshed.reason += &format!(", of which {} came too late", refreshed.late_rows);
        }
        refreshed.lag = RefreshMetrics::lag_since(since, self.output.log.clock().as_ref());
        refreshed.into_outcome(driver)
    }

    async fn run_batch(&self, name: &str, starts_again: bool, driver: &Driver) -> Result<Batch> {
        let output = self.output.reopened().await?;
        let stored = derivation(&output)?;
        // A full refresh replaces all of the side table's rows, so staged ones need not be moved.
        if !starts_again {
            settle_quarantine(&output, &stored, driver).await?;
        }
        let mut next = stored.clone();
        if starts_again {
            next.start_again();
        }
        let Some(mut flow) = next.flow(name).filter(|flow| !flow.is_done) else {
            return Ok(Batch::default());
        };
        let bound = flow
            .next_batch(
                &Context::without_params(&driver.state)?,
                output.log.location(),
            )
            .await?;
        next.set_flow(flow.clone());
        let must_write = starts_again || flow.state.outdates_rows;
        if next == stored && !must_write {
            return Ok(Batch {
                taken: bound.taken,
                ..Batch::default()
            });
        }
        for ledger in &bound.taken.ledgers {
            ledger.save().await?;
        }
        let mut delivery =
            Delivery::new(&bound.context, output, &stored, next, starts_again, driver);
        let mut late_rows = 0;
        if bound.taken.has_rows || must_write {
            late_rows = match write(&mut delivery, &bound, &mut flow, driver).await {
                Ok(late_rows) => late_rows,
                // The refresh that has overtaken this one may have deleted the state that it reads.
                Err(error) if let Some(version) = self.overtaken(&stored).await? => {
                    return Err(errors::overtaken(&self.output.id, error.shown())
                        .lost_to(version)
                        .into());
                }
                Err(error) => return Err(name_the_record(error, &bound.rows, driver).await),
            };
        }
        let mode = if delivery.replaces_rows {
            "Complete"
        } else if bound.feed.is_some() || bound.plan.changes_rows() {
            "Update"
        } else {
            "Append"
        };
        let mut parameters = vec![
            ("outputMode", mode.to_owned()),
            ("epochId", delivery.derivation.batch.to_string()),
        ];
        parameters.extend((!name.is_empty()).then(|| ("flow", name.to_owned())));
        parameters.extend(
            flow.state
                .watermark
                .and_then(chrono::DateTime::from_timestamp_micros)
                .map(|time| ("watermark", time.to_rfc3339())),
        );
        delivery.derivation.set_flow(flow);
        let rows = delivery
            .commit(Operation::StreamingUpdate, parameters)
            .await?;
        Ok(Batch {
            taken: bound.taken,
            rows,
            late_rows,
        })
    }

    /// The table's version, if it has had another batch since `stored`.
    async fn overtaken(&self, stored: &Derivation) -> Result<Option<i64>> {
        let now = self.output.log.latest().await?;
        Ok(Derivation::of(&now)?
            .is_some_and(|now| now.batch != stored.batch)
            .then(|| now.version()))
    }

    fn flow_names(&self) -> Result<Vec<String>> {
        Ok(derivation(&self.output)?
            .all_flows()
            .into_iter()
            .map(|flow| flow.name)
            .collect())
    }
}

/// Runs the batch up to its commit, and returns the number of late rows.
async fn write(
    delivery: &mut Delivery<'_>,
    bound: &NextBatch<'_>,
    flow: &mut Flow,
    driver: &Driver,
) -> Result<u64> {
    if flow.changes_rows && delivery.derivation.all_flows().len() > 1 {
        return Err(errors::shared_aggregation().into());
    }
    delivery.fit(bound.shape())?;
    let (context, table, batch) = (
        &bound.context,
        delivery.output.log.location().clone(),
        delivery.derivation.batch,
    );
    let is_outdated = std::mem::take(&mut flow.state.outdates_rows);
    // An expectation may drop a group that it has kept before, and a cast may make two keys one.
    let may_upsert = delivery.derivation.query.expectations.is_empty()
        && !delivery.derivation.query.declares_columns
        && !is_outdated;
    let Advance {
        mut effect,
        state,
        late_rows,
    } = bound
        .plan
        .advance(context, (&table, &flow.state), batch, may_upsert, driver)
        .await?;
    flow.state = state;
    if flow.state.watermark.is_some() {
        delivery
            .metrics
            .push((Metric::NumRowsDroppedByWatermark, late_rows));
    }
    if let (Some(feed), Effect::Append(rows)) = (&bound.feed, &effect) {
        let events = delivery
            .judge(
                feed.chosen(context, rows.clone())?,
                feed.removes(context, rows)?,
            )
            .await?;
        let rules = Rules::new(context, &delivery.output.table)?;
        (effect, delivery.derivation.events) = feed
            .apply(
                context,
                events,
                &rules,
                (&table, &delivery.derivation.events),
                batch,
                driver,
            )
            .await?;
    }
    delivery.write(effect).await?;
    Ok(late_rows)
}

fn explained(error: DataFusionError) -> DataFusionError {
    match error.is(class::FAILED_READ_FILE::FILE_NOT_EXIST)
        || error.is(class::DELTA_DELETION_VECTOR_MISSING)
    {
        true => errors::source_gone(error.shown()).into(),
        false => error,
    }
}

fn derivation(output: &Output) -> Result<Derivation> {
    let found = output
        .base
        .as_deref()
        .map(Derivation::of)
        .transpose()?
        .flatten();
    Ok(found
        .ok_or_else(|| errors::not_for("STREAMING TABLE", &output.id, "another kind of table"))?)
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "REFRESH STREAMING TABLE {}{}",
            self.output.id,
            if self.full { " FULL" } else { "" }
        )
    }
}

impl Command for Refresh {
    fn result_schema(&self) -> Schema {
        columns(RESULT)
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let mut derivation = derivation(&self.output)?;
            if self.full {
                derivation.start_again();
            }
            let Some(mut flow) = derivation
                .all_flows()
                .into_iter()
                .find(|flow| !flow.is_done)
            else {
                return Ok(None);
            };
            Ok(Some(
                flow.next_batch(&Context::without_params(state)?, self.output.log.location())
                    .await?
                    .rows,
            ))
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move { self.catch_up(self.flow_names()?, driver).await })
    }
}
