//! Replaces a changed file by a copy, decoding as little of it as possible.
//!
//! | row group | what is decoded |
//! | --- | --- |
//! | untouched | nothing |
//! | with updates only | the assigned columns |
//! | with removed rows | everything, as its columns must stay aligned |
//!
//! So are the row tracking columns, and any column that the old file stores in another way.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use alluvium_log::ColumnMappingMode;
use alluvium_parquet::{Copier, FileWriter, Reuse, RowGroupEncoder, SourceFile};
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use roaring::treemap::IntoIter;

use super::file::ChangedFile;
use super::rows::all_of;
use super::run::Run;
use super::updates::{UpdateCursor, Updates};
use crate::scan::FetchedRows;
use crate::write::memory::Allowance;

/// Writes the copy, unless no row is left, and returns the number of unchanged rows in it.
pub(super) async fn rewrite(run: &Run, file: &ChangedFile, updates: &Updates) -> Result<u64> {
    let source = run.data.open(&file.add).await?;
    let groups = row_groups(run, file, &source).await?;
    let live: u64 = groups.iter().map(|group| group.live.len()).sum();
    let updated: u64 = groups.iter().map(|group| group.updated.len()).sum();
    if live == 0 {
        return Ok(0);
    }
    let by_id = run.spec.write.table.column_mapping() == ColumnMappingMode::Id;
    let copier = Copier::new(source, &run.data.layout.format, &reuse(run, &groups), by_id)?;
    let mut copy = run.data.create(
        &run.spec.write.table.partition_texts(&file.add),
        copier.format(),
    )?;
    let mut rewriter = Rewriter {
        run,
        file,
        copier: &copier,
        new_values: updates.read(file.id, 0..u64::MAX),
        allowance: Allowance::new(&run.data.context, "DeltaRewrite", 1),
    };
    for group in groups {
        rewriter.write(group, &mut copy.writer).await?;
    }
    if run.data.close(copy).await? != live {
        return Err(file.rows_missing().into());
    }
    Ok(live - updated)
}

/// A row group of the old file that keeps some rows.
struct RowGroup {
    index: usize,
    positions: Range<u64>,
    live: RoaringTreemap,
    /// The live rows that get new values.
    updated: RoaringTreemap,
}

impl RowGroup {
    /// Whether this column of the writer's input holds the same values as before.
    fn preserves(&self, run: &Run, column: usize) -> bool {
        self.live.len() == self.positions.end - self.positions.start
            && column < run.spec.write.table.schema().fields.len()
            && (self.updated.is_empty() || !run.spec.assigned.contains(&column))
    }
}

async fn row_groups(run: &Run, file: &ChangedFile, source: &SourceFile) -> Result<Vec<RowGroup>> {
    let removed = file.removed_rows(run, source.rows()).await?;
    let groups = source.row_groups().enumerate().map(|(index, positions)| {
        let live = all_of(positions.clone()) - &removed;
        let updated = &live & &file.marks.updated;
        RowGroup {
            index,
            positions,
            live,
            updated,
        }
    });
    Ok(groups.filter(|group| !group.live.is_empty()).collect())
}

fn reuse(run: &Run, groups: &[RowGroup]) -> Vec<Reuse> {
    let columns = run.data.layout.stored.iter();
    columns
        .map(
            |column| match groups.iter().any(|group| group.preserves(run, *column)) {
                false => Reuse::Never,
                true if run.spec.assigned.contains(column) => Reuse::WithNewValues,
                true => Reuse::Unchanged,
            },
        )
        .collect()
}

struct Rewriter<'a> {
    run: &'a Run,
    file: &'a ChangedFile,
    copier: &'a Copier,
    new_values: UpdateCursor<'a>,
    allowance: Allowance,
}

impl Rewriter<'_> {
    async fn write(&mut self, group: RowGroup, writer: &mut FileWriter) -> Result<()> {
        let stored = &self.run.data.layout.stored;
        let is_copied = |place: &usize| {
            group.preserves(self.run, stored[*place]) && self.copier.can_copy(group.index, *place)
        };
        let encoded: Vec<usize> = (0..stored.len())
            .filter(|place| !is_copied(place))
            .collect();
        // A row group is spliced in memory, so one that does not fit is encoded in smaller ones.
        let needed = writer.memory_size() + 2 * self.copier.source().row_group_size(group.index);
        if encoded.len() < stored.len() && self.allowance.allows(needed) {
            self.splice(group, encoded, writer).await
        } else {
            self.encode(group, writer).await
        }
    }

    /// Encodes the file's columns at `places`, and copies the others.
    async fn splice(
        &mut self,
        group: RowGroup,
        places: Vec<usize>,
        writer: &mut FileWriter,
    ) -> Result<()> {
        let index = group.index;
        let copied = self.run.data.layout.stored.len() - places.len();
        let mut encoder = RowGroupEncoder::new(Arc::clone(self.copier.format()), places.clone());
        if !places.is_empty() {
            let mut rows = PatchedRows::read(self.run, self.file, group, places)?;
            while let Some(batch) = rows.next(&mut self.new_values).await? {
                encoder.write(batch).await?;
            }
        } else if !group.updated.is_empty() {
            // Only VOID columns are assigned, and those are not stored.
            self.new_values.next(group.updated.len() as usize)?;
        }
        writer.splice(self.copier, index, encoder).await?;
        self.run.columns_copied.add(copied);
        Ok(())
    }

    async fn encode(&mut self, group: RowGroup, writer: &mut FileWriter) -> Result<()> {
        let places = (0..self.run.data.layout.stored.len()).collect();
        let mut rows = PatchedRows::read(self.run, self.file, group, places)?;
        while let Some(batch) = rows.next(&mut self.new_values).await? {
            writer.write(&batch).await?;
            if !self.allowance.allows(writer.memory_size()) {
                writer.flush().await?;
            }
        }
        Ok(())
    }
}

/// The live rows of one row group, with their updates applied.
struct PatchedRows<'a> {
    run: &'a Run,
    /// The file's columns to produce.
    places: Vec<usize>,
    old: FetchedRows,
    live: IntoIter,
    updated: Peekable<IntoIter>,
}

impl<'a> PatchedRows<'a> {
    fn read(
        run: &'a Run,
        file: &'a ChangedFile,
        group: RowGroup,
        places: Vec<usize>,
    ) -> Result<Self> {
        let width = run.spec.write.table.schema().fields.len();
        let columns = places.iter().map(|place| run.data.layout.stored[*place]);
        let columns: Vec<usize> = columns.filter(|column| *column < width).collect();
        Ok(Self {
            run,
            places,
            old: file.read(run, &columns, run.spec.tracks_rows(), group.live.clone())?,
            live: group.live.into_iter(),
            updated: group.updated.into_iter().peekable(),
        })
    }

    async fn next(&mut self, new_values: &mut UpdateCursor<'_>) -> Result<Option<RecordBatch>> {
        let Some(old) = self.old.batches.try_next().await? else {
            return Ok(None);
        };
        let mut columns = old.columns().to_vec();
        if self.updated.peek().is_some() {
            let (sources, updated) = self.sources(old.num_rows());
            if updated > 0 {
                self.patch(&mut columns, &new_values.next(updated)?, &sources, updated)?;
            }
        }
        self.old.replacements.check(&columns)?;
        let places = self.places.iter().copied();
        self.run
            .data
            .layout
            .to_file_columns(places, columns.into_iter())
            .map(Some)
    }

    /// Where each of the next `rows` comes from, array 0 being the old values and array 1 the new
    /// ones, and how many are new.
    fn sources(&mut self, rows: usize) -> (Vec<(usize, usize)>, usize) {
        let (mut sources, mut updated) = (Vec::with_capacity(rows), 0);
        for (row, position) in (0..rows).zip(&mut self.live) {
            if self.updated.next_if_eq(&position).is_some() {
                sources.push((1, updated));
                updated += 1;
            } else {
                sources.push((0, row));
            }
        }
        (sources, updated)
    }

    fn patch(
        &self,
        columns: &mut [ArrayRef],
        new_values: &[ArrayRef],
        sources: &[(usize, usize)],
        updated: usize,
    ) -> Result<()> {
        let spec = &self.run.spec;
        let version_column = spec.write.table.schema().fields.len() + 1;
        for (values, place) in columns.iter_mut().zip(&self.places) {
            let column = self.run.data.layout.stored[*place];
            let new = match spec.assigned.binary_search(&column) {
                Ok(index) => Arc::clone(&new_values[index]),
                // An updated row takes the commit's version from its new file.
                Err(_) if column == version_column => new_null_array(&DataType::Int64, updated),
                Err(_) => continue,
            };
            *values = interleave(&[values.as_ref(), new.as_ref()], sources)?;
        }
        Ok(())
    }
}
