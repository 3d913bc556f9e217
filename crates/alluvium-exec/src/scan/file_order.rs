//! Reads first the files that a top-k sort wants most, so that its filter can skip the rest.

use alluvium_log::{FileBatch, TableDescriptor};
use arrow::compute::{SortOptions, sort_to_indices};
use itertools::Itertools;

use super::file::ScanFile;
use super::inputs::Input;
use super::schema::ScanColumn;
use super::skipping::stats_column;

/// The leading key of a sort.
#[derive(Debug, Clone)]
pub(super) struct FileOrder {
    pub key: Input,
    pub descending: bool,
}

impl FileOrder {
    /// The indexes of `files`, best first; `None` if the log says nothing of the key.
    pub fn rank(&self, files: &[&ScanFile], table: &TableDescriptor) -> Option<Vec<usize>> {
        let batch = FileBatch::from_adds(&files.iter().map(|file| file.add.clone()).collect_vec());
        let best = if let ScanColumn::Partition(index) = self.key.column {
            batch
                .partition_values(&table.schema().fields[index], table.column_mapping())
                .ok()?
        } else {
            let bounds = batch
                .stats(&[stats_column(&self.key, table)?])
                .columns
                .pop()?;
            if self.descending {
                bounds.max
            } else {
                bounds.min
            }
        };
        // A file without bounds must be read in any case.
        let options = SortOptions {
            descending: self.descending,
            nulls_first: true,
        };
        let indexes = sort_to_indices(&best, Some(options), None).ok()?;
        Some(
            indexes
                .values()
                .iter()
                .map(|index| *index as usize)
                .collect(),
        )
    }
}
