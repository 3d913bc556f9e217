//! A data file in which a statement deletes or updates rows.

use alluvium_error::Error;
use alluvium_log::{Add, load_or_empty};
use datafusion::error::Result;
use roaring::RoaringTreemap;

use super::marks::FileMarks;
use super::run::Run;
use crate::errors;
use crate::scan::FetchedRows;

pub(super) struct ChangedFile {
    pub id: u32,
    pub add: Add,
    pub marks: FileMarks,
}

impl ChangedFile {
    pub fn read(
        &self,
        run: &Run,
        columns: &[usize],
        row_tracking: bool,
        positions: RoaringTreemap,
    ) -> Result<FetchedRows> {
        run.reader.read_exactly(
            &self.add,
            columns,
            row_tracking,
            positions,
            &run.data.context,
        )
    }

    /// The positions, among the file's `rows`, that it has lost before or loses now.
    pub async fn removed_rows(&self, run: &Run, rows: u64) -> Result<RoaringTreemap> {
        let before = load_or_empty(self.add.deletion_vector.as_ref(), &run.data.location).await;
        let mut removed = before?;
        removed |= &self.marks.deleted;
        if removed.max().max(self.marks.updated.max()) >= Some(rows) {
            return Err(self.rows_missing().into());
        }
        if run.spec.moves_updates() {
            removed |= &self.marks.updated;
        }
        Ok(removed)
    }

    pub fn rows_missing(&self) -> Error {
        errors::rows_missing(&self.add.path)
    }
}
