//! Removes rows from files by deletion vectors.

use std::sync::Arc;

use alluvium_log::{Action, Add, DeletionVectorWriter};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::file::ChangedFile;
use super::run::Run;
use crate::write::WriteOutcome;

/// A file of vectors is completed at this size.
const FILE_BYTES: usize = 16 << 20;
const CONCURRENT_READS: usize = 16;

/// Writes the new vector of each file that keeps some rows, and returns the actions that add
/// those files again.
pub(super) async fn write(run: &Run, files: &[Arc<ChangedFile>]) -> Result<WriteOutcome> {
    let location = &run.data.location;
    let mut outcome = WriteOutcome::default();
    let mut writer = DeletionVectorWriter::new(location);
    let reads: Vec<_> = files.iter().map(|file| new_vector(run, file)).collect();
    let mut vectors = stream::iter(reads).buffered(CONCURRENT_READS);
    while let Some(vector) = vectors.try_next().await? {
        let Some((add, rows)) = vector else { continue };
        let is_first = writer.size() <= 1;
        let descriptor = writer.push(&rows)?;
        if is_first && let Some(file) = descriptor.file(location)? {
            run.data.track(file.path);
        }
        outcome.counts.deletion_vectors_added += 1;
        outcome.counts.deletion_vectors_updated += u64::from(add.deletion_vector.is_some());
        outcome
            .actions
            .push(Action::Add(add.with_deletion_vector(descriptor)));
        if writer.size() >= FILE_BYTES {
            let full = std::mem::replace(&mut writer, DeletionVectorWriter::new(location));
            full.finish().await?;
        }
    }
    writer.finish().await?;
    Ok(outcome)
}

/// The file with its row count, and all its removed rows, unless those are all its rows.
async fn new_vector(run: &Run, file: &ChangedFile) -> Result<Option<(Add, RoaringTreemap)>> {
    let (add, rows) = match file.add.num_records() {
        Some(rows) => (file.add.clone(), rows as u64),
        None => {
            let rows = run.data.open(&file.add).await?.rows();
            (file.add.with_num_records(rows as i64), rows)
        }
    };
    let removed = file.removed_rows(run, rows).await?;
    Ok((removed.len() < rows).then_some((add, removed)))
}
