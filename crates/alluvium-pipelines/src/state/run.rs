//! A run: one file of a store, sorted by its first column.
//!
//! It consists of small blocks, each an Arrow stream, and then an index of them. So a few keys cost
//! a few reads, however large the run is. Each part is in Snappy's frame format, which has
//! checksums. Parquet would not do: it lacks some of a query's types, and our writer's pages are
//! too large to read one for each key.

use alluvium_error::Classified;
use datafusion::error::DataFusionError;
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;

use alluvium_error::Error;
use alluvium_log::TableLocation;
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches, filter_record_batch, max};
use arrow::datatypes::{DataType, FieldRef, Int64Type, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::physical_plan::SendableRecordBatchStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use snap::read::FrameDecoder;
use snap::write::FrameEncoder;
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::Wanted;
use crate::errors;
use crate::format::OWN_FOLDER;

const BLOCK_BYTES: usize = 16 << 10;
const BLOCKS_PER_TASK: usize = 128;
/// The index has three little-endian numbers for each block: its first and last order, and its end.
const ENTRY_BYTES: usize = 24;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    /// Starts with the number of the batch that wrote it.
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
    /// Where the index starts.
    index: u64,
    first: i64,
    last: i64,
    /// The watermark at which all its rows have expired.
    pub until: i64,
}

pub(super) fn folder(table: &TableLocation) -> Path {
    table.root().clone().join(OWN_FOLDER).join("state")
}

pub(super) fn batch_of(name: &str) -> Option<i64> {
    name.split_once('-')?.0.parse().ok()
}

impl Run {
    /// Writes `sorted`, under the names of `schema`. `None` if it has no rows.
    pub async fn write(
        table: &TableLocation,
        batch: i64,
        schema: &Schema,
        mut sorted: SendableRecordBatchStream,
    ) -> Result<Option<Self>> {
        let schema = Arc::new(Schema::new(
            schema.fields().iter().map(without_views).collect_vec(),
        ));
        let name = format!("{batch}-{}.run", Uuid::new_v4());
        let mut file = BufWriter::new(Arc::clone(table.store()), folder(table).join(name.as_str()));
        let mut run = Self {
            name,
            rows: 0,
            bytes: 0,
            index: 0,
            first: i64::MAX,
            last: i64::MIN,
            until: i64::MIN,
        };
        let mut index = Vec::new();
        while let Some(rows) = sorted.try_next().await? {
            let rows = converted(rows.columns().iter().cloned(), &schema)?;
            file.put(run.add_blocks(&rows, &mut index)?.into()).await?;
        }
        if run.rows == 0 {
            return Ok(None);
        }
        let mut packed = Vec::new();
        pack(&index, &mut packed)?;
        (run.index, run.bytes) = (run.bytes, run.bytes + packed.len() as u64);
        file.put(packed.into()).await?;
        file.shutdown().await?;
        Ok(Some(run))
    }

    /// Encodes the next `rows`, and records them here and in `index`.
    fn add_blocks(&mut self, rows: &RecordBatch, index: &mut Vec<u8>) -> Result<Vec<u8>> {
        let [orders, untils] = [0, 1].map(|column| rows.column(column).as_primitive::<Int64Type>());
        let sizes = rows
            .columns()
            .iter()
            .map(|column| column.to_data().get_slice_memory_size());
        let bytes: usize = sizes.sum::<Result<_, _>>()?;
        let (count, mut blocks, mut plain) = (rows.num_rows(), Vec::new(), Vec::new());
        let step = (BLOCK_BYTES * count / bytes.max(1)).max(1);
        for start in (0..count).step_by(step) {
            let length = step.min(count - start);
            plain.clear();
            let mut writer = StreamWriter::try_new(&mut plain, rows.schema_ref())?;
            writer.write(&rows.slice(start, length))?;
            writer.finish()?;
            pack(&plain, &mut blocks)?;
            let (first, last) = (orders.value(start), orders.value(start + length - 1));
            let end = (self.bytes + blocks.len() as u64).cast_signed();
            index.extend([first, last, end].into_iter().flat_map(i64::to_le_bytes));
            (self.first, self.last) = (self.first.min(first), last);
        }
        self.until = self.until.max(max(untils).unwrap_or(i64::MIN));
        self.rows += count as u64;
        self.bytes += blocks.len() as u64;
        Ok(blocks)
    }

    /// The `wanted` rows, with the columns that the run was written with.
    pub fn read(
        &self,
        table: &TableLocation,
        wanted: Wanted,
        cores: usize,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        if !wanted.meets(self.first, self.last) {
            return stream::empty().boxed();
        }
        let (store, path) = (
            Arc::clone(table.store()),
            folder(table).join(self.name.as_str()),
        );
        let (index, what) = (self.index..self.bytes, table.describe(&path));
        let batches = async move {
            let blocks = blocks_with(&wanted, &unpack(&store.get_range(&path, index).await?)?);
            let tasks = blocks
                .chunks(BLOCKS_PER_TASK)
                .map(<[_]>::to_vec)
                .collect_vec();
            let read = move |ranges: Vec<Range<u64>>| {
                let (store, path, wanted) = (Arc::clone(&store), path.clone(), wanted.clone());
                async move {
                    let blocks = store.get_ranges(&path, &ranges).await?;
                    let task = SpawnedTask::spawn_blocking(move || decode(&blocks, &wanted));
                    task.join().await.map_err(Error::from)?
                }
            };
            Ok::<_, DataFusionError>(stream::iter(tasks).map(read).buffered(cores))
        };
        let explain = move |error: DataFusionError| errors::state_lost(&what, error.shown()).into();
        batches.try_flatten_stream().map_err(explain).boxed()
    }
}

fn pack(plain: &[u8], into: &mut Vec<u8>) -> Result<()> {
    let mut frame = FrameEncoder::new(into);
    frame.write_all(plain)?;
    Ok(frame.flush()?)
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    FrameDecoder::new(packed).read_to_end(&mut plain)?;
    Ok(plain)
}

fn blocks_with(wanted: &Wanted, index: &[u8]) -> Vec<Range<u64>> {
    let mut start = 0;
    let block = |entry: &[u8; ENTRY_BYTES]| {
        let numbers = entry.as_chunks().0;
        let [first, last, end] = [0, 1, 2].map(|at| i64::from_le_bytes(numbers[at]));
        let range = std::mem::replace(&mut start, end.cast_unsigned())..end.cast_unsigned();
        wanted.meets(first, last).then_some(range)
    };
    index.as_chunks().0.iter().filter_map(block).collect()
}

/// The wanted rows of `blocks`, of which there is at least one.
fn decode(blocks: &[impl AsRef<[u8]>], wanted: &Wanted) -> Result<RecordBatch> {
    let (mut found, mut schema) = (Vec::new(), Arc::new(Schema::empty()));
    for block in blocks {
        let plain = unpack(block.as_ref())?;
        let reader = StreamReader::try_new(plain.as_slice(), None)?;
        schema = reader.schema();
        for rows in reader {
            let rows = rows?;
            found.push(filter_record_batch(
                &rows,
                &wanted.mask(rows.column(0).as_primitive()),
            )?);
        }
    }
    Ok(concat_batches(&schema, &found)?)
}

/// `columns`, each cast to the type at its place in `schema`.
pub(super) fn converted(
    columns: impl Iterator<Item = ArrayRef>,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let columns = columns
        .zip(schema.fields())
        .map(|(column, field)| cast(&column, field.data_type()));
    Ok(RecordBatch::try_new(
        Arc::clone(schema),
        columns.try_collect()?,
    )?)
}

/// A slice of views would be written with all the text of its batch.
fn without_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(without_views(item)),
        DataType::Map(entry, sorted) => DataType::Map(without_views(entry), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
