//! Checksums over the file actions of a commit. Without them a changed partition value, bound or
//! deletion vector would still be valid JSON, and give wrong rows.
//!
//! They cover values and not text, so spacing, line ends, order and times may change. Other
//! engines ignore them: PROTOCOL.md, "Commit Provenance Information", lets `commitInfo` hold any JSON.

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use crate::{Action, Add, Cdc, DeletionVectorDescriptor, PartitionValues, Remove};

/// Their key in `commitInfo`.
pub(crate) const SUMS: &str = "alluvium.checksums";

/// Each is the wrapping sum of one CRC-32 for each action.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sums {
    /// Over paths, partition values and deletion vectors.
    files: u32,
    stats: u32,
    /// Statistics may be left out, which only keeps files from being skipped.
    #[serde(skip)]
    lacks_stats: bool,
}

impl Sums {
    pub fn count(&mut self, action: &Action) {
        match action {
            Action::Add(file) => self.count_add(file),
            Action::Remove(file) => self.count_remove(file),
            Action::Cdc(file) => self.count_changes(file),
            _ => {}
        }
    }

    pub fn count_add(&mut self, file: &Add) {
        self.count_file(
            "add",
            &file.path,
            Some(&file.partition_values),
            file.deletion_vector.as_ref(),
        );
        match &file.stats {
            Some(stats) => self.stats = self.stats.wrapping_add(crc32fast::hash(stats.as_bytes())),
            None => self.lacks_stats = true,
        }
    }

    pub fn count_remove(&mut self, file: &Remove) {
        self.count_file(
            "remove",
            &file.path,
            file.partition_values.as_ref(),
            file.deletion_vector.as_ref(),
        );
    }

    pub fn count_changes(&mut self, file: &Cdc) {
        self.count_file("cdc", &file.path, Some(&file.partition_values), None);
    }

    /// Whether the actions that were counted are those whose sums were `written`.
    pub fn confirm(self, written: Self) -> bool {
        self.files == written.files && (self.lacks_stats || self.stats == written.stats)
    }

    fn count_file(
        &mut self,
        kind: &str,
        path: &str,
        partition: Option<&PartitionValues>,
        vector: Option<&DeletionVectorDescriptor>,
    ) {
        let mut hasher = Hasher::new();
        let mut feed = |part: &[u8]| {
            hasher.update(part);
            hasher.update(&[0]);
        };
        feed(kind.as_bytes());
        feed(path.as_bytes());
        for (column, value) in partition.into_iter().flatten() {
            feed(column.as_bytes());
            // PROTOCOL.md, "Partition Value Serialization": an empty string is a null.
            feed(value.as_deref().unwrap_or_default().as_bytes());
        }
        if let Some(vector) = vector {
            feed(vector.storage_type.as_bytes());
            feed(vector.path_or_inline_dv.as_bytes());
            feed(&vector.offset.unwrap_or(-1).to_le_bytes());
            feed(&vector.cardinality.to_le_bytes());
        }
        self.files = self.files.wrapping_add(hasher.finalize());
    }
}
