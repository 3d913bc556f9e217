//! `alluvium refresh`: rounds of refreshes, and what is shown of each.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use alluvium::stream::{Refresh, RefreshMethod, Refresher};
use alluvium::{DeltaSessionExt, error_message};
use alluvium_server::AFFECTED_ROWS;
use alluvium_spark::Tz;
use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use crate::args::Format;
use crate::errors::{note, report, warn};
use crate::output::ResultWriter;

pub async fn run(
    context: &SessionContext,
    names: &[String],
    watch: Option<Duration>,
    format: Format,
    all_succeeded: &mut bool,
) -> Result<()> {
    let mut refresher = (names.iter()).fold(Refresher::new(context), Refresher::with_table);
    if watch.is_some() {
        refresher = refresher.keeping_schedules();
    }
    let (mut errors, mut is_first) = (HashMap::new(), true);
    loop {
        let round = refresher.refresh().await;
        context.take_delta_warnings().iter().for_each(warn);
        match round {
            Err(error) if is_first => return Err(error),
            // A store that is away for a moment must not end a watch.
            Err(error) => report(&error),
            Ok(mut round) => {
                round.retain(|refresh| is_news(refresh, &mut errors) || is_first);
                if is_first || !round.is_empty() {
                    let news = rows_of(&round)?;
                    let mut writer = ResultWriter::new(format.into(), &news.schema(), Tz::UTC)?;
                    writer.write(&news)?;
                    writer.finish()?;
                }
            }
        }
        (*all_succeeded, is_first) = (
            *all_succeeded && (watch.is_some() || errors.is_empty()),
            false,
        );
        match watch {
            Some(interval) => tokio::time::sleep(interval).await,
            None => return Ok(()),
        }
    }
}

/// Reports a new error, and returns whether there is news. `errors` has each table's last one.
fn is_news(refresh: &Refresh, errors: &mut HashMap<String, String>) -> bool {
    let table = &refresh.table;
    match &refresh.outcome {
        Ok(metrics) => errors.remove(table).is_some() || metrics.method != RefreshMethod::None,
        Err(error) => {
            let error = error_message(error);
            let is_new = errors.insert(table.clone(), error.clone()).as_ref() != Some(&error);
            if is_new {
                note(format_args!("Error: {table}: {error}"));
            }
            is_new
        }
    }
}

/// The table, the columns of `REFRESH`, and the error.
fn rows_of(round: &[Refresh]) -> Result<RecordBatch> {
    let metrics = || round.iter().map(|refresh| refresh.outcome.as_ref().ok());
    let tables = StringArray::from_iter_values(round.iter().map(|refresh| &refresh.table));
    let methods = StringArray::from_iter(metrics().map(|done| Some(done?.method.to_string())));
    let reasons = StringArray::from_iter(metrics().map(|done| Some(&done?.reason)));
    let counts =
        Int64Array::from_iter(metrics().map(|done| Some(done?.affected_rows.cast_signed())));
    let lags =
        Float64Array::from_iter(metrics().map(|done| Some(done?.lag?.as_millis() as f64 / 1e3)));
    let errors = round
        .iter()
        .map(|refresh| refresh.outcome.as_ref().err().map(error_message));
    let columns: [(&str, ArrayRef); 6] = [
        ("table", Arc::new(tables)),
        ("method", Arc::new(methods)),
        ("reason", Arc::new(reasons)),
        (AFFECTED_ROWS, Arc::new(counts)),
        ("lag_seconds", Arc::new(lags)),
        ("error", Arc::new(StringArray::from_iter(errors))),
    ];
    let nullable = columns.map(|(name, column)| (name, column, true));
    Ok(RecordBatch::try_from_iter_with_nullable(nullable)?)
}
