//! Joins the files of a bin into one, in their order.

use std::sync::Arc;

use alluvium_log::{Add, ColumnMappingMode};
use alluvium_parquet::{Copier, FileFormat, FileWriter, Reuse, RowGroupEncoder};
use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::exec::Rewrite;
use super::origins::Lineage;
use super::{Batches, INSERTION_TAG, insertion_time};
use crate::write::memory::Allowance;
use crate::write::task::task_error;

/// A row group of this size is copied as it is. Smaller ones are worth joining.
const LARGE_BYTES: usize = 4 << 20;
/// So many files are opened, and their first batch decoded, while an earlier one is written.
const FILES_AHEAD: usize = 8;

enum Input {
    Decoded(Batches),
    Copied(Box<Add>, Box<Copier>),
}

pub(super) async fn rewrite(run: Arc<Rewrite>, bin: Arc<[Add]>) -> Result<()> {
    let destination = &run.destination;
    // Writers store decimals in different ways, and the largest file has the most to copy.
    let mut format = Arc::clone(&destination.layout.format);
    if let Some(largest) = bin.iter().max_by_key(|file| file.size)
        && let Some(copier) = copier(&run, largest, &format).await?
    {
        format = Arc::clone(copier.format());
    }
    let mut file = destination.create(&run.partition_values(&bin[0]), &format)?;
    let mut output = Output {
        run: &run,
        writer: &mut file.writer,
        allowance: Allowance::new(&destination.context, "DeltaCompaction", 1),
    };
    let opening = (0..bin.len()).map(|index| {
        let old = bin[index].clone();
        let task = SpawnedTask::spawn(open(Arc::clone(&run), old, Arc::clone(&format)));
        async { task.join().await.map_err(task_error)? }
    });
    let (mut inputs, mut taken) = (
        stream::iter(opening).buffered(FILES_AHEAD).boxed(),
        Vec::new(),
    );
    while let Some((input, live)) = inputs.try_next().await? {
        match input {
            Input::Decoded(rows) => output.encode(rows).await?,
            Input::Copied(old, copier) => output.copy(&old, &copier, &live).await?,
        }
        taken.push(live);
    }
    if taken.iter().any(|live| !live.is_empty()) {
        let tag = (INSERTION_TAG, insertion_time(&bin[0]).to_string());
        let path = destination.close_rearranged(file, tag).await?;
        run.origins.record(path, &bin, Lineage::Joined(taken));
    }
    Ok(())
}

async fn copier(run: &Rewrite, file: &Add, format: &FileFormat) -> Result<Option<Copier>> {
    if !run.spec.copies || file.size < LARGE_BYTES as i64 {
        return Ok(None);
    }
    let source = run.open(file).await?;
    // Decoding reports a file that disagrees with the log.
    let is_miscounted = file
        .num_records()
        .is_some_and(|rows| rows as u64 != source.rows());
    if is_miscounted || !source.has_page_index() || source.may_have_legacy_dates() {
        return Ok(None);
    }
    let width = run.all_columns().len();
    let reuse = |column: &usize| {
        if *column < width {
            Reuse::WithNewValues
        } else {
            Reuse::Never
        }
    };
    let reuse: Vec<_> = run.destination.layout.stored.iter().map(reuse).collect();
    let by_id = run.spec.source.column_mapping() == ColumnMappingMode::Id;
    Ok(Some(Copier::new(source, format, &reuse, by_id)?))
}

async fn open(
    run: Arc<Rewrite>,
    file: Add,
    format: Arc<FileFormat>,
) -> Result<(Input, RoaringTreemap)> {
    let live = run.live_rows(&file).await?;
    if let Some(copier) = copier(&run, &file, &format)
        .await?
        .filter(|copier| copier.format().stores_like(&format))
    {
        return Ok((Input::Copied(file.into(), copier.into()), live));
    }
    let mut rows = read_stored(
        &run,
        &file,
        (0..format.schema().fields().len()).collect(),
        live.clone(),
    )?;
    let first = match file.size < LARGE_BYTES as i64 {
        true => rows.try_next().await?,
        false => None,
    };
    Ok((
        Input::Decoded(stream::iter(first).map(Ok).chain(rows).boxed()),
        live,
    ))
}

/// The new file's columns at `places`, for some rows of an old file.
fn read_stored(
    run: &Arc<Rewrite>,
    file: &Add,
    places: Vec<usize>,
    rows: RoaringTreemap,
) -> Result<Batches> {
    let width = run.all_columns().len();
    let columns = places
        .iter()
        .map(|place| run.destination.layout.stored[*place]);
    let columns: Vec<_> = columns.filter(|column| *column < width).collect();
    let (batches, run) = (
        run.read(file, &columns, run.tracks_rows(), rows)?,
        Arc::clone(run),
    );
    let to_file = move |batch: Result<RecordBatch>| {
        run.destination
            .layout
            .to_file_columns(places.iter().copied(), batch?.columns().iter().cloned())
    };
    Ok(batches.map(to_file).boxed())
}

struct Output<'a> {
    run: &'a Arc<Rewrite>,
    writer: &'a mut FileWriter,
    allowance: Allowance,
}

impl Output<'_> {
    async fn encode(&mut self, mut rows: Batches) -> Result<()> {
        while let Some(batch) = rows.try_next().await? {
            self.writer.write(&batch).await?;
            if !self.allowance.allows(self.writer.memory_size()) {
                self.writer.flush().await?;
            }
        }
        Ok(())
    }

    async fn copy(&mut self, file: &Add, copier: &Copier, live: &RoaringTreemap) -> Result<()> {
        let all: Vec<_> = (0..copier.format().schema().fields().len()).collect();
        for (group, positions) in copier.source().row_groups().enumerate().collect::<Vec<_>>() {
            let mut rows = RoaringTreemap::new();
            rows.insert_range(positions);
            let (size, is_clean) = (copier.source().row_group_size(group), rows.is_subset(live));
            let encoded: Vec<_> = all
                .iter()
                .copied()
                .filter(|place| !copier.can_copy(group, *place))
                .collect();
            if !is_clean
                || size < LARGE_BYTES
                || encoded.len() == all.len()
                || !self.allowance.allows(self.writer.memory_size() + 2 * size)
            {
                self.encode(read_stored(self.run, file, all.clone(), rows & live)?)
                    .await?;
                continue;
            }
            let mut encoder = RowGroupEncoder::new(Arc::clone(copier.format()), encoded.clone());
            if !encoded.is_empty() {
                let mut batches = read_stored(self.run, file, encoded, rows)?;
                while let Some(batch) = batches.try_next().await? {
                    encoder.write(batch).await?;
                }
            }
            self.writer.splice(copier, group, encoder).await?;
            self.run.row_groups_copied.add(1);
        }
        Ok(())
    }
}
