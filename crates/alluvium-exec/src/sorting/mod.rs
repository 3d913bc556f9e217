//! Keeps the batches of a sort, or of a merge of sorted partitions, in proportion to their rows.

use std::sync::Arc;

use alluvium_parquet::batch_size;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::fed::{self, Plan};
use crate::streams::{rows_per_batch, stream_of, unpin};
use crate::write::task::run_all;

pub struct Sorting {
    input: Plan,
    /// The planned node, reading the streams that it is fed.
    node: Plan,
    is_merge: bool,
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
        Ok(Some(Self {
            input: Arc::clone(node.children()[0]),
            node: fed::detach(&plain)?,
            is_merge: merge.is_some(),
        }))
    }

    pub fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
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
        let sorted = async move {
            let (sizes, inputs): (Vec<_>, Vec<_>) =
                run_all(measuring, usize::MAX).await?.into_iter().unzip();
            let rows = sizes.into_iter().fold(usize::MAX, usize::min);
            if rows < context.session_config().batch_size() {
                context = fed::with_batch_size(&context, rows);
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
