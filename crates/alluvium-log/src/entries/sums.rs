//! Checksums over the file actions of a commit. Without them, a corrupted partition value,
//! statistic or deletion vector descriptor would still be valid JSON, and queries would return
//! wrong rows.
//!
//! The sums cover parsed values, so whitespace, line endings, the order of actions and timestamps
//! may change. They are stored in `commitInfo`, which may hold any JSON (PROTOCOL.md,
//! "Commit Provenance Information"), so other engines ignore them.

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use crate::{Action, Add, Cdc, DeletionVectorDescriptor, PartitionValues, Remove};

/// The `commitInfo` field that holds the sums.
pub(crate) const SUMS: &str = "alluvium.checksums";

/// Each sum adds up one CRC-32 per action, with wrapping, so the order of actions does not matter.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sums {
    /// Over paths, partition values and deletion vectors.
    files: u32,
    stats: u32,
    /// Whether some `add` has no statistics. Then `stats` is not compared: removing statistics only
    /// disables data skipping, and cannot give wrong rows.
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

    /// Whether these sums, computed from the actions as read, match the `written` ones.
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
