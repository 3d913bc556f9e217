//! `alluvium refresh`: rounds of refreshes, and what is shown of each.

use std::collections::HashMap;
use std::time::Duration;

use alluvium::DeltaSessionExt;
use alluvium::stream::Refresher;
use alluvium_spark::Tz;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::prelude::SessionContext;

use crate::args::Format;
use crate::error::{Error, Result, note, report};
use crate::output::ResultWriter;

pub async fn run(
    context: &SessionContext,
    names: &[String],
    watch: Option<Duration>,
    format: Format,
    all_succeeded: &mut bool,
) -> Result<()> {
    let mut refresher = (names.iter()).fold(Refresher::new(context), Refresher::with_table);
    let (mut errors, mut is_first) = (HashMap::new(), true);
    loop {
        let round = refresher.refresh().await.map_err(Error::from);
        for warning in context.take_delta_warnings() {
            note(format_args!("Warning: {warning}"));
        }
        match round {
            Err(error) if is_first => return Err(error),
            // A store that is away for a moment must not end a watch.
            Err(error) => report(&error),
            Ok(round) => {
                let news = news(&round, &mut errors, is_first)?;
                if is_first || news.num_rows() > 0 {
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

/// Reports new errors, and returns the rows worth showing. `errors` has each table's last one.
fn news(
    round: &RecordBatch,
    errors: &mut HashMap<String, String>,
    shows_all: bool,
) -> Result<RecordBatch> {
    let texts = |name: &str| round[name].as_string::<i32>().iter();
    let is_news = |((table, method), error): ((Option<&str>, Option<&str>), Option<&str>)| {
        let table = table.unwrap_or_default();
        let Some(error) = error else {
            return errors.remove(table).is_some() || shows_all || method != Some("none");
        };
        let is_new = errors.insert(table.to_owned(), error.to_owned()).as_deref() != Some(error);
        if is_new {
            note(format_args!("Error: {table}: {error}"));
        }
        is_new
    };
    let shown: Vec<_> = texts("table")
        .zip(texts("method"))
        .zip(texts("error"))
        .map(is_news)
        .collect();
    Ok(filter_record_batch(round, &BooleanArray::from(shown))?)
}
