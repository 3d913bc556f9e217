//! What the two writing nodes share as plan nodes: one output partition, fed by many tasks.

use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, EvaluationType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{Partitioning, PlanProperties};
use futures::{TryStreamExt, stream};
use tracing::Instrument;
use url::Url;

use super::WriteOutcome;

pub(crate) fn outcome_properties() -> Arc<PlanProperties> {
    let properties = PlanProperties::new(
        EquivalenceProperties::new(WriteOutcome::schema()),
        Partitioning::UnknownPartitioning(1),
        EmissionType::Final,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_evaluation_type(EvaluationType::Eager))
}

/// A stream that does `work` when it is first polled, and then emits the outcome.
pub(crate) fn outcome_stream(
    table: &Url,
    work: impl Future<Output = Result<WriteOutcome>> + Send + 'static,
) -> SendableRecordBatchStream {
    let work = work.instrument(tracing::debug_span!("write", %table));
    let batches = stream::once(work).map_ok(|outcome| stream::iter(outcome.into_batches()));
    Box::pin(RecordBatchStreamAdapter::new(
        WriteOutcome::schema(),
        batches.try_flatten(),
    ))
}

/// Runs `jobs` as tasks, at most `limit` at a time, and returns their results in order.
///
/// After a failure the others have stopped by the time this returns, so that their files can be
/// removed.
pub(crate) async fn run_all<T, F>(mut jobs: Vec<F>, limit: usize) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    if jobs.len() == 1 {
        return Ok(vec![jobs.remove(0).await?]);
    }
    let mut waiting = jobs.into_iter().enumerate();
    let (mut running, mut results) = (JoinSet::new(), Vec::new());
    loop {
        for (index, job) in waiting.by_ref().take(limit.max(1) - running.len()) {
            running.spawn(async move { Ok((index, job.await?)) });
        }
        let Some(joined) = running.join_next().await else {
            results.sort_by_key(|(index, _)| *index);
            return Ok(results.into_iter().map(|(_, result)| result).collect());
        };
        match joined.map_err(task_error).flatten() {
            Ok(result) => results.push(result),
            Err(error) => {
                running.shutdown().await;
                return Err(error);
            }
        }
    }
}

pub(crate) fn task_error(error: tokio::task::JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}
