//! Finds the record on which a batch has failed, by running the query on ever fewer of them.

use alluvium_engine::command::Driver;
use alluvium_error::{Class, Error, Kind, class};
use alluvium_exec::{Source, source_as};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::TryStreamExt;

use super::Span;
use super::scan::KafkaScan;
use crate::plans::SCAN_PREFIX;
use crate::plans::{self, linearity};

/// `error`, which running `query` has given, with the record that causes it if there is one.
pub(crate) async fn name_the_record(
    error: DataFusionError,
    query: &LogicalPlan,
    driver: &Driver,
) -> DataFusionError {
    let is_of_a_value =
        |own: &&Error| own.class().kind() == Kind::Data && !own.is(class::KAFKA_DATA_LOSS);
    let Some(own) = Error::find(&error).filter(is_of_a_value) else {
        return error;
    };
    let mut parts = vec![query];
    while let Some(part) = parts.pop() {
        match linearity::check(part, &|scan: &TableScan| {
            scan.table_name.table().starts_with(SCAN_PREFIX)
        }) {
            Ok(true)
                if let Ok(Some((
                    Span {
                        topic,
                        partition,
                        offsets,
                    },
                    cause,
                ))) = search(part, own.class(), driver).await =>
            {
                let place = format!(
                    "The record is at offset {} in partition {partition} of the topic {topic}.",
                    offsets.start
                );
                return Error::new(own.class(), format!("{}\n{place}", cause.message())).into();
            }
            Ok(_) => {}
            Err(_) => parts.extend(part.inputs()),
        }
    }
    error
}

/// The first record on which `part` fails with `class`, and its error.
async fn search(
    part: &LogicalPlan,
    class: Class,
    driver: &Driver,
) -> Result<Option<(Span, Error)>> {
    let mut suspects = Vec::new();
    plans::substituted(part, |node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(own) = source_as::<KafkaScan>(&scan.source)
        {
            suspects.extend(
                own.spans
                    .iter()
                    .map(|span| (scan.table_name.clone(), span.clone())),
            );
        }
        Ok(None)
    })?;
    suspects.reverse();
    let failure = async |only: Option<&(TableReference, Span)>| {
        let narrowed = plans::substituted(part, |node| match node {
            LogicalPlan::TableScan(scan)
                if let Some(own) = source_as::<KafkaScan>(&scan.source) =>
            {
                let spans = only
                    .filter(|(name, _)| *name == scan.table_name)
                    .map(|(_, span)| span.clone());
                let source = provider_as_source(
                    KafkaScan {
                        spans: Vec::from_iter(spans),
                        ..own.as_ref().clone()
                    }
                    .into_provider(),
                );
                let mut scan = scan.clone();
                scan.source = source;
                Ok(Some(LogicalPlan::TableScan(scan)))
            }
            _ => Ok(None),
        })?;
        let outcome = driver
            .unrecorded()
            .stream(&narrowed)
            .await?
            .try_for_each(|_| async { Ok(()) })
            .await;
        Ok::<_, DataFusionError>(outcome.err().and_then(|error| {
            Error::find(&error)
                .filter(|own| own.class() == class)
                .cloned()
        }))
    };
    if suspects.is_empty() || failure(None).await?.is_some() {
        return Ok(None);
    }
    while let Some(suspect) = suspects.pop() {
        match (failure(Some(&suspect)).await?, suspect) {
            (None, _) => {}
            (Some(cause), (_, span)) if span.len() == 1 => return Ok(Some((span, cause))),
            (_, (name, span)) => {
                suspects = span
                    .halves()
                    .into_iter()
                    .rev()
                    .map(|half| (name.clone(), half))
                    .collect()
            }
        }
    }
    Ok(None)
}
