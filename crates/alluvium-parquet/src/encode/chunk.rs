//! One encoded column chunk, waiting for its place in a file.

use std::io::Write;

use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::writer::SerializedRowGroupWriter;

use crate::Result;
use crate::bound::Bounds;

pub(crate) struct Chunk {
    /// The chunk's column in the file's Parquet schema.
    pub leaf: usize,
    pages: Pages,
}

enum Pages {
    Library(ArrowColumnChunk),
    /// The description's offsets count from the start of the bytes.
    Bytes(Bytes, ColumnCloseResult),
}

impl Chunk {
    pub fn from_library(leaf: usize, chunk: ArrowColumnChunk) -> Self {
        let pages = Pages::Library(chunk);
        Self { leaf, pages }
    }

    pub fn from_bytes(leaf: usize, bytes: Bytes, description: ColumnCloseResult) -> Self {
        let pages = Pages::Bytes(bytes, description);
        Self { leaf, pages }
    }

    /// Removes the bounds of a chunk that holds NaN. Parquet's bounds cannot cover it, while SQL
    /// sorts it above every number, so a reader that trusted them would lose rows.
    pub fn drop_bounds(&mut self) -> Result<()> {
        let description = self.description();
        let metadata = &description.metadata;
        let builder = metadata.clone().into_builder().clear_statistics();
        let builder = match metadata.statistics().and_then(|s| s.null_count_opt()) {
            Some(nulls) => {
                builder.set_statistics(Bounds::to_statistics(None, metadata.column_descr(), nulls))
            }
            None => builder,
        };
        description.metadata = builder.build()?;
        description.column_index = None;
        Ok(())
    }

    pub fn drop_page_index(&mut self) {
        let description = self.description();
        description.column_index = None;
        description.offset_index = None;
    }

    pub fn append_to<W: Write + Send>(self, group: &mut SerializedRowGroupWriter<W>) -> Result<()> {
        match self.pages {
            Pages::Library(chunk) => chunk.append_to_row_group(group)?,
            Pages::Bytes(bytes, description) => group.append_column(&bytes, description)?,
        }
        Ok(())
    }

    fn description(&mut self) -> &mut ColumnCloseResult {
        match &mut self.pages {
            Pages::Library(chunk) => chunk.close_mut(),
            Pages::Bytes(_, description) => description,
        }
    }
}
