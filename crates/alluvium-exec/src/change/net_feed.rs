//! Writes the change data of a transaction, from the changes of its statements.
//!
//! The rows of one version have no order, so a row's states between the statements must not show.
//! A row that enters the table and leaves it again with the same values is left out both times:
//!
//! | the statements | the feed |
//! | --- | --- |
//! | insert `a`, delete `a` | nothing |
//! | update `a` to `b`, update `b` to `c` | the update of `a` to `c` |
//! | insert `a`, update `a` to `b` | the insert of `b` |
//! | update `a` to `b`, delete `b` | the delete of `a` |
//!
//! In the last two cases an update loses one of its images. Nothing tells which other image was
//! its partner, so all updates of the transaction then become deletes and inserts.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use alluvium_log::Action;
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::filter;
use arrow::row::{RowConverter, SortField};
use datafusion::catalog::Session;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::Source;
use crate::scan::ChangeFeedScan;
use crate::scan::text::execute_guarded;
use crate::write::WriteSpec;
use crate::write::destination::Destination;
use crate::write::layout::Extra;
use crate::write::writer::{TableWriter, write_leftovers};

/// The values of `_change_type`. Those at even places leave the table, and each is followed by its
/// opposite.
const KINDS: [&str; 4] = ["delete", "insert", "update_preimage", "update_postimage"];
const DELETE: usize = 0;
const INSERT: usize = 1;
const PREIMAGE: usize = 2;
const POSTIMAGE: usize = 3;

/// Stands for a row's values: two independent keyed hashes.
type Digest = [u64; 2];

/// How often a row occurs with each of [`KINDS`].
type Counts = [u64; 4];

pub struct NetFeed<'a> {
    /// The changes of all statements.
    pub changes: ChangeFeedScan,
    pub write: WriteSpec,
    /// Whether a statement may have changed a row that an earlier one wrote.
    pub revisits_rows: bool,
    pub session: &'a dyn Session,
    pub context: Arc<TaskContext>,
}

impl NetFeed<'_> {
    /// Returns the `cdc` actions. There is none if the statements have undone each other.
    pub async fn write(&self) -> Result<Vec<Action>> {
        let hashers = [RandomState::new(), RandomState::new()];
        let memory = MemoryConsumer::new("DeltaNetFeed").register(self.context.memory_pool());
        let mut surplus = HashMap::<Digest, Counts>::new();
        // Only a row that leaves can cancel another, so those that merely enter take no memory.
        for counts_leaving in [true, false].into_iter().filter(|_| self.revisits_rows) {
            let mut batches = self.read().await?;
            while let Some(batch) = batches.try_next().await? {
                let (values, kinds) = split(&batch)?;
                for (digest, kind) in digests(values, &hashers)?.into_iter().zip(kinds) {
                    if counts_leaving && leaves(kind) {
                        surplus.entry(digest).or_default()[kind] += 1;
                    } else if !counts_leaving && !leaves(kind) {
                        surplus.entry(digest).and_modify(|counts| counts[kind] += 1);
                    }
                }
                memory.try_resize(surplus.capacity() * size_of::<(Digest, Counts)>())?;
            }
        }
        let mut splits_updates = false;
        surplus.retain(|_, counts| {
            let breaks_update;
            (*counts, breaks_update) = cancelled(*counts);
            splits_updates |= breaks_update;
            *counts != Counts::default()
        });

        let metrics = ExecutionPlanMetricsSet::new();
        let destination =
            Destination::new(&self.write, Extra::ChangeType, &self.context, &metrics)?;
        let (mut writer, mut batches) = (TableWriter::new(&destination, 1)?, self.read().await?);
        while let Some(batch) = batches.try_next().await? {
            let (values, kinds) = split(&batch)?;
            let mut kept = vec![true; kinds.len()];
            if !surplus.is_empty() {
                for (row, digest) in digests(values, &hashers)?.iter().enumerate() {
                    let count = surplus
                        .get_mut(digest)
                        .map(|counts| &mut counts[kinds[row]]);
                    if let Some(count @ 1..) = count {
                        (*count, kept[row]) = (*count - 1, false);
                    }
                }
            }
            let name = |kind: usize| KINDS[if splits_updates { kind % 2 } else { kind }];
            let names: ArrayRef = Arc::new(StringViewArray::from_iter_values(
                kinds.into_iter().map(name),
            ));
            let kept = BooleanArray::from(kept);
            let columns = values.iter().chain([&names]);
            let columns = columns.map(|column| filter(column, &kept));
            writer.write(columns.collect::<Result<_, _>>()?).await?;
        }
        write_leftovers(&destination, vec![writer.finish().await?]).await?;
        Ok(destination.keep())
    }

    /// The table's columns, and then `_change_type`.
    async fn read(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let columns = Vec::from_iter(0..=self.write.table.schema().fields.len());
        let scan = self.changes.scan(self.session, Some(&columns), &[], None);
        let parts = execute_guarded(&scan.await?, Arc::clone(&self.context))?;
        Ok(stream::iter(parts).flatten().boxed())
    }
}

fn leaves(kind: usize) -> bool {
    kind == DELETE || kind == PREIMAGE
}

/// How many of a row's occurrences cancel each other, and whether an update loses just one image.
fn cancelled(counts: Counts) -> (Counts, bool) {
    let mut gone = Counts::default();
    let mut cancel = |leaving: usize, entering: usize| {
        let pairs = (counts[leaving] - gone[leaving]).min(counts[entering] - gone[entering]);
        gone[leaving] += pairs;
        gone[entering] += pairs;
        pairs
    };
    cancel(DELETE, INSERT);
    cancel(PREIMAGE, POSTIMAGE);
    let mixed = cancel(PREIMAGE, INSERT) + cancel(DELETE, POSTIMAGE);
    (gone, mixed > 0)
}

/// The table's columns, and each row's place in [`KINDS`].
fn split(batch: &RecordBatch) -> Result<(&[ArrayRef], Vec<usize>)> {
    let Some((names, values)) = batch.columns().split_last() else {
        return internal_err!("a change feed has no columns");
    };
    let kind = |name: Option<&str>| match KINDS.iter().position(|kind| Some(*kind) == name) {
        Some(kind) => Ok(kind),
        None => internal_err!("a change has the type {name:?}"),
    };
    let kinds = names.as_string_view().iter().map(kind);
    Ok((values, kinds.collect::<Result<_>>()?))
}

fn digests(values: &[ArrayRef], hashers: &[RandomState; 2]) -> Result<Vec<Digest>> {
    let types = values
        .iter()
        .map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(types.collect())?.convert_columns(values)?;
    let digests = rows
        .iter()
        .map(|row| hashers.each_ref().map(|hasher| hasher.hash_one(row.data())));
    Ok(digests.collect())
}
