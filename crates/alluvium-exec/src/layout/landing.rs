//! Clusters the rows of a large write as they land. They are held until their keys are sampled.

use std::sync::Arc;

use alluvium_parquet::{FileWriter, batch_size};
use arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::cube::{Contents, Cube, Held};
use super::keys::Keys;
use super::sample::Sample;
use super::{Batches, EXPANSION};
use crate::write::buffer::Backlog;
use crate::write::destination::Destination;
use crate::write::task::run_all;
use crate::write::validate::check_rows;

/// New rows are clustered if they take this much memory, or would fill a file.
const LARGE_WRITE_BYTES: u64 = 64 << 20;
/// So much of them is encoded on trial, to learn how many files they need.
const TRIAL_BYTES: usize = 8 << 20;

/// What [`write_clustered`] did.
pub(crate) enum Landed {
    Clustered(u64),
    /// Too few rows to be worth it, and none is written yet.
    Unwritten(Batches),
}

/// Writes new rows of an unpartitioned table in clustered files, if they are many.
pub(crate) async fn write_clustered(
    destination: &Arc<Destination>,
    inputs: Vec<Batches>,
) -> Result<Landed> {
    let (keys, count) = (Keys::new(&destination.spec)?, inputs.len());
    let sample = Arc::new(Mutex::new(Sample::default()));
    // As many buffers again fill while these are emptied.
    let holding = inputs.into_iter().map(|input| {
        hold(
            Arc::clone(destination),
            input,
            2 * count,
            keys.clone(),
            Arc::clone(&sample),
        )
    });
    let mut held = run_all(holding.collect(), count).await?;
    let backlogs: Vec<_> = held.iter_mut().map(|held| held.buffer.take(0)).collect();
    let decoded_bytes = backlogs.iter().map(Backlog::bytes).sum::<usize>() as u64;
    if decoded_bytes
        < LARGE_WRITE_BYTES
            .min(destination.spec.target_file_size.saturating_mul(EXPANSION))
            .max(1)
    {
        return Ok(Landed::Unwritten(
            stream::iter(backlogs.into_iter().flatten()).boxed(),
        ));
    }
    let stored_bytes =
        (decoded_bytes as f64 * compression(destination, backlogs.clone()).await?) as u64;
    let sample = std::mem::take(&mut *sample.lock());
    let rows = sample.seen();
    let contents = Contents {
        partition: Vec::new(),
        sample,
        stored_bytes,
        decoded_bytes,
        origins: None,
    };
    let inputs = backlogs
        .into_iter()
        .map(|rows| stream::iter(rows).boxed())
        .collect();
    Cube::new(destination, keys, contents).write(inputs).await?;
    Ok(Landed::Clustered(rows))
}

async fn hold(
    destination: Arc<Destination>,
    mut input: Batches,
    buffers: usize,
    keys: Keys,
    sample: Arc<Mutex<Sample>>,
) -> Result<Held> {
    let mut held = Held::new(&destination, buffers);
    while let Some(batch) = input.try_next().await? {
        if batch.num_rows() == 0 {
            continue;
        }
        let rows = RecordBatch::try_new(
            Arc::clone(&destination.layout.input),
            batch.columns().to_vec(),
        )?;
        check_rows(&destination.spec, &rows)?;
        let values = keys.of(&rows)?;
        sample.lock().offer(&values)?;
        held.push(rows, std::iter::repeat_n(0, batch.num_rows()))?;
    }
    Ok(held)
}

/// The share of their size that the first rows keep in a file.
async fn compression(destination: &Destination, backlogs: Vec<Backlog>) -> Result<f64> {
    let layout = &destination.layout;
    let mut writer = FileWriter::discarding(Arc::clone(&layout.format))?;
    let (mut batches, mut decoded) = (backlogs.into_iter().flatten(), 0);
    while decoded < TRIAL_BYTES
        && let Some(rows) = batches.next().transpose()?
    {
        decoded += batch_size(&rows);
        writer.write(&layout.to_file(&rows)?).await?;
    }
    Ok(writer.finish().await?.size as f64 / decoded.max(1) as f64)
}
