//! Streams record batches into one Parquet file on an object store.

use std::io::Write;
use std::sync::Arc;

use alluvium_error::Result;
use arrow::array::RecordBatch;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, PutPayload, PutPayloadMut};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::FooterTail;
use parquet::file::writer::SerializedFileWriter;

use crate::encode::Chunk;
use crate::seal::SealWriter;
use crate::upload::Upload;
use crate::{Copier, FileFormat, RowGroupEncoder, statistics};

const ROW_GROUP_ROWS: usize = 512 << 10;
const BLOCK_BYTES: usize = 128 << 10;

/// A finished file.
#[derive(Debug, Clone)]
pub struct WrittenFile {
    pub size: u64,
    pub rows: u64,
    /// Delta's statistics, as JSON.
    pub statistics: String,
}

/// Writes one file. Dropping it before [`Self::finish`] leaves nothing in the store.
pub struct FileWriter {
    format: Arc<FileFormat>,
    file: SerializedFileWriter<Blocks>,
    group: RowGroupEncoder,
    seal: SealWriter,
    upload: Option<Upload>,
}

impl FileWriter {
    pub fn new(format: Arc<FileFormat>, store: Arc<dyn ObjectStore>, path: Path) -> Result<Self> {
        Ok(Self {
            upload: Some(Upload::new(store, path)),
            ..Self::discarding(format)?
        })
    }

    /// A writer that stores nothing, for the sake of its statistics.
    pub fn discarding(format: Arc<FileFormat>) -> Result<Self> {
        let root = format.parquet.root_schema_ptr();
        Ok(Self {
            file: SerializedFileWriter::new(Blocks::new(), root, Arc::clone(&format.properties))?,
            group: Self::next_group(&format),
            seal: SealWriter::default(),
            upload: None,
            format,
        })
    }

    fn next_group(format: &Arc<FileFormat>) -> RowGroupEncoder {
        RowGroupEncoder::new(Arc::clone(format), (0..format.leaves.len()).collect())
    }

    /// Appends rows, whose columns have the types of the format's schema.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut written = 0;
        while written < batch.num_rows() {
            let rows = (batch.num_rows() - written).min(ROW_GROUP_ROWS - self.group.rows());
            self.group.write(batch.slice(written, rows)).await?;
            written += rows;
            if self.group.rows() == ROW_GROUP_ROWS
                || self.group.encoded_size() >= self.format.row_group_bytes
            {
                self.end_group().await?;
            }
        }
        Ok(())
    }

    /// Appends one row group of the copier's source. `encoded` holds new values, for all of its
    /// rows, of some columns; the others are copied as they are.
    pub async fn splice(
        &mut self,
        copier: &Copier,
        row_group: usize,
        encoded: RowGroupEncoder,
    ) -> Result<()> {
        self.end_group().await?;
        let copied: Vec<usize> = (0..self.format.leaves.len())
            .filter(|column| !encoded.columns().contains(column))
            .collect();
        let (mut chunks, copies) =
            futures::try_join!(encoded.finish(), copier.fetch(row_group, &copied))?;
        chunks.extend(copies);
        chunks.sort_by_key(|chunk| chunk.leaf);
        self.append_group(chunks)?;
        self.send().await
    }

    /// Whether the file has grown to about `size` bytes.
    pub async fn has_reached(&mut self, size: u64) -> Result<bool> {
        let written = self.file.bytes_written();
        let reached = |bytes: usize| (written + bytes) as u64 >= size;
        // Rows shrink when they are encoded, so only wait for that when it can change the answer.
        if reached(self.group.encoded_size() + self.group.unencoded_size()) {
            self.group.settle().await?;
        }
        Ok(reached(self.group.encoded_size()))
    }

    /// The bytes held in memory.
    pub fn memory_size(&self) -> usize {
        self.group.memory_size() + self.upload.as_ref().map_or(0, Upload::memory_size)
    }

    /// Frees memory, by ending the row group early and waiting for its upload.
    pub async fn flush(&mut self) -> Result<()> {
        self.end_group().await?;
        match &mut self.upload {
            Some(upload) => upload.wait(0).await,
            None => Ok(()),
        }
    }

    pub async fn finish(mut self) -> Result<WrittenFile> {
        self.append_open_group().await?;
        let pages = self.take_written()?;
        let metadata = self.file.finish()?;
        let mut index = Bytes::from(self.take_written()?);
        let footer_end = index.len() - FOOTER_SIZE;
        let footer_size = FooterTail::try_from(&index[footer_end..])?.metadata_length();
        let footer = index.split_off(footer_end - footer_size);
        let seal = self.seal.finish(&index, &footer[..footer_size]);
        let size = self.file.bytes_written() + seal.len();
        if let Some(mut upload) = self.upload {
            let rest = pages.into_iter().chain([index, seal, footer]);
            upload
                .send(rest.filter(|part| !part.is_empty()).collect())
                .await?;
            upload.finish().await?;
        }
        Ok(WrittenFile {
            size: size as u64,
            rows: metadata.file_metadata().num_rows() as u64,
            statistics: statistics::to_json(&self.format, metadata.row_groups()),
        })
    }

    /// Makes the next row the first of a row group.
    pub async fn end_group(&mut self) -> Result<()> {
        self.append_open_group().await?;
        self.send().await
    }

    async fn append_open_group(&mut self) -> Result<()> {
        if self.group.rows() == 0 {
            return Ok(());
        }
        let group = std::mem::replace(&mut self.group, Self::next_group(&self.format));
        self.append_group(group.finish().await?)
    }

    fn append_group(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for mut chunk in chunks {
            if !self.format.page_index {
                chunk.drop_page_index();
            }
            self.seal.add_chunk(&chunk.pages);
            chunk.append_to(&mut group)?;
        }
        group.close()?;
        Ok(())
    }

    async fn send(&mut self) -> Result<()> {
        let written = self.take_written()?;
        match &mut self.upload {
            Some(upload) => upload.send(written).await,
            None => Ok(()),
        }
    }

    fn take_written(&mut self) -> Result<PutPayload> {
        self.file.flush().map_err(ParquetError::from)?;
        let blocks = std::mem::replace(self.file.inner_mut(), Blocks::new());
        Ok(blocks.0.freeze())
    }
}

/// Collects bytes in blocks, which the upload frees one part at a time.
struct Blocks(PutPayloadMut);

impl Blocks {
    fn new() -> Self {
        Self(PutPayloadMut::new().with_block_size(BLOCK_BYTES))
    }
}

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
