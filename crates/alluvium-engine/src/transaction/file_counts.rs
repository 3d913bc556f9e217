//! The numbers of files and bytes in a commit, under the names of Delta's metrics.

use std::collections::HashSet;

use alluvium_log::Action;

use super::Metric;

/// A file that only gets a new deletion vector counts as neither added nor removed.
#[derive(Debug, Default)]
pub struct FileCounts {
    pub added: u64,
    pub added_bytes: u64,
    pub removed: u64,
    pub removed_bytes: u64,
    pub change_files: u64,
    pub change_bytes: u64,
    pub vectors_added: u64,
    pub vectors_removed: u64,
    pub vectors_updated: u64,
}

impl FileCounts {
    pub fn of(actions: &[Action]) -> Self {
        let mut counts = Self::default();
        let mut kept = HashSet::new();
        for action in actions {
            match action {
                Action::Add(add) if add.deletion_vector.is_some() => {
                    counts.vectors_added += 1;
                    kept.insert(&add.path);
                }
                Action::Add(add) => {
                    counts.added += 1;
                    counts.added_bytes += add.size.unsigned_abs();
                }
                Action::Cdc(changes) => {
                    counts.change_files += 1;
                    counts.change_bytes += changes.size.unsigned_abs();
                }
                _ => {}
            }
        }
        for action in actions {
            let Action::Remove(remove) = action else {
                continue;
            };
            let had_vector = u64::from(remove.deletion_vector.is_some());
            counts.vectors_removed += had_vector;
            if kept.contains(&remove.path) {
                counts.vectors_updated += had_vector;
            } else {
                counts.removed += 1;
                counts.removed_bytes += remove.size.unwrap_or(0).unsigned_abs();
            }
        }
        counts
    }

    pub fn write_metrics(&self, rows: u64) -> [(Metric, u64); 3] {
        [
            (Metric::NumFiles, self.added),
            (Metric::NumOutputRows, rows),
            (Metric::NumOutputBytes, self.added_bytes),
        ]
    }

    pub fn removal_metrics(&self) -> [(Metric, u64); 2] {
        [
            (Metric::NumRemovedFiles, self.removed),
            (Metric::NumRemovedBytes, self.removed_bytes),
        ]
    }

    /// The metrics that DELETE and UPDATE share.
    pub fn change_metrics(&self, copied_rows: u64) -> impl Iterator<Item = (Metric, u64)> + use<> {
        let own = [
            (Metric::NumCopiedRows, copied_rows),
            (Metric::NumAddedFiles, self.added),
            (Metric::NumAddedBytes, self.added_bytes),
            (Metric::NumAddedChangeFiles, self.change_files),
            (Metric::NumDeletionVectorsAdded, self.vectors_added),
            (Metric::NumDeletionVectorsRemoved, self.vectors_removed),
            (Metric::NumDeletionVectorsUpdated, self.vectors_updated),
        ];
        own.into_iter().chain(self.removal_metrics())
    }
}
