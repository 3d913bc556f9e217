//! Stands in for DataFusion's window nodes, for speed and to keep to the memory limit.
//!
//! `WindowAggExec` serves the functions that need a whole partition, such as `sum(x) OVER (PARTITION BY
//! k)`. It holds its entire input, and reserves nothing. A window's input is sorted by partition, so
//! here it is computed a few partitions at a time, by kernels or else by that node. A partition
//! that does not fit in memory goes to disk, and is read twice.

mod folds;
mod frames;
mod kernels;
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
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowExpr};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use self::kernels::Kernels;
use self::large::TwoPasses;
pub use self::running::RunningWindow;
use self::runs::Runs;
use crate::fed::{self, Plan};
use crate::streams::{batch_of, holding, stream_of, unpin};
use crate::write::stored::BucketWriter;

/// The node holds its input, and one copy of it.
const COPIES: usize = 2;
/// What a result takes, as a rule, with the frames that it is computed from.
const RESULT_BYTES_PER_ROW: usize = 64;

type Computed = BoxStream<'static, Result<RecordBatch>>;

pub struct SpillingWindow {
    input: Plan,
    /// The planned node, reading the streams that it is fed.
    in_memory: Plan,
    functions: Vec<Arc<dyn WindowExpr>>,
    keys: Vec<PhysicalExprRef>,
    kernels: Option<Kernels>,
    /// `None` if a function needs its partition in memory.
    large: Option<TwoPasses>,
    metrics: ExecutionPlanMetricsSet,
}

impl SpillingWindow {
    /// `None` if `node` is no window, or is one that streams and has no kernels.
    pub fn new(node: &Plan) -> Result<Option<Arc<Self>>> {
        let (plain, functions, kernels): (Plan, _, _) =
            if let Some(window) = node.downcast_ref::<WindowAggExec>() {
                let kernels = Kernels::new(window.window_expr(), &window.input().schema());
                (Arc::new(window.clone()), window.window_expr(), kernels)
            } else if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>()
                && let Some(kernels) = kernels_of(window)
            {
                (
                    Arc::new(window.clone()),
                    window.window_expr(),
                    Some(kernels),
                )
            } else {
                return Ok(None);
            };
        let (in_memory, functions) = (fed::detach(&plain)?, functions.to_vec());
        Ok(Some(Arc::new(Self {
            input: Arc::clone(node.children()[0]),
            kernels,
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
            output: BaselineMetrics::new(&self.metrics, partition),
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

/// Kernels wait for whole partitions, which costs nothing if a sort has waited for them already.
fn kernels_of(window: &BoundedWindowAggExec) -> Option<Kernels> {
    let functions = window.window_expr();
    let has_keys = !functions[0].partition_by().is_empty() || !functions[0].order_by().is_empty();
    let is_sorted = has_keys && window.input_order_mode == InputOrderMode::Sorted;
    Kernels::new(functions, &window.input().schema()).filter(|_| is_sorted)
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
    output: BaselineMetrics,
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
        if held.is_empty() {
            return Ok(None);
        }
        match &self.window.kernels {
            Some(kernels) => self.by_kernels(held, kernels).map(Some),
            None => self.in_memory(held).map(Some),
        }
    }

    fn by_kernels(&self, mut held: Vec<RecordBatch>, kernels: &Kernels) -> Result<Computed> {
        held.retain(|batch| batch.num_rows() > 0);
        if held.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let (schema, mut start) = (self.window.in_memory.schema(), 0);
        let results = {
            let _timer = self.output.elapsed_compute().timer();
            kernels.compute(&held)?
        };
        self.output
            .record_output(held.iter().map(RecordBatch::num_rows).sum());
        let extend = move |batch: RecordBatch| {
            let (_, mut columns, rows) = batch.into_parts();
            columns.extend(results.iter().map(|all| all.slice(start, rows)));
            start += rows;
            batch_of(&schema, columns, rows)
        };
        Ok(holding(
            stream::iter(held).map(extend),
            self.memory.split(self.memory.size()),
        ))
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
        let spills = SpillMetrics::new(&self.window.metrics, self.partition);
        let output = self.output.clone();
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
