//! `REFRESH STREAMING TABLE`: runs batches until the sources have nothing new.
//!
//! Each batch commits its rows together with the sources' new positions. After a conflict, the
//! table is opened again and the refresh continues from the stored positions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::results::columns;
use alluvium_engine::transaction::Operation;
use alluvium_error::{Classified, class};
use alluvium_log::TableLocation;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use super::delivery::Delivery;
use super::derivation::Progress;
use super::quarantine::settle_quarantine;
use super::{Derivation, Output, linearity};
use crate::metrics::RESULT;
use crate::source::{Inputs, SCAN_PREFIX, Taken};
use crate::{RefreshMethod, RefreshMetrics, errors};

/// Binds the query to the next batch of each of its streams, and advances the positions in
/// `derivation` past that batch. Fails if the query cannot be run one batch at a time.
pub(super) async fn next_batch<'a>(
    outer: &Context<'a>,
    table: &TableLocation,
    derivation: &mut Derivation,
) -> Result<(Context<'a>, LogicalPlan, Taken)> {
    let mut positions = match &derivation.progress {
        Progress::StreamingTable(positions) => positions.clone(),
        Progress::MaterializedView(_) => BTreeMap::new(),
    };
    let inputs = Arc::new(Inputs::new(table, positions.clone()));
    let context = derivation.context(outer, Some(Arc::clone(&inputs)))?;
    let rows = derivation.bind(&context).await?;
    match linearity::check(&rows, &|scan: &TableScan| {
        scan.table_name.table().starts_with(SCAN_PREFIX)
    }) {
        Ok(true) => {}
        Ok(false) => return Err(errors::cannot_stream("The query reads no STREAM").into()),
        Err(obstacle) => {
            return Err(errors::cannot_stream(format!(
                "The query puts a stream through {obstacle}"
            ))
            .into());
        }
    }
    let taken = inputs.taken().await;
    // A source that the query no longer reads keeps its position, in case it comes back.
    positions.extend(taken.positions.clone());
    derivation.progress = Progress::StreamingTable(positions);
    Ok((context, rows, taken))
}

pub(super) struct Refresh {
    pub output: Output,
    pub full: bool,
}

impl Refresh {
    pub async fn catch_up(&self, driver: &Driver) -> Result<Outcome> {
        let mut refreshed = RefreshMetrics {
            method: RefreshMethod::None,
            reason: "the sources have no new rows".to_owned(),
            affected_rows: 0,
            lag: None,
        };
        let (mut starts_again, mut batches, mut since) = (self.full, 0, None);
        loop {
            let unrecorded = (batches > 0).then(|| driver.unrecorded());
            let (rows, taken) = match self
                .run_batch(starts_again, unrecorded.as_ref().unwrap_or(driver))
                .await
            {
                // Another refresh has taken that batch, or the table has changed.
                Err(error) if error.winning_version().is_some() => continue,
                Err(error)
                    if error.is(class::FAILED_READ_FILE::FILE_NOT_EXIST)
                        || error.is(class::DELTA_DELETION_VECTOR_MISSING) =>
                {
                    return Err(errors::source_gone(error.shown()).into());
                }
                outcome => outcome?,
            };
            if taken.has_rows || starts_again {
                batches += 1;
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
            refreshed.affected_rows += rows;
            (since, starts_again) = (since.or(taken.since), false);
            if !taken.has_more {
                refreshed.lag = RefreshMetrics::lag_since(since, self.output.log.clock().as_ref());
                return refreshed.into_outcome(driver);
            }
        }
    }

    async fn run_batch(&self, starts_again: bool, driver: &Driver) -> Result<(u64, Taken)> {
        let output = self.output.reopened().await?;
        let stored = self.derivation(&output)?;
        // A full refresh replaces all of the side table's rows, so staged ones need not be moved.
        if !starts_again {
            settle_quarantine(&output, &stored, driver).await?;
        }
        let mut derivation = stored.clone();
        if starts_again {
            derivation.progress = Progress::StreamingTable(BTreeMap::new());
        }
        let (context, rows, taken) = next_batch(
            &Context::without_params(&driver.state)?,
            output.log.location(),
            &mut derivation,
        )
        .await?;
        if derivation == stored && !starts_again {
            return Ok((0, taken));
        }
        for ledger in &taken.ledgers {
            ledger.save().await?;
        }
        let parameters = vec![
            (
                "outputMode",
                if starts_again { "Complete" } else { "Append" }.to_owned(),
            ),
            ("epochId", (stored.batch + 1).to_string()),
        ];
        let delivery = Delivery {
            context: &context,
            output,
            derivation,
            operation: Operation::StreamingUpdate,
            parameters,
            replaces_rows: starts_again,
        };
        Ok((
            delivery
                .run((taken.has_rows || starts_again).then_some(rows), driver)
                .await?,
            taken,
        ))
    }

    fn derivation(&self, output: &Output) -> Result<Derivation> {
        let found = output
            .base
            .as_deref()
            .map(Derivation::of)
            .transpose()?
            .flatten();
        Ok(found.ok_or_else(|| {
            errors::not_for("STREAMING TABLE", &output.id, "another kind of table")
        })?)
    }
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
            let mut derivation = self.derivation(&self.output)?;
            if self.full {
                derivation.progress = Progress::StreamingTable(BTreeMap::new());
            }
            Ok(Some(
                next_batch(
                    &Context::without_params(state)?,
                    self.output.log.location(),
                    &mut derivation,
                )
                .await?
                .1,
            ))
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(self.catch_up(driver))
    }
}
