//! The rows that a write or a merge takes.

use std::fmt;
use std::sync::Arc;

use alluvium_engine::bind::GIVEN_ROWS;
use alluvium_engine::table::scan;
use alluvium_error::err;
use alluvium_exec::with_positive_nans;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::DataFrame;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

/// A [`DataFrame`], a [`RecordBatch`] or a [`SendableRecordBatchStream`], by `into`.
///
/// A stream is read once, so a conflict with another writer is returned and not retried. The same
/// holds for a DataFrame with a table provider or a plan node of the host's own.
#[derive(Debug)]
pub struct Rows(Source);

#[derive(Debug)]
enum Source {
    Plan(Box<LogicalPlan>),
    Batch(RecordBatch),
    Stream(OneShot),
}

impl Rows {
    pub(crate) fn into_plan(self) -> Result<LogicalPlan> {
        let provider = match self.0 {
            Source::Plan(plan) => return Ok(*plan),
            Source::Batch(rows) => Arc::new(MemTable::try_new(
                rows.schema(),
                vec![vec![with_positive_nans(&rows)?]],
            )?) as _,
            Source::Stream(rows) => {
                let schema = Arc::clone(&rows.schema);
                Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?) as _
            }
        };
        scan(GIVEN_ROWS.to_owned(), provider)?.build()
    }
}

impl From<DataFrame> for Rows {
    fn from(rows: DataFrame) -> Self {
        Self(Source::Plan(Box::new(rows.into_unoptimized_plan())))
    }
}

impl From<RecordBatch> for Rows {
    fn from(rows: RecordBatch) -> Self {
        Self(Source::Batch(rows))
    }
}

impl From<SendableRecordBatchStream> for Rows {
    fn from(rows: SendableRecordBatchStream) -> Self {
        let schema = rows.schema();
        let rows = rows.map(|batch| Ok(with_positive_nans(&batch?)?));
        let rows = RecordBatchStreamAdapter::new(Arc::clone(&schema), rows);
        Self(Source::Stream(OneShot {
            schema,
            rows: Mutex::new(Some(Box::pin(rows))),
        }))
    }
}

struct OneShot {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl PartitionStream for OneShot {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.rows.lock().take().unwrap_or_else(|| {
            let failure = stream::iter([Err(err!(
                ALLUVIUM_STREAM_USED_UP,
                "the stream of rows was used up, and cannot be read again"
            )
            .into())]);
            let schema = Arc::clone(&self.schema);
            Box::pin(RecordBatchStreamAdapter::new(schema, failure))
        })
    }
}

impl fmt::Debug for OneShot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OneShot").finish_non_exhaustive()
    }
}
