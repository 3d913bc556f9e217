//! Deals rows to cells, and writes each file's cells in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_log::{Add, DataType, TableDescriptor};
use alluvium_parquet::{FileWriter, batch_size};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat_batches, sort_to_indices, take_record_batch};
use arrow::datatypes::UInt64Type;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use uuid::Uuid;

use super::Clustering;
use super::cells::{Cells, order, pack, unpack};
use super::exec::Rewrite;
use super::origins::{Lineage, address};
use super::ranks::{MAX_KEYS, Ranker, Sample};
use crate::write::WriteError;
use crate::write::buffer::{Backlog, KeyedBuffer, group_rows};
use crate::write::destination::Destination;
use crate::write::memory::Allowance;
use crate::write::spill::{Segment, Spill};
use crate::write::task::run_all;
use crate::write::validate::check_rows;

/// A cell is ordered in memory and becomes a row group, so it has about so many rows and bytes.
const CELL_ROWS: u64 = 256 << 10;
const CELL_BYTES: u64 = 32 << 20;
const QUANTILES_PER_CELL: usize = 64;
const FEWEST_QUANTILES: usize = 2048;
/// How much larger rows are in memory than in a file, as a guess.
const EXPANSION: u64 = 4;
/// New rows are clustered as they land if they take this much memory, or would fill a file.
const LARGE_WRITE_BYTES: u64 = 64 << 20;
const BATCH_ROWS: usize = 8192;

/// Batches of the writer's input columns, then maybe the rows' addresses.
type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The new files, each with the addresses of its rows.
type Written = Vec<(String, Vec<Segment>)>;

/// The clustering of one bin, or of one write.
struct Cube {
    destination: Arc<Destination>,
    id: String,
    keys: Keys,
    partition: Vec<Option<String>>,
    ranker: Ranker,
    cells: Cells,
    cells_per_file: u32,
}

/// Replaces the files of a bin.
pub(super) async fn rewrite(run: Arc<Rewrite>, bin: Arc<[Add]>) -> Result<()> {
    let keys = Keys::new(&run.destination)?;
    let cores = run.destination.context.session_config().target_partitions();
    let opening = bin
        .iter()
        .map(|file| run.live_rows(file))
        .collect::<Vec<_>>();
    let live: Vec<_> = stream::iter(opening)
        .buffered(4 * cores)
        .try_collect()
        .await?;

    let mut sample = Sample::default();
    for (file, rows) in bin.iter().zip(&live) {
        let mut batches = run.read(file, &keys.columns(), false, rows.clone())?;
        while let Some(batch) = batches.try_next().await? {
            sample.offer(&keys.below(batch.columns().iter())?)?;
        }
    }
    let share = |file: &Add| {
        file.num_records().map_or(1.0, |rows| {
            1.0 - file.deleted_rows() as f64 / rows.max(1) as f64
        })
    };
    let bytes = bin
        .iter()
        .map(|file| file.size as f64 * share(file))
        .sum::<f64>() as u64;
    let cube = Cube::new(
        &run.destination,
        keys,
        run.partition_values(&bin[0]),
        sample,
        bytes,
    );

    let mut files = bin.iter().cloned().zip(live).enumerate();
    let mut inputs = Vec::new();
    for _ in 0..cores.min(bin.len()) {
        let (run, own) = (
            Arc::clone(&run),
            files
                .by_ref()
                .take(bin.len().div_ceil(cores))
                .collect::<Vec<_>>(),
        );
        let read = move |(index, (file, rows))| addressed(&run, index, &file, rows);
        inputs.push(stream::iter(own).map(read).try_flatten().boxed());
    }
    for (path, addresses) in cube.write(inputs).await? {
        run.origins.record(path, &bin, Lineage::Listed(addresses));
    }
    Ok(())
}

fn addressed(run: &Rewrite, index: usize, file: &Add, rows: RoaringTreemap) -> Result<Batches> {
    let batches = run.read(file, &run.all_columns(), run.tracks_rows(), rows.clone())?;
    let mut positions = rows.into_iter();
    let extend = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let addresses = positions
            .by_ref()
            .take(batch.num_rows())
            .map(|position| address(index, position));
        with_column(batch.columns(), UInt64Array::from_iter_values(addresses))
    };
    Ok(batches.map(extend).boxed())
}

/// What [`write_new`] did.
pub(crate) enum Landed {
    Clustered(u64),
    /// Too few rows to be worth it, and none is written yet.
    Unwritten(Backlog),
}

/// Writes new rows of an unpartitioned table in clustered files, if they are many.
pub(crate) async fn write_new(
    destination: &Arc<Destination>,
    mut input: Batches,
) -> Result<Landed> {
    let keys = Keys::new(destination)?;
    let (mut sample, mut held) = (Sample::default(), Held::new(destination, 2));
    while let Some(batch) = input.try_next().await? {
        let rows = RecordBatch::try_new(
            Arc::clone(&destination.layout.input),
            batch.columns().to_vec(),
        )?;
        check_rows(&destination.spec, &rows)?;
        sample.offer(&keys.of(&rows)?)?;
        held.push(rows, std::iter::repeat_n(0, batch.num_rows()))?;
    }
    let (rows, count) = (held.buffer.take(0), sample.seen());
    let bytes = rows.bytes() as u64;
    if bytes < LARGE_WRITE_BYTES.min(destination.spec.target_file_size.saturating_mul(EXPANSION)) {
        return Ok(Landed::Unwritten(rows));
    }
    let cube = Cube::new(destination, keys, Vec::new(), sample, bytes / EXPANSION);
    cube.write(vec![stream::iter(rows).boxed()]).await?;
    Ok(Landed::Clustered(count))
}

impl Cube {
    /// `bytes` is the size that the rows will have in files.
    fn new(
        destination: &Arc<Destination>,
        keys: Keys,
        partition: Vec<Option<String>>,
        sample: Sample,
        bytes: u64,
    ) -> Arc<Self> {
        let rows = sample.seen();
        let files = bytes
            .div_ceil(destination.spec.target_file_size)
            .clamp(1, rows.clamp(1, 1 << 20));
        let cells = rows
            .div_ceil(CELL_ROWS)
            .max((bytes * EXPANSION).div_ceil(CELL_BYTES));
        let cells_per_file = (cells / files).max(1) as u32;
        let quantiles =
            (files as usize * cells_per_file as usize * QUANTILES_PER_CELL).max(FEWEST_QUANTILES);
        let (ranker, mut points) = sample.finish(quantiles);
        Arc::new(Self {
            destination: Arc::clone(destination),
            id: Uuid::new_v4().to_string(),
            cells: Cells::new(&mut points, files as u32, cells_per_file),
            keys,
            partition,
            ranker,
            cells_per_file,
        })
    }

    async fn write(self: Arc<Self>, inputs: Vec<Batches>) -> Result<Written> {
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

    /// Holds each row under its cell, with its ranks as a last column.
    async fn deal(self: Arc<Self>, mut input: Batches, inputs: usize) -> Result<Held> {
        let (mut held, mut serials) = (Held::new(&self.destination, inputs), 0..);
        while let Some(batch) = input.try_next().await? {
            let points = self.ranker.points(&self.keys.of(&batch)?)?;
            let rows = with_column(batch.columns(), points.iter().copied().map(pack).collect())?;
            let cells = points
                .iter()
                .zip(&mut serials)
                .map(|(point, serial)| self.cells.find(*point, serial).into());
            held.push(rows, cells)?;
        }
        Ok(held)
    }

    async fn write_file(
        self: Arc<Self>,
        cells: Vec<Vec<Backlog>>,
    ) -> Result<(String, Vec<Segment>)> {
        let destination = &self.destination;
        let mut file = destination.create(&self.partition, &destination.layout.format)?;
        let mut allowance = Allowance::new(&destination.context, "DeltaClustering", 1);
        let (mut spill, mut addresses) = (None, Vec::new());
        for cell in cells {
            let mut batches = cell.into_iter().flatten();
            while let Some(rows) = gather(&mut batches, &mut allowance)? {
                let listed = self.write_ordered(&rows, &mut file.writer).await?;
                if let Some(listed) = listed {
                    let spill = match &mut spill {
                        Some(spill) => spill,
                        none => none
                            .insert(Spill::new(&destination.context.runtime_env().disk_manager)?),
                    };
                    addresses.push(spill.append(&listed)?);
                }
            }
            file.writer.end_group().await.map_err(WriteError::from)?;
        }
        Ok((
            destination.close_rearranged(file, Some(&self.id)).await?,
            addresses,
        ))
    }

    /// Returns the rows' addresses in their new order, if they have any.
    async fn write_ordered(
        &self,
        rows: &RecordBatch,
        writer: &mut FileWriter,
    ) -> Result<Option<RecordBatch>> {
        let (layout, ranks) = (&self.destination.layout, rows.num_columns() - 1);
        let order = match self.keys.of(rows)?.as_slice() {
            [only] => sort_to_indices(only, None, None)?,
            _ => order(
                rows.column(ranks)
                    .as_primitive::<UInt64Type>()
                    .values()
                    .iter()
                    .copied()
                    .map(unpack),
            )
            .into(),
        };
        let stored = layout.to_file(rows)?;
        for start in (0..order.len()).step_by(BATCH_ROWS) {
            let part: UInt32Array = order.slice(start, BATCH_ROWS.min(order.len() - start));
            writer
                .write(&take_record_batch(&stored, &part)?)
                .await
                .map_err(WriteError::from)?;
        }
        let has_addresses = ranks > layout.input.fields().len();
        Ok(has_addresses
            .then(|| take_record_batch(&rows.project(&[ranks - 1])?, &order))
            .transpose()?)
    }
}

/// The next rows of a cell as one batch: all of them, unless the cell proved far too large.
fn gather(
    batches: &mut impl Iterator<Item = Result<RecordBatch>>,
    allowance: &mut Allowance,
) -> Result<Option<RecordBatch>> {
    let (mut gathered, mut bytes) = (Vec::new(), 0);
    // The rows are held twice while they are joined.
    while bytes < 4 * CELL_BYTES as usize
        && allowance.allows(2 * bytes)
        && let Some(batch) = batches.next().transpose()?
    {
        bytes += batch_size(&batch);
        gathered.push(batch);
    }
    Ok(gathered
        .first()
        .map(|first| concat_batches(first.schema_ref(), &gathered))
        .transpose()?)
}

fn with_column(columns: &[ArrayRef], last: UInt64Array) -> Result<RecordBatch> {
    let columns = columns.iter().cloned().chain([Arc::new(last) as ArrayRef]);
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|column| ("", column, true)),
    )?)
}

/// Rows by key, spilled when they outgrow their allowance.
struct Held {
    buffer: KeyedBuffer,
    allowance: Allowance,
}

impl Held {
    fn new(destination: &Destination, buffers: usize) -> Self {
        Self {
            buffer: KeyedBuffer::new(&destination.context, destination.spill_metrics.clone()),
            allowance: Allowance::new(&destination.context, "DeltaClustering", buffers),
        }
    }

    fn push(&mut self, rows: RecordBatch, keys: impl Iterator<Item = u64>) -> Result<()> {
        self.buffer.push(rows, group_rows(keys))?;
        self.buffer.spill_beyond(&mut self.allowance)
    }
}

/// For each key, its column and then the struct fields to enter.
struct Keys(Vec<Vec<usize>>);

impl Keys {
    fn new(destination: &Destination) -> Result<Self> {
        let spec = &destination.spec;
        let names = spec
            .clustering
            .as_ref()
            .map_or(&[][..], |Clustering { keys, .. }| keys);
        let paths = names
            .iter()
            .map(|path| indexes(&spec.table, path))
            .collect::<Option<Vec<_>>>();
        let paths = paths.filter(|paths| (1..=MAX_KEYS).contains(&paths.len()));
        paths
            .map(Self)
            .ok_or_else(|| internal_datafusion_err!("{names:?} are not clustering keys"))
    }

    fn columns(&self) -> Vec<usize> {
        self.0.iter().map(|path| path[0]).collect()
    }

    fn of(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.below(self.0.iter().map(|path| rows.column(path[0])))
    }

    /// The keys' values, given the column of each.
    fn below<'a>(&self, columns: impl Iterator<Item = &'a ArrayRef>) -> Result<Vec<ArrayRef>> {
        let enter = |parent: ArrayRef, field: &usize| {
            let child = parent.as_struct().column(*field);
            let nulls = NullBuffer::union(parent.nulls(), child.nulls());
            Ok(make_array(
                child.to_data().into_builder().nulls(nulls).build()?,
            ))
        };
        self.0
            .iter()
            .zip(columns)
            .map(|(path, column)| path[1..].iter().try_fold(Arc::clone(column), enter))
            .collect()
    }
}

fn indexes(table: &TableDescriptor, path: &[String]) -> Option<Vec<usize>> {
    let mut fields = table.schema();
    let step = |name: &String| {
        let index = fields.index_of(name)?;
        if let DataType::Struct(inner) = &fields.fields[index].data_type {
            fields = inner;
        }
        Some(index)
    };
    path.iter().map(step).collect()
}
