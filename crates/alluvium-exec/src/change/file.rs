//! A data file in which a statement deletes or updates rows.

use alluvium_log::Add;
use alluvium_parquet::SourceFile;
use datafusion::error::Result;
use roaring::RoaringTreemap;

use super::ChangeError;
use super::marks::FileMarks;
use super::run::Run;
use crate::external;
use crate::write::WriteError;

pub(super) struct ChangedFile {
    pub id: u32,
    pub add: Add,
    pub marks: FileMarks,
}

impl ChangedFile {
    pub async fn open(&self, run: &Run) -> Result<SourceFile> {
        let file = run
            .data
            .location
            .resolve(&self.add.path)
            .map_err(external)?;
        let source = SourceFile::open(file.store, file.path, self.add.size as u64).await;
        Ok(source.map_err(WriteError::from)?)
    }

    /// The positions, among the file's `rows`, that it has lost before or loses now.
    pub async fn removed_rows(&self, run: &Run, rows: u64) -> Result<RoaringTreemap> {
        let mut removed = match &self.add.deletion_vector {
            Some(vector) => vector.load(&run.data.location).await.map_err(external)?,
            None => RoaringTreemap::new(),
        };
        removed |= &self.marks.deleted;
        if removed.max().max(self.marks.updated.max()) >= Some(rows) {
            return Err(self.rows_missing().into());
        }
        if run.spec.moves_updates() {
            removed |= &self.marks.updated;
        }
        Ok(removed)
    }

    pub fn rows_missing(&self) -> ChangeError {
        let path = self.add.path.clone();
        ChangeError::RowsMissing { path }
    }
}
