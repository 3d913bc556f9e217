//! Stands in for a sort, or a merge of sorted partitions. It keeps their batches in proportion to
//! their rows, and leaves a sort to DataFusion only if it must spill or has unusual keys.

mod in_memory;
mod packed;

use std::sync::Arc;

use alluvium_parquet::batch_size;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use self::in_memory::{InMemory, Outcome};
use crate::fed::{self, Plan};
use crate::streams::{rows_per_batch, stream_of, unpin};
use crate::write::task::run_all;

pub struct Sorting {
    input: Plan,
    /// The planned node, reading the streams that it is fed.
    node: Plan,
    is_merge: bool,
    in_memory: Option<Arc<InMemory>>,
    metrics: ExecutionPlanMetricsSet,
}

impl Sorting {
    /// `None` for other nodes, and for those that keep only the first rows.
    pub fn new(node: &Plan) -> Result<Option<Self>> {
        let (sort, merge) = (
            node.downcast_ref::<SortExec>(),
            node.downcast_ref::<SortPreservingMergeExec>(),
        );
        let plain: Plan = match (sort, merge, node.fetch()) {
            (Some(sort), _, None) => Arc::new(sort.clone()),
            (_, Some(merge), None) => Arc::new(merge.clone()),
            _ => return Ok(None),
        };
        let in_memory = sort.map(|sort| InMemory::new(sort.expr(), &node.schema()));
        Ok(Some(Self {
            in_memory: in_memory.transpose()?.flatten(),
            metrics: ExecutionPlanMetricsSet::new(),
            input: Arc::clone(node.children()[0]),
            node: fed::detach(&plain)?,
            is_merge: merge.is_some(),
        }))
    }

    pub fn metrics(&self) -> Option<MetricsSet> {
        Some(fed::metrics_with(&self.node, &self.metrics))
    }

    /// Starts the node once the first batch of each input has shown how wide the rows are.
    pub fn execute(
        &self,
        partition: usize,
        mut context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let partitions = match self.is_merge {
            true => 0..self.input.output_partitioning().partition_count(),
            false => partition..partition + 1,
        };
        let inputs =
            partitions.map(|partition| self.input.execute(partition, Arc::clone(&context)));
        let (inputs, node) = (inputs.collect::<Result<Vec<_>>>()?, Arc::clone(&self.node));
        // The inputs of a merge are sorts, which must run side by side.
        let measuring: Vec<_> = inputs
            .into_iter()
            .map(|input| measured(input).boxed())
            .collect();
        let in_memory = self.in_memory.clone();
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let sorted = async move {
            let (sizes, mut inputs): (Vec<_>, Vec<_>) =
                run_all(measuring, usize::MAX).await?.into_iter().unzip();
            let rows = sizes.into_iter().fold(usize::MAX, usize::min);
            if rows < context.session_config().batch_size() {
                context = fed::with_batch_size(&context, rows);
            }
            if let Some(sort) = in_memory {
                match sort.sort(inputs.remove(0), &context).await? {
                    Outcome::Sorted(rows) => return Ok(fed::counted(rows, metrics)),
                    Outcome::Unsorted(rows) => inputs.push(rows),
                }
            }
            fed::run(&node, partition, inputs, &context)
        };
        Ok(stream_of(&self.node.schema(), sorted.try_flatten_stream()))
    }
}

/// How many rows of `input` make a batch, and all its rows.
///
/// A batch that is a small part of the buffers that it keeps alive is copied. An aggregate gives
/// slices of one large batch, and the node would reserve the whole of that for each slice.
async fn measured(
    mut input: SendableRecordBatchStream,
) -> Result<(usize, SendableRecordBatchStream)> {
    let schema = input.schema();
    let Some(first) = input.try_next().await? else {
        return Ok((usize::MAX, stream_of(&schema, stream::empty())));
    };
    let rows = rows_per_batch(batch_size(&first) / first.num_rows().max(1));
    let all = stream::iter([Ok(first)])
        .chain(input)
        .map(|batch| unpin(batch?));
    Ok((rows, stream_of(&schema, all)))
}
