//! Lets DataFusion's `WindowAggExec` keep to the memory limit.
//!
//! That node serves the functions that need a whole partition, such as `sum(x) OVER (PARTITION BY
//! k)`. It holds its entire input, and reserves nothing. Its input is sorted by partition, so here
//! it is run on a few partitions at a time. A partition that does not fit in memory goes to disk,
//! and is read twice.

mod large;
mod running;
mod runs;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use alluvium_parquet::batch_size;
use arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::windows::{WindowAggExec, WindowExpr};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use self::large::TwoPasses;
pub use self::running::RunningWindow;
use self::runs::Runs;
use crate::fed::{self, Plan};
use crate::streams::{holding, stream_of, unpin};
use crate::write::stored::BucketWriter;

/// The node holds its input, and one copy of it.
const COPIES: usize = 2;
/// What a result takes, as a rule: once for its partition, and once when those are joined.
const RESULT_BYTES_PER_ROW: usize = 32;

type Computed = BoxStream<'static, Result<RecordBatch>>;

pub struct SpillingWindow {
    input: Plan,
    /// The planned node, reading the streams that it is fed.
    in_memory: Plan,
    functions: Vec<Arc<dyn WindowExpr>>,
    keys: Vec<PhysicalExprRef>,
    /// `None` if a function needs its partition in memory.
    large: Option<TwoPasses>,
    metrics: ExecutionPlanMetricsSet,
}

impl SpillingWindow {
    /// `None` if `node` is no such window.
    pub fn new(node: &Plan) -> Result<Option<Arc<Self>>> {
        let Some(window) = node.downcast_ref::<WindowAggExec>() else {
            return Ok(None);
        };
        let plain: Plan = Arc::new(window.clone());
        let (in_memory, functions) = (fed::detach(&plain)?, window.window_expr().to_vec());
        Ok(Some(Arc::new(Self {
            input: Arc::clone(window.input()),
            keys: functions[0].partition_by().to_vec(),
            large: TwoPasses::new(&functions, in_memory.children()[0])?,
            in_memory,
            functions,
            metrics: ExecutionPlanMetricsSet::new(),
        })))
    }

    pub fn metrics(&self) -> MetricsSet {
        fed::metrics_with(&self.in_memory, &self.metrics)
    }

    pub fn execute(
        self: &Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let consumer = MemoryConsumer::new("WindowPartition").with_can_spill(self.large.is_some());
        let reader = Reader {
            input: self.input.execute(partition, Arc::clone(&context))?.fuse(),
            partitions: Runs::new(self.keys.clone()),
            ahead: None,
            memory: consumer.register(context.memory_pool()),
            window: Arc::clone(self),
            partition,
            context,
        };
        let chunks = stream::try_unfold(reader, |mut reader| async move {
            let chunk = reader.next_chunk().await;
            chunk.map(|chunk| Some((chunk?, reader)))
        });
        Ok(stream_of(&self.in_memory.schema(), chunks.try_flatten()))
    }
}

/// A batch, and the rows in it at which a partition starts.
struct Marked {
    batch: RecordBatch,
    starts: Vec<usize>,
}

struct Reader {
    window: Arc<SpillingWindow>,
    input: stream::Fuse<SendableRecordBatchStream>,
    partitions: Runs,
    /// The rest of the batch in which the last chunk ended.
    ahead: Option<Marked>,
    memory: MemoryReservation,
    partition: usize,
    context: Arc<TaskContext>,
}

impl Reader {
    async fn next_batch(&mut self) -> Result<Option<Marked>> {
        if let Some(ahead) = self.ahead.take() {
            return Ok(Some(ahead));
        }
        let Some(batch) = self.input.try_next().await? else {
            return Ok(None);
        };
        let starts = self.partitions.starts(&batch)?;
        Ok(Some(Marked { batch, starts }))
    }

    /// Returns the rows before `end`, and keeps the others for the next chunk.
    fn cut(&mut self, Marked { batch, starts }: Marked, end: usize) -> RecordBatch {
        let later = starts.into_iter().filter(|start| *start > end);
        self.ahead = Some(Marked {
            batch: batch.slice(end, batch.num_rows() - end),
            starts: later.map(|start| start - end).collect(),
        });
        batch.slice(0, end)
    }

    /// The results of the next partitions, up to the last one that ends in a batch.
    async fn next_chunk(&mut self) -> Result<Option<Computed>> {
        let mut held = Vec::new();
        while let Some(next) = self.next_batch().await? {
            if let Some(&end) = next.starts.last() {
                held.push(self.cut(next, end));
                break;
            }
            let results = self.window.functions.len() * next.batch.num_rows();
            let bytes = COPIES * batch_size(&next.batch) + results * RESULT_BYTES_PER_ROW;
            held.push(next.batch);
            match (self.memory.try_grow(bytes), self.window.large.clone()) {
                (Ok(()), _) => {}
                (Err(_), Some(passes)) => return self.on_disk(held, passes).await.map(Some),
                (Err(refusal), None) => {
                    return Err(refusal.context("This window needs a whole partition in memory"));
                }
            }
        }
        match held.is_empty() {
            true => Ok(None),
            false => self.in_memory(held).map(Some),
        }
    }

    fn in_memory(&mut self, held: Vec<RecordBatch>) -> Result<Computed> {
        let rows = stream_of(&self.window.input.schema(), stream::iter(held).map(Ok));
        let node = &self.window.in_memory;
        let computed = fed::run_reserved(node, self.partition, vec![rows], &self.context)?;
        let size = self.context.session_config().batch_size();
        let batches = computed.map_ok(move |all| {
            // The last batch takes the remainder, rather than leave a sliver.
            let (total, count) = (all.num_rows(), (all.num_rows() / size).max(1));
            let cut = move |n| {
                let end = if n + 1 == count {
                    total
                } else {
                    (n + 1) * size
                };
                unpin(all.slice(n * size, end - n * size))
            };
            stream::iter((0..count).map(cut))
        });
        Ok(holding(batches.try_flatten(), self.memory.take()))
    }

    /// Writes the partition that starts with `held` to disk, and computes it from there.
    async fn on_disk(&mut self, held: Vec<RecordBatch>, passes: TwoPasses) -> Result<Computed> {
        let metrics = &self.window.metrics;
        let (output, spills) = (
            BaselineMetrics::new(metrics, self.partition),
            SpillMetrics::new(metrics, self.partition),
        );
        let mut writer = BucketWriter::new(self.window.input.schema(), &self.context, spills);
        held.into_iter()
            .try_for_each(|batch| writer.push_whole(batch))?;
        self.memory.free();
        while let Some(next) = self.next_batch().await? {
            if let Some(&end) = next.starts.first() {
                writer.push_whole(self.cut(next, end))?;
                break;
            }
            writer.push_whole(next.batch)?;
        }
        let (rows, schema) = (writer.finish(1)?.remove(0), self.window.in_memory.schema());
        let computed = passes
            .compute(rows, schema, self.partition, &self.context)
            .await?;
        Ok(computed
            .inspect_ok(move |batch| output.record_output(batch.num_rows()))
            .boxed())
    }
}
