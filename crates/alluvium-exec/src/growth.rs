//! Keeps the batches small of a node that can make large values or many rows, such as `repeat` or
//! `explode`. The node is fed a few rows at first, and then as many as its last result suggests.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use alluvium_parquet::batch_size;
use arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{TryStreamExt, stream};

use crate::fed::{self, Plan};
use crate::streams::{rows_per_batch, stream_of, take_rows};

const FIRST_ROWS: usize = 32;

pub struct Growing {
    input: Plan,
    /// The planned node, reading the streams that it is fed.
    node: Plan,
}

/// The rows that were last fed, and the most to feed next.
struct Pace {
    fed: AtomicUsize,
    most: AtomicUsize,
}

impl Growing {
    /// `None` if `node` makes only values of a fixed size, one row for each that it reads.
    pub fn new(node: &Plan) -> Result<Option<Self>> {
        let schema = node.schema();
        let may_be_large = |(place, value): (usize, &ProjectionExpr)| {
            let data_type = schema.field(place).data_type();
            !value.expr.is::<Column>()
                && (data_type.is_nested() || data_type.is_string() || data_type.is_binary())
        };
        let plain: Plan = match (
            node.downcast_ref::<ProjectionExec>(),
            node.downcast_ref::<UnnestExec>(),
        ) {
            (Some(step), _) if step.expr().iter().enumerate().any(may_be_large) => {
                Arc::new(step.clone())
            }
            (_, Some(unnest)) => Arc::new(unnest.clone()),
            _ => return Ok(None),
        };
        Ok(Some(Self {
            input: Arc::clone(node.children()[0]),
            node: fed::detach(&plain)?,
        }))
    }

    pub fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    pub fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let pace = Arc::new(Pace {
            fed: AtomicUsize::new(0),
            most: AtomicUsize::new(FIRST_ROWS),
        });
        let own_pace = Arc::clone(&pace);
        // Copies, as a function of lists may work on all the elements that a slice shares.
        let slices = move |batch: RecordBatch| {
            let (pace, mut start) = (Arc::clone(&own_pace), 0);
            stream::iter(std::iter::from_fn(move || {
                let rows = pace.most.load(Relaxed).min(batch.num_rows() - start);
                pace.fed.store(rows, Relaxed);
                start += rows;
                match rows {
                    0 => None,
                    _ if rows == batch.num_rows() => Some(Ok(batch.clone())),
                    _ => Some(take_rows(&batch, start - rows..start)),
                }
            }))
        };
        let rows = self.input.execute(partition, Arc::clone(&context))?;
        let rows = stream_of(&rows.schema(), rows.map_ok(slices).try_flatten());
        let results =
            fed::run(&self.node, partition, vec![rows], &context)?.inspect_ok(move |batch| {
                let row_bytes = batch_size(batch) / pace.fed.load(Relaxed).max(1);
                pace.most.store(rows_per_batch(row_bytes), Relaxed);
            });
        Ok(stream_of(&self.node.schema(), results))
    }
}
