//! Writes one series of rows as files of about the target size.

use std::sync::Arc;

use alluvium_parquet::batch_size;
use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;

use super::destination::{Destination, OpenFile};
use super::partition::Series;
use super::task::task_error;
use crate::streams::compact;

/// A file's size is looked at again after this fraction of the target, counted before encoding.
const STEPS_PER_FILE: u64 = 4;
/// Batches wait only briefly to be encoded, so just the sparsest strings are worth copying.
const STRING_SLACK: usize = 16;

pub(super) struct RollingWriter {
    destination: Arc<Destination>,
    series: Series,
    file: Option<OpenFile>,
    /// The previous file, which is completed and synced while the next one fills.
    closing: Option<SpawnedTask<Result<u64>>>,
}

impl RollingWriter {
    pub fn new(destination: Arc<Destination>, series: Series) -> Self {
        Self {
            destination,
            series,
            file: None,
            closing: None,
        }
    }

    /// Appends rows that are in the file's layout.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = compact(batch, STRING_SLACK)?;
        let target = self.destination.spec.target_file_size;
        let steps = (batch_size(&batch) as u64).div_ceil((target / STEPS_PER_FILE).max(1));
        let step = batch.num_rows().div_ceil((steps as usize).max(1)).max(1);
        for start in (0..batch.num_rows()).step_by(step) {
            let rows = batch.slice(start, step.min(batch.num_rows() - start));
            let mut file = match self.file.take() {
                Some(file) => file,
                None => self
                    .destination
                    .create(&self.series.values, &self.destination.layout.format)?,
            };
            file.writer.write(&rows).await?;
            if file.writer.has_reached(target).await? {
                self.wait_for_previous().await?;
                let destination = Arc::clone(&self.destination);
                self.closing = Some(SpawnedTask::spawn(
                    async move { destination.close(file).await },
                ));
            } else {
                self.file = Some(file);
            }
        }
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        self.file
            .as_ref()
            .map_or(0, |file| file.writer.memory_size())
    }

    /// Frees as much memory as an open file can.
    pub async fn flush(&mut self) -> Result<()> {
        if let Some(file) = &mut self.file {
            file.writer.flush().await?;
        }
        self.wait_for_previous().await
    }

    pub async fn finish(mut self) -> Result<()> {
        self.wait_for_previous().await?;
        if let Some(file) = self.file {
            self.destination.close(file).await?;
        }
        Ok(())
    }

    async fn wait_for_previous(&mut self) -> Result<()> {
        if let Some(closing) = self.closing.take() {
            closing.join().await.map_err(task_error)??;
        }
        Ok(())
    }
}
