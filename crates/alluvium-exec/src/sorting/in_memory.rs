//! Sorts a stream by [packed keys](super::packed), as long as the pool has room for all of it.

use std::sync::Arc;

use alluvium_error::Error;
use arrow::array::RecordBatch;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::packed::{self, Key};
use crate::streams::{batch_of, holding, releasing, stream_of};

/// More rows are sorted on another thread, so that the statement can be cancelled meanwhile.
const QUICK_ROWS: usize = 100_000;

pub(super) enum Outcome {
    Sorted(SendableRecordBatchStream),
    /// All rows, as they came.
    Unsorted(SendableRecordBatchStream),
}

pub(super) struct InMemory {
    order: LexOrdering,
    bytes_per_row: usize,
}

impl InMemory {
    /// `None` if a key has a type that cannot be packed.
    pub fn new(order: &LexOrdering, schema: &Schema) -> Result<Option<Arc<Self>>> {
        let types = order.iter().map(|key| key.expr.data_type(schema));
        let types: Vec<DataType> = types.collect::<Result<_>>()?;
        Ok(types.iter().all(packed::can_pack).then(|| {
            Arc::new(Self {
                order: order.clone(),
                bytes_per_row: packed::bytes_per_row(&types),
            })
        }))
    }

    pub async fn sort(
        &self,
        mut input: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<Outcome> {
        let consumer = MemoryConsumer::new("SortedRows").with_can_spill(true);
        let memory = consumer.register(context.memory_pool());
        let (schema, mut buffers) = (input.schema(), RecordBatchMemoryCounter::new());
        let (mut batches, mut rows) = (Vec::new(), 0);
        let key = |options| Key {
            values: Vec::new(),
            options,
        };
        let mut keys = self.order.iter().map(|own| key(own.options)).collect_vec();
        while let Some(batch) = input.try_next().await? {
            let values = self
                .order
                .iter()
                .map(|key| key.evaluate_to_sort_column(&batch));
            let values: Vec<_> = values.map_ok(|key| ("", key.values)).try_collect()?;
            let values = RecordBatch::try_from_iter(values)?;
            let bytes = buffers.count_batch(&batch)
                + buffers.count_batch(&values)
                + batch.num_rows() * self.bytes_per_row;
            rows += batch.num_rows();
            batches.push(batch);
            if u32::try_from(rows).is_err() || memory.try_grow(bytes).is_err() {
                let all = releasing(batches, memory).chain(input);
                return Ok(Outcome::Unsorted(stream_of(&schema, all)));
            }
            (keys.iter_mut().zip(values.columns()))
                .for_each(|(key, more)| key.values.push(Arc::clone(more)));
        }
        let sort = move || (packed::order(&keys, rows as u32), memory);
        let (order, memory) = match rows <= QUICK_ROWS {
            true => sort(),
            false => (SpawnedTask::spawn_blocking(sort).join().await).map_err(Error::from)?,
        };
        let Some(order) = order else {
            return Ok(Outcome::Unsorted(stream_of(
                &schema,
                releasing(batches, memory),
            )));
        };
        let sorted = in_order(batches, order, context.session_config().batch_size());
        Ok(Outcome::Sorted(stream_of(
            &schema,
            holding(stream::iter(sorted), memory),
        )))
    }
}

/// The rows at these positions, in batches of `size`.
fn in_order(
    batches: Vec<RecordBatch>,
    order: Vec<u32>,
    size: usize,
) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let (mut starts, mut batch_of_row) = (Vec::new(), Vec::with_capacity(order.len()));
    for (index, batch) in (0_u32..).zip(&batches) {
        starts.push(batch_of_row.len());
        batch_of_row.extend(std::iter::repeat_n(index, batch.num_rows()));
    }
    (0..order.len()).step_by(size).map(move |start| {
        let place = |row: &u32| {
            let batch = batch_of_row[*row as usize] as usize;
            (batch, *row as usize - starts[batch])
        };
        let places = order[start..].iter().take(size).map(place).collect_vec();
        let column = |index| {
            let parts = batches.iter().map(|batch| batch.column(index).as_ref());
            interleave(&parts.collect_vec(), &places)
        };
        let columns = (0..batches[0].num_columns()).map(column).try_collect()?;
        batch_of(batches[0].schema_ref(), columns, places.len())
    })
}
