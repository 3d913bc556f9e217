//! A spill file whose batches can be read back singly, in any order.
//!
//! DataFusion's `SpillManager` reads a file only from its start, which would take one file for
//! each key. This uses the same disk manager, so its folders, quota and cleanup apply.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::spill_file::{SpillFile, SpillWriter};

use crate::memory::AnonymousFile;

/// The file is deleted when this and all its segments are dropped.
pub(crate) struct Spill {
    file: Readable,
    writer: Box<dyn SpillWriter>,
    length: u64,
    scratch: Vec<u8>,
}

#[derive(Clone)]
struct Readable {
    handle: AnonymousFile,
    _owner: Arc<dyn SpillFile>,
}

/// One batch in a spill file, as an Arrow stream of its own.
#[derive(Clone)]
pub(crate) struct Segment {
    file: Readable,
    offset: u64,
    pub length: usize,
}

impl Spill {
    pub fn new(disk: &Arc<DiskManager>) -> Result<Self> {
        let managed = disk.create_tmp_file("holding rows back")?;
        let (handle, owner): (_, Arc<dyn SpillFile>) = match managed.path() {
            Some(path) => (File::open(path)?.into(), managed),
            // Without a path, the manager's file can only be read from its start.
            None => {
                let own = AnonymousFile::new()?;
                (own.clone(), Arc::new(own))
            }
        };
        Ok(Self {
            writer: owner.open_writer()?,
            file: Readable {
                handle,
                _owner: owner,
            },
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
            file: self.file.clone(),
            offset: self.length,
            length: self.scratch.len(),
        };
        self.length += segment.length as u64;
        Ok(segment)
    }
}

impl Segment {
    pub fn read(&self) -> Result<RecordBatch> {
        let bytes = self.file.handle.read_at(self.offset, self.length)?;
        let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
        batch.ok_or_else(|| internal_datafusion_err!("a spill file was cut short"))
    }
}
