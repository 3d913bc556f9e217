//! Rows that are computed once and read again: in memory if they fit, else on disk.

use std::fmt;
use std::sync::Arc;

use alluvium_parquet::batch_size;
use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, SpillManager};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::streams::rows_per_batch;

/// All rows are in `batches`, or all are in `files`. Dropping the spool deletes the files.
#[derive(Debug)]
pub struct Spool {
    batches: Vec<RecordBatch>,
    files: SpilledRows,
    rows: usize,
    bytes: usize,
    reservation: MemoryReservation,
}

impl Spool {
    /// Rows stay in memory only while the pool could hold them this many times, which leaves room
    /// for a hash join's own copy and its table.
    pub const HEADROOM: usize = 3;

    pub async fn collect(mut input: SendableRecordBatchStream, task: &TaskContext) -> Result<Self> {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let consumer = MemoryConsumer::new("Spool").with_can_spill(true);
        let mut spool = Self {
            batches: Vec::new(),
            files: SpilledRows {
                manager: SpillManager::new(task.runtime_env(), metrics, input.schema()),
                files: Vec::new(),
            },
            rows: 0,
            bytes: 0,
            reservation: consumer.register(task.memory_pool()),
        };
        // Coalescing also frees the pages that a few surviving string views would pin.
        let mut coalescer = BatchCoalescer::new(input.schema(), task.session_config().batch_size());
        while let Some(batch) = input.try_next().await? {
            let is_full = batch.num_rows() + coalescer.get_buffered_rows()
                >= rows_per_batch(batch_size(&batch) / batch.num_rows().max(1));
            coalescer.push_batch(batch)?;
            if is_full {
                coalescer.finish_buffered_batch()?;
            }
            spool.drain(&mut coalescer)?;
        }
        coalescer.finish_buffered_batch()?;
        spool.drain(&mut coalescer)?;
        if spool.is_spilled() {
            spool.spill()?;
        }
        spool
            .reservation
            .resize(spool.reservation.size() / Self::HEADROOM);
        Ok(spool)
    }

    fn drain(&mut self, coalescer: &mut BatchCoalescer) -> Result<()> {
        while let Some(batch) = coalescer.next_completed_batch() {
            let size = get_record_batch_memory_size(&batch);
            self.rows += batch.num_rows();
            self.bytes += size;
            self.batches.push(batch);
            if self.reservation.try_grow(size * Self::HEADROOM).is_err() {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let rows = rows_per_batch(self.row_bytes());
        let cut = |batch: RecordBatch| {
            let (total, starts) = (batch.num_rows(), (0..batch.num_rows()).step_by(rows));
            starts.map(move |start| batch.slice(start, rows.min(total - start)))
        };
        let batches: Vec<_> = self.batches.drain(..).flat_map(cut).collect();
        let file = (self.files.manager).spill_record_batch_and_finish(&batches, "spooling rows")?;
        self.files.files.extend(file);
        self.reservation.free();
        Ok(())
    }

    pub fn num_rows(&self) -> usize {
        self.rows
    }

    /// The memory that a row takes, on average.
    pub fn row_bytes(&self) -> usize {
        self.bytes.div_ceil(self.rows.max(1))
    }

    pub fn is_spilled(&self) -> bool {
        !self.files.files.is_empty()
    }

    pub fn read(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let in_memory = stream::iter(self.batches.clone()).map(Ok);
        in_memory.chain(self.files.read()).boxed()
    }
}

#[async_trait]
impl TableProvider for Spool {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.files.schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.is_spilled() {
            let files = vec![Arc::new(self.files.clone()) as _];
            let scan =
                StreamingTableExec::try_new(self.schema(), files, projection, [], false, None);
            return Ok(Arc::new(scan?));
        }
        let partitions = std::slice::from_ref(&self.batches);
        Ok(MemorySourceConfig::try_new_exec(
            partitions,
            self.schema(),
            projection.cloned(),
        )?)
    }
}

#[derive(Clone)]
struct SpilledRows {
    manager: SpillManager,
    files: Vec<Arc<dyn SpillFile>>,
}

impl SpilledRows {
    fn read(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let manager = self.manager.clone();
        let open = move |file| manager.read_spill_as_stream(file, None);
        stream::iter(self.files.clone())
            .map(open)
            .try_flatten()
            .boxed()
    }
}

impl fmt::Debug for SpilledRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} spill files", self.files.len())
    }
}

impl PartitionStream for SpilledRows {
    fn schema(&self) -> &SchemaRef {
        self.manager.schema()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(self.schema()),
            self.read(),
        ))
    }
}
