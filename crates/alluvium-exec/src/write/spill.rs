//! A spill file whose batches can be read back singly, in any order.
//!
//! DataFusion's `SpillManager` reads a file only from its start, which would take one file for
//! each key. This uses the same disk manager, so its folders, quota and cleanup apply.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use alluvium_error::{Error, err};
use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::spill_file::{SpillFile, SpillWriter};

/// The file is deleted when this and all its segments are dropped.
pub(crate) struct Spill {
    file: Arc<dyn SpillFile>,
    writer: Box<dyn SpillWriter>,
    length: u64,
    scratch: Vec<u8>,
}

/// One batch in a spill file, as an Arrow stream of its own.
#[derive(Clone)]
pub(crate) struct Segment {
    file: Arc<dyn SpillFile>,
    offset: u64,
    pub length: usize,
}

impl Spill {
    pub fn new(disk: &Arc<DiskManager>) -> Result<Self> {
        let file = disk.create_tmp_file("buffering rows for a Delta table")?;
        file.path().ok_or_else(remote_spill)?;
        Ok(Self {
            writer: file.open_writer()?,
            file,
            length: 0,
            scratch: Vec::new(),
        })
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<Segment> {
        self.scratch.clear();
        let mut stream = StreamWriter::try_new(&mut self.scratch, batch.schema_ref())?;
        stream.write(batch)?;
        stream.finish()?;
        self.writer.write_all(&self.scratch)?;
        self.writer.flush()?;
        let segment = Segment {
            file: Arc::clone(&self.file),
            offset: self.length,
            length: self.scratch.len(),
        };
        self.length += segment.length as u64;
        Ok(segment)
    }
}

impl Segment {
    pub fn read(&self) -> Result<RecordBatch> {
        let mut file = File::open(self.file.path().ok_or_else(remote_spill)?)?;
        file.seek(SeekFrom::Start(self.offset))?;
        let mut bytes = Vec::with_capacity(self.length);
        file.take(self.length as u64).read_to_end(&mut bytes)?;
        let batch = StreamDecoder::new().decode(&mut Buffer::from(bytes))?;
        batch.ok_or_else(|| internal_datafusion_err!("a spill file was cut short"))
    }
}

fn remote_spill() -> Error {
    err!(
        SPILL_OUT_OF_MEMORY,
        "The rows do not fit in memory, and the session's spill files are not on a local disk. \
         Raise the memory limit, or configure a local temporary folder."
    )
}
