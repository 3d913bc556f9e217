//! Deals rows to cells, and writes each file's cells in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_parquet::{FileWriter, batch_size};
use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, RecordBatch, UInt32Array};
use arrow::compute::{concat, sort_to_indices, take};
use arrow::datatypes::Decimal128Type;
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use uuid::Uuid;

use super::cells::{Cells, order, pack, unpack};
use super::keys::Keys;
use super::origins::{Addresses, Origins};
use super::ranks::Ranker;
use super::sample::Sample;
use super::{Batches, CUBE_TAG};
use crate::write::buffer::{Backlog, KeyedBuffer, arrange, group_rows};
use crate::write::destination::Destination;
use crate::write::memory::Allowance;
use crate::write::task::run_all;

/// A cell is ordered in memory and becomes a row group, so it has up to about so many rows and bytes.
const CELL_ROWS: u64 = 256 << 10;
const CELL_BYTES: u64 = 32 << 20;
const MOST_FILES: u64 = 1 << 20;
const QUANTILES_PER_CELL: usize = 64;
const FEWEST_QUANTILES: usize = 2048;
const BATCH_ROWS: usize = 8192;

/// The rows that are clustered together.
pub(super) struct Contents {
    pub partition: Vec<Option<String>>,
    pub sample: Sample,
    /// Estimates of their size.
    pub stored_bytes: u64,
    pub decoded_bytes: u64,
    /// Given if the rows carry their addresses, as a last column.
    pub origins: Option<Arc<Origins>>,
}

/// The clustering of one bin, or of one write.
pub(super) struct Cube {
    destination: Arc<Destination>,
    id: String,
    keys: Keys,
    partition: Vec<Option<String>>,
    origins: Option<Arc<Origins>>,
    ranker: Ranker,
    cells: Cells,
    cells_per_file: u32,
}

impl Cube {
    pub fn new(destination: &Arc<Destination>, keys: Keys, contents: Contents) -> Arc<Self> {
        let rows = contents.sample.seen().max(1);
        let files = contents
            .stored_bytes
            .div_ceil(destination.spec.target_file_size.max(1));
        let files = files.clamp(1, rows.min(MOST_FILES));
        let cells = rows
            .div_ceil(CELL_ROWS)
            .max(contents.decoded_bytes.div_ceil(CELL_BYTES));
        let cells_per_file = cells.div_ceil(files) as u32;
        let quantiles = files as usize * cells_per_file as usize * QUANTILES_PER_CELL;
        let (ranker, mut points) = contents.sample.finish(quantiles.max(FEWEST_QUANTILES));
        Arc::new(Self {
            destination: Arc::clone(destination),
            id: Uuid::new_v4().to_string(),
            cells: Cells::new(&mut points, files as u32, cells_per_file),
            keys,
            partition: contents.partition,
            origins: contents.origins,
            ranker,
            cells_per_file,
        })
    }

    /// Takes the writer's input columns. Returns the new files, each with its rows' addresses.
    pub async fn write(
        self: Arc<Self>,
        inputs: Vec<Batches>,
    ) -> Result<Vec<(String, Vec<Addresses>)>> {
        let count = inputs.len();
        let dealing = inputs
            .into_iter()
            .map(|input| Arc::clone(&self).deal(input, count));
        let mut files = BTreeMap::<u64, BTreeMap<u64, Vec<Backlog>>>::new();
        let mut allowances = Vec::new();
        for held in run_all(dealing.collect(), count).await? {
            allowances.push(held.allowance);
            for (cell, rows) in held.buffer.into_backlogs() {
                let file = files
                    .entry(cell / u64::from(self.cells_per_file))
                    .or_default();
                file.entry(cell).or_default().push(rows);
            }
        }
        let writing = files
            .into_values()
            .map(|cells| Arc::clone(&self).write_file(cells.into_values().collect()));
        run_all(
            writing.collect(),
            self.destination
                .context
                .session_config()
                .target_partitions(),
        )
        .await
    }

    /// Holds each row under its cell, with its packed ranks as a last column.
    async fn deal(self: Arc<Self>, mut input: Batches, inputs: usize) -> Result<Held> {
        let (mut held, mut serials) = (Held::new(&self.destination, inputs), 0..);
        while let Some(batch) = input.try_next().await? {
            let points = self.ranker.points(&self.keys.of(&batch)?)?;
            let packed =
                Decimal128Array::from_iter_values(points.iter().map(|point| pack(*point) as i128));
            let cells = points
                .iter()
                .zip(&mut serials)
                .map(|(point, serial)| self.cells.find(*point, serial).into());
            held.push(with_column(&batch, packed)?, cells)?;
        }
        Ok(held)
    }

    async fn write_file(
        self: Arc<Self>,
        cells: Vec<Vec<Backlog>>,
    ) -> Result<(String, Vec<Addresses>)> {
        let destination = &self.destination;
        let mut file = destination.create(&self.partition, &destination.layout.format)?;
        let mut allowance = Allowance::new(&destination.context, "DeltaClustering", 1);
        let mut addresses = Vec::new();
        for cell in cells {
            let mut batches = cell.into_iter().flatten();
            while let Some(parts) = gather(&mut batches, &mut allowance)? {
                let rows = self.ordered(parts)?;
                self.write_group(&rows, &mut file.writer).await?;
                if let Some(origins) = &self.origins {
                    let listed = rows.project(&[rows.num_columns() - 1])?;
                    addresses.push(
                        origins.keep(listed, &destination.context.runtime_env().disk_manager)?,
                    );
                }
            }
        }
        let path = destination
            .close_rearranged(file, (CUBE_TAG, self.id.clone()))
            .await?;
        Ok((path, addresses))
    }

    /// Joins and orders one column at a time, so that it stays in the cache. The ranks are dropped.
    fn ordered(&self, parts: Vec<RecordBatch>) -> Result<RecordBatch> {
        let order = self.order(&parts)?;
        let width = parts[0].num_columns() - 1;
        let mut parts = parts
            .into_iter()
            .map(|part| part.into_parts().1.into_iter())
            .collect_vec();
        let columns = (0..width).map(|_| {
            let column = joined(parts.iter_mut().filter_map(Iterator::next))?;
            Ok(("", take(&column, &order, None)?, true))
        });
        Ok(RecordBatch::try_from_iter_with_nullable(
            columns.collect::<Result<Vec<_>>>()?,
        )?)
    }

    fn order(&self, parts: &[RecordBatch]) -> Result<UInt32Array> {
        let keys: Vec<_> = parts.iter().map(|part| self.keys.of(part)).try_collect()?;
        if keys[0].len() == 1 {
            return Ok(sort_to_indices(
                &joined(keys.into_iter().flatten())?,
                None,
                None,
            )?);
        }
        let packed = joined(
            parts
                .iter()
                .filter_map(|part| part.columns().last().cloned()),
        )?;
        let points = packed.as_primitive::<Decimal128Type>().values().iter();
        Ok(order(points.map(|point| unpack(*point as u128))).into())
    }

    async fn write_group(&self, rows: &RecordBatch, writer: &mut FileWriter) -> Result<()> {
        let stored = self.destination.layout.to_file(rows)?;
        for start in (0..rows.num_rows()).step_by(BATCH_ROWS) {
            let part = stored.slice(start, BATCH_ROWS.min(rows.num_rows() - start));
            writer.write(&part).await?;
        }
        Ok(writer.end_group().await?)
    }
}

fn joined(parts: impl Iterator<Item = ArrayRef>) -> Result<ArrayRef> {
    let parts = parts.collect_vec();
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
}

/// The next rows of a cell: all of them, unless the cell proved far too large.
fn gather(
    batches: &mut impl Iterator<Item = Result<RecordBatch>>,
    allowance: &mut Allowance,
) -> Result<Option<Vec<RecordBatch>>> {
    let (mut gathered, mut bytes) = (Vec::new(), 0);
    // The rows are held once, and again while they are encoded.
    while bytes < 4 * CELL_BYTES as usize
        && allowance.allows(2 * bytes)
        && let Some(batch) = batches.next().transpose()?
    {
        bytes += batch_size(&batch);
        gathered.push(batch);
    }
    Ok(Some(gathered).filter(|parts| !parts.is_empty()))
}

pub(super) fn with_column(rows: &RecordBatch, last: impl Array + 'static) -> Result<RecordBatch> {
    let columns = rows
        .columns()
        .iter()
        .cloned()
        .chain([Arc::new(last) as ArrayRef]);
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|column| ("", column, true)),
    )?)
}

/// Rows by key, spilled when they outgrow their allowance.
pub(super) struct Held {
    pub buffer: KeyedBuffer,
    allowance: Allowance,
}

impl Held {
    /// One of so many `buffers` that are held at the same time.
    pub fn new(destination: &Destination, buffers: usize) -> Self {
        Self {
            buffer: KeyedBuffer::new(&destination.context, destination.spill_metrics.clone()),
            allowance: Allowance::new(&destination.context, "DeltaClustering", buffers),
        }
    }

    pub fn push(&mut self, rows: RecordBatch, keys: impl Iterator<Item = u64>) -> Result<()> {
        let mut groups = group_rows(keys);
        self.buffer.push(arrange(rows, &mut groups)?, groups)?;
        self.buffer.spill_beyond(&mut self.allowance)
    }
}
