//! Spill files without a name. No other user can open them, and the operating system removes them
//! when they are closed, also if the process is killed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::sync::Arc;

use alluvium_error::err;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use parking_lot::Mutex;

const READ_BYTES: usize = 256 << 10;

/// Makes them in the system's folder for temporary files.
#[derive(Debug)]
pub struct AnonymousFiles;

impl TempFileFactory for AnonymousFiles {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(AnonymousFile::new()?))
    }
}

/// Readers and the writer share one handle, so each seeks first.
#[derive(Clone)]
pub(crate) struct AnonymousFile(Arc<Mutex<File>>);

impl AnonymousFile {
    pub fn new() -> io::Result<Self> {
        tempfile::tempfile().map(Self::from).map_err(cannot_spill)
    }

    /// Fewer bytes at the end of the file.
    pub fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (self.0.lock(), Vec::with_capacity(length));
        file.seek(SeekFrom::Start(offset))?;
        (&*file).take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl From<File> for AnonymousFile {
    fn from(file: File) -> Self {
        Self(Arc::new(Mutex::new(file)))
    }
}

impl SpillFile for AnonymousFile {
    fn size(&self) -> Option<u64> {
        self.0.lock().metadata().ok().map(|file| file.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (file, mut offset) = (self.clone(), 0);
        let next = move || -> Result<Option<Bytes>> {
            let bytes = file.read_at(offset, READ_BYTES)?;
            offset += bytes.len() as u64;
            Ok((!bytes.is_empty()).then(|| bytes.into()))
        };
        let parts = std::iter::repeat_with(next).map_while(Result::transpose);
        Ok(Box::pin(stream::iter(parts)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for AnonymousFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.0.lock();
        file.seek(SeekFrom::End(0))?;
        file.write_all(bytes).map_err(cannot_spill)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for AnonymousFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

fn cannot_spill(cause: io::Error) -> io::Error {
    io::Error::other(err!(
        SPILL_OUT_OF_MEMORY,
        "The rows do not fit the memory limit, and cannot be written to {}: {cause}. \
         Set TMPDIR to a folder with more room, or raise the memory limit.",
        std::env::temp_dir().display()
    ))
}
