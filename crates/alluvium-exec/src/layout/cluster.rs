//! Clusters the files of a bin, reading them twice: their keys for a sample, and then all of them.

use std::sync::Arc;

use alluvium_log::Add;
use arrow::array::{RecordBatch, UInt64Array};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::cube::{Contents, Cube, with_column};
use super::exec::Rewrite;
use super::keys::Keys;
use super::origins::{Lineage, address};
use super::sample::Sample;
use super::{Batches, EXPANSION, live_bytes};
use crate::write::task::run_all;

/// Fewer rows are not worth a task of their own.
const SHARE_ROWS: u64 = 64 << 10;
const VECTORS_AHEAD: usize = 16;

/// What one task reads: files, by their places in the bin, and some of their rows.
type Share = Vec<(usize, RoaringTreemap)>;

pub(super) async fn rewrite(run: Arc<Rewrite>, bin: Arc<[Add]>) -> Result<()> {
    let keys = Keys::new(&run.spec.write)?;
    let cores = run.destination.context.session_config().target_partitions();
    let opening = bin
        .iter()
        .map(|file| run.live_rows(file))
        .collect::<Vec<_>>();
    let shares = share_out(
        stream::iter(opening)
            .buffered(VECTORS_AHEAD)
            .try_collect()
            .await?,
        cores,
    );

    let sample = Arc::new(Mutex::new(Sample::default()));
    let sampling = shares.iter().map(|share| {
        sample_keys(
            Arc::clone(&run),
            Arc::clone(&bin),
            share.clone(),
            keys.clone(),
            Arc::clone(&sample),
        )
    });
    run_all(sampling.collect(), cores).await?;
    let stored_bytes = bin.iter().map(live_bytes).sum();
    let contents = Contents {
        partition: run.partition_values(&bin[0]),
        sample: std::mem::take(&mut *sample.lock()),
        stored_bytes,
        decoded_bytes: stored_bytes * EXPANSION,
        origins: Some(Arc::clone(&run.origins)),
    };
    let inputs = shares.into_iter().map(|share| {
        let (run, bin) = (Arc::clone(&run), Arc::clone(&bin));
        let read = move |(index, rows): (usize, _)| addressed(&run, index, &bin[index], rows);
        stream::iter(share).map(read).try_flatten().boxed()
    });
    let inputs = inputs.collect();
    for (path, addresses) in Cube::new(&run.destination, keys, contents)
        .write(inputs)
        .await?
    {
        run.origins.record(path, &bin, Lineage::Listed(addresses));
    }
    Ok(())
}

/// Deals the files' rows to at most so many `tasks`, evenly and in order.
fn share_out(files: Vec<RoaringTreemap>, tasks: usize) -> Vec<Share> {
    let total: u64 = files.iter().map(RoaringTreemap::len).sum();
    let size = total.div_ceil(tasks as u64).max(SHARE_ROWS);
    let (mut shares, mut dealt) = (vec![Share::new(); total.div_ceil(size) as usize], 0);
    for (file, mut rows) in files.into_iter().enumerate() {
        while !rows.is_empty() {
            let mut part = rows.clone();
            if let Some(beyond) = rows.select(size - dealt % size) {
                part.remove_range(beyond..);
            }
            rows -= &part;
            let share = &mut shares[(dealt / size) as usize];
            dealt += part.len();
            share.push((file, part));
        }
    }
    shares
}

async fn sample_keys(
    run: Arc<Rewrite>,
    bin: Arc<[Add]>,
    share: Share,
    keys: Keys,
    sample: Arc<Mutex<Sample>>,
) -> Result<()> {
    for (index, rows) in share {
        let mut batches = run.read(&bin[index], &keys.columns(), false, rows)?;
        while let Some(batch) = batches.try_next().await? {
            let values = keys.below(batch.columns().iter())?;
            sample.lock().offer(&values)?;
        }
    }
    Ok(())
}

/// Whole rows, with their addresses as a last column.
fn addressed(run: &Rewrite, index: usize, file: &Add, rows: RoaringTreemap) -> Result<Batches> {
    let batches = run.read(file, &run.all_columns(), run.tracks_rows(), rows.clone())?;
    let mut positions = rows.into_iter();
    let extend = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let addresses = positions
            .by_ref()
            .take(batch.num_rows())
            .map(|position| address(index, position));
        with_column(&batch, UInt64Array::from_iter_values(addresses))
    };
    Ok(batches.map(extend).boxed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_get_equal_shares_and_every_row_once() {
        let files: Vec<RoaringTreemap> = [10, 0, 500_000, 30, 100_000]
            .map(|end| (0..end).step_by(2).collect())
            .into();
        let shares = share_out(files.clone(), 4);
        let sizes = shares
            .iter()
            .map(|share| share.iter().map(|(_, rows)| rows.len()).sum::<u64>());
        assert_eq!(sizes.collect::<Vec<_>>(), [75_005; 4]);
        let mut joined = vec![RoaringTreemap::new(); files.len()];
        for (file, rows) in shares.into_iter().flatten() {
            joined[file] |= rows;
        }
        assert_eq!(joined, files);
        assert!(share_out(vec![RoaringTreemap::new()], 4).is_empty());
    }
}
