//! The table writer: few, large files in bounded memory, for any number of partitions.
//!
//! A partition's rows are buffered until there are enough to be worth a file of their own, and
//! only a few files are open at once. All other rows wait, on disk if need be, until the input
//! ends. Then the leftovers of all writers are merged, and written one partition at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_parquet::batch_size;
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use datafusion::error::Result;
use itertools::Itertools;

use super::buffer::{Backlog, Group, KeyedBuffer, select};
use super::destination::Destination;
use super::memory::Allowance;
use super::partition::{Partitioner, Series};
use super::rolling::RollingWriter;
use super::task::run_all;
use super::validate::{check_rows, null_empty_partitions};

/// The buffered bytes from which a partition gets an open file.
const OPEN_BYTES: usize = 16 << 20;
/// What an open file typically holds, and how many there may be.
const FILE_BYTES: usize = 32 << 20;
const MAX_OPEN_FILES: usize = 8;
/// Leftover partitions are mostly small, so their time goes to waiting for the store.
const LEFTOVER_TASKS_PER_CORE: usize = 4;

/// Writes the rows of one task.
pub(crate) struct TableWriter {
    destination: Arc<Destination>,
    partitioner: Partitioner,
    /// With their keys, oldest first.
    open: Vec<(u64, RollingWriter)>,
    buffer: KeyedBuffer,
    /// The key that has had the latest batches to itself, and their size.
    streak: (u64, usize),
    /// Whether all rows wait, to share their files with those of the other writers.
    pools_rows: bool,
    allowance: Allowance,
}

/// The rows that a writer opened no file for.
pub(crate) struct Leftovers {
    backlogs: Vec<(Series, Backlog)>,
    allowance: Allowance,
}

impl TableWriter {
    /// One of `buffers` that fill at the same time.
    pub fn new(destination: &Arc<Destination>, buffers: usize) -> Result<Self> {
        Ok(Self {
            destination: Arc::clone(destination),
            partitioner: Partitioner::new(&destination.spec)?,
            open: Vec::new(),
            buffer: KeyedBuffer::new(&destination.context, destination.spill_metrics.clone()),
            streak: (0, 0),
            pools_rows: destination.spec.optimized && buffers > 1,
            allowance: Allowance::new(&destination.context, "DeltaWriter", buffers),
        })
    }

    /// Checks and writes rows: the table's columns, then the layout's extra ones.
    pub async fn write(&mut self, mut columns: Vec<ArrayRef>) -> Result<()> {
        let Destination { spec, layout, .. } = self.destination.as_ref();
        null_empty_partitions(&spec.table, &mut columns)?;
        let rows = RecordBatch::try_new(Arc::clone(&layout.input), columns)?;
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if !self.destination.is_change_data() {
            check_rows(spec, &rows)?;
        }
        let groups = self.partitioner.split(&rows)?;
        let batch = layout.to_file(&rows)?;
        self.streak = match groups.as_slice() {
            [only] if only.key == self.streak.0 => (only.key, self.streak.1 + batch_size(&batch)),
            [only] => (only.key, batch_size(&batch)),
            _ => (0, 0),
        };
        for key in self.distribute(batch, groups).await? {
            if self.buffer.bytes_of(key) >= OPEN_BYTES {
                self.try_open(key).await?;
            }
        }
        self.limit_memory().await
    }

    /// Completes the open files.
    pub async fn finish(mut self) -> Result<Leftovers> {
        let closing = self.open.into_iter().map(|(_, file)| file.finish());
        run_all(closing.collect(), MAX_OPEN_FILES).await?;
        if self.buffer.memory_size() > 0 {
            self.allowance.allows(self.buffer.memory_size());
        } else {
            self.allowance.release();
        }
        let backlogs = self.buffer.into_backlogs().into_iter();
        Ok(Leftovers {
            backlogs: backlogs
                .map(|(key, rows)| (self.partitioner.series(key), rows))
                .collect(),
            allowance: self.allowance,
        })
    }

    /// Writes the groups that have an open file and buffers the others, whose keys it returns.
    async fn distribute(&mut self, mut batch: RecordBatch, groups: Vec<Group>) -> Result<Vec<u64>> {
        let (count, mut waiting) = (groups.len(), Vec::new());
        for group in groups {
            match self.open.iter_mut().find(|(key, _)| *key == group.key) {
                Some((_, file)) => file.write(select(&batch, &group.rows)?).await?,
                None => waiting.push(group),
            }
        }
        if waiting.is_empty() {
            return Ok(Vec::new());
        }
        if waiting.len() < count {
            let rows = UInt32Array::from_iter_values(waiting.iter().flat_map(|g| g.rows.clone()));
            batch = take_record_batch(&batch, &rows)?;
            let rows = waiting.iter_mut().flat_map(|group| &mut group.rows);
            rows.zip(0..).for_each(|(row, place)| *row = place);
        }
        let keys = waiting.iter().map(|group| group.key).collect();
        self.buffer.push(batch, waiting)?;
        Ok(keys)
    }

    /// Gives a partition an open file, if there is room for one.
    ///
    /// Room is made only for input that arrives one partition after another. On other input,
    /// closing files early would just multiply them.
    async fn try_open(&mut self, key: u64) -> Result<()> {
        if self.pools_rows {
            return Ok(());
        }
        let room = (self.allowance.buffer_limit() / FILE_BYTES).clamp(1, MAX_OPEN_FILES);
        if self.open.len() == room {
            if self.streak.0 != key || self.streak.1 < OPEN_BYTES {
                return Ok(());
            }
            self.open.remove(0).1.finish().await?;
        }
        let mut file =
            RollingWriter::new(Arc::clone(&self.destination), self.partitioner.series(key));
        for batch in self.buffer.take(key) {
            file.write(batch?).await?;
        }
        self.open.push((key, file));
        Ok(())
    }

    async fn limit_memory(&mut self) -> Result<()> {
        if self.fits() {
            return Ok(());
        }
        // A partition that fills most of the buffer is better written now than spilled.
        let (key, bytes) = self.streak;
        if self.buffer.bytes_of(key).min(bytes) > self.buffer.memory_size() / 2 {
            self.try_open(key).await?;
        }
        let largest_first = (0..self.open.len()).sorted_by_key(|&i| self.open[i].1.memory_size());
        for index in largest_first.rev() {
            let size = self.open[index].1.memory_size();
            if self.buffer.memory_size() > size.min(self.allowance.buffer_limit()) && !self.fits() {
                self.buffer.spill()?;
            }
            if !self.fits() {
                self.open[index].1.flush().await?;
            }
        }
        if self.buffer.memory_size() > 0 && !self.fits() {
            self.buffer.spill()?;
            self.fits();
        }
        Ok(())
    }

    /// Brings the reservation up to date, and tells whether all that is held may stay.
    fn fits(&mut self) -> bool {
        let buffered = self.buffer.memory_size();
        let in_files: usize = self.open.iter().map(|(_, file)| file.memory_size()).sum();
        self.allowance.allows(buffered + in_files) && buffered <= self.allowance.buffer_limit()
    }
}

/// Writes what the writers of `destination` left over, each partition as one series of files.
pub(crate) async fn write_leftovers(
    destination: &Arc<Destination>,
    leftovers: Vec<Leftovers>,
) -> Result<()> {
    let (mut merged, mut allowances) = (BTreeMap::<Series, Vec<Backlog>>::new(), Vec::new());
    for Leftovers {
        backlogs,
        allowance,
    } in leftovers
    {
        allowances.push(allowance);
        for (series, backlog) in backlogs {
            merged.entry(series).or_default().push(backlog);
        }
    }
    let cores = destination.context.session_config().target_partitions();
    let is_large =
        |rows: &Vec<Backlog>| rows.iter().map(Backlog::bytes).sum::<usize>() > OPEN_BYTES / 4;
    let limit = if merged.values().any(is_large) {
        cores
    } else {
        destination.tasks_for_small_files(cores * LEFTOVER_TASKS_PER_CORE)
    };
    let jobs = merged
        .into_iter()
        .map(|(series, rows)| write_series(Arc::clone(destination), series, rows));
    run_all(jobs.collect(), limit).await.map(drop)
}

async fn write_series(
    destination: Arc<Destination>,
    series: Series,
    rows: Vec<Backlog>,
) -> Result<()> {
    let mut allowance = Allowance::new(&destination.context, "DeltaWriter", 1);
    let mut file = RollingWriter::new(destination, series);
    for batch in rows.into_iter().flatten() {
        file.write(batch?).await?;
        if !allowance.allows(file.memory_size()) {
            file.flush().await?;
        }
    }
    file.finish().await
}
