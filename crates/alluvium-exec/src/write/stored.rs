//! Rows on disk, which an operator can read as often as it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::stream;

use super::buffer::{Backlog, Group, KeyedBuffer, arrange};
use super::memory::Allowance;
use crate::streams::{batch_of, stream_of, yielding};

/// Rows are written once this many bytes wait. More would not fit the processor's cache.
const BUFFER_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Stored {
    schema: SchemaRef,
    parts: Vec<Backlog>,
    rows: usize,
}

impl Stored {
    pub fn empty(schema: &SchemaRef) -> Self {
        Self {
            schema: Arc::clone(schema),
            parts: Vec::new(),
            rows: 0,
        }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Backlog::bytes).sum()
    }

    pub fn append(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.rows += other.rows;
    }

    /// The rows in the order of their arrival.
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        self.parts.clone().into_iter().flatten()
    }

    pub fn read(&self) -> SendableRecordBatchStream {
        yielding(stream_of(&self.schema, stream::iter(self.batches())))
    }
}

/// Writes rows into numbered buckets, which share one file.
pub(crate) struct BucketWriter {
    schema: SchemaRef,
    buffer: KeyedBuffer,
    allowance: Allowance,
    rows: BTreeMap<u64, usize>,
}

impl BucketWriter {
    pub fn new(schema: SchemaRef, context: &TaskContext, metrics: SpillMetrics) -> Self {
        let writers = context.session_config().target_partitions();
        Self {
            schema,
            buffer: KeyedBuffer::new(context, metrics),
            allowance: Allowance::new(context, "BucketWriter", writers),
            rows: BTreeMap::new(),
        }
    }

    /// Adds all rows to bucket 0.
    pub fn push_whole(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = (0..batch.num_rows() as u32).collect();
        self.push(batch, vec![Group { key: 0, rows }])
    }

    pub fn push(&mut self, batch: RecordBatch, mut groups: Vec<Group>) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        for group in &groups {
            *self.rows.entry(group.key).or_default() += group.rows.len();
        }
        // The branches of a union may differ in which columns allow nulls.
        let batch = batch_of(&self.schema, batch.columns().to_vec(), batch.num_rows())?;
        self.buffer.push(arrange(batch, &mut groups)?, groups)?;
        if self.buffer.memory_size() > BUFFER_BYTES {
            self.buffer.spill()?;
        }
        self.buffer.spill_beyond(&mut self.allowance)
    }

    /// The buckets from 0 up to `count`.
    pub fn finish(mut self, count: usize) -> Result<Vec<Stored>> {
        self.buffer.spill()?;
        let mut buckets = vec![Stored::empty(&self.schema); count];
        for (key, backlog) in self.buffer.into_backlogs() {
            let bucket = &mut buckets[key as usize];
            (bucket.parts, bucket.rows) = (vec![backlog], self.rows[&key]);
        }
        Ok(buckets)
    }
}
