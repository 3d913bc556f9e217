//! The sums over a version's live files that its checksum records.

use serde::{Deserialize, Serialize};

use crate::entries::json::Actions;
use crate::{Action, DeletionVectorDescriptor, FileBatch};

/// The number and total size of a version's live files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub table_size_bytes: i64,
    pub num_files: i64,
}

impl Totals {
    pub(crate) fn of(batch: &FileBatch) -> Self {
        Self {
            table_size_bytes: sum_of_live(batch, batch.sizes().values()),
            num_files: batch.live().count_set_bits() as i64,
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            table_size_bytes: self.table_size_bytes.saturating_add(other.table_size_bytes),
            num_files: self.num_files.saturating_add(other.num_files),
        }
    }

    /// The totals after `actions`. `None` if they cannot be derived, because an `add` may repeat a
    /// live file or a `remove` has no size.
    pub(crate) fn after(mut self, actions: &[Action]) -> Option<Self> {
        // An `add` with `dataChange = false` is a new file if the commit also removes files that
        // way, as OPTIMIZE does. Otherwise it only updates a file that is already live.
        let moves_rows = actions
            .iter()
            .any(|action| matches!(action, Action::Remove(remove) if !remove.data_change));
        for action in actions {
            let (files, bytes) = match action {
                Action::Add(add) => (add.data_change || moves_rows).then_some((1, add.size))?,
                Action::Remove(remove) => (-1, -remove.size?),
                _ => continue,
            };
            self.num_files += files;
            self.table_size_bytes = self.table_size_bytes.checked_add(bytes)?;
        }
        Some(self)
    }

    /// Describes, for an error message, how these recorded totals differ from the `found` ones.
    pub(crate) fn difference(self, found: Self) -> Option<String> {
        (self != found).then(|| {
            format!(
                "{} files of {} bytes, but the log gives {} of {}",
                self.num_files, self.table_size_bytes, found.num_files, found.table_size_bytes
            )
        })
    }
}

/// The totals of a version, or a commit's change to them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tally {
    pub totals: Totals,
    /// The number of rows in deletion vectors, if known. A commit that only replaces a deletion
    /// vector leaves `totals` unchanged, and shows only here.
    pub deleted_rows: Option<i64>,
}

impl Tally {
    pub const ZERO: Self = Self {
        totals: Totals {
            table_size_bytes: 0,
            num_files: 0,
        },
        deleted_rows: Some(0),
    };

    pub fn of(batch: &FileBatch) -> Self {
        Self {
            totals: Totals::of(batch),
            deleted_rows: Some(sum_of_live(batch, batch.deleted_rows().values())),
        }
    }

    /// The change that `commit` makes, assuming that each `add` is of a new file and each `remove`
    /// of a live one. `None` if a `remove` has no size, as with old writers.
    pub fn change(commit: &Actions) -> Option<Self> {
        let file = |sign: i64, size: i64, vector: &Option<DeletionVectorDescriptor>| {
            let deleted_rows = vector.as_ref().map_or(0, |vector| vector.cardinality);
            Self {
                totals: Totals {
                    table_size_bytes: size.saturating_mul(sign),
                    num_files: sign,
                },
                deleted_rows: Some(deleted_rows.saturating_mul(sign)),
            }
        };
        let adds = commit.adds.iter();
        let added = adds.map(|add| file(1, add.size, &add.deletion_vector));
        let added = added.fold(Self::ZERO, Self::plus);
        commit.removes.iter().try_fold(added, |sum, remove| {
            Some(sum.plus(file(-1, remove.size?, &remove.deletion_vector)))
        })
    }

    pub fn plus(self, other: Self) -> Self {
        let deleted_rows = self.deleted_rows.zip(other.deleted_rows);
        Self {
            totals: self.totals.plus(other.totals),
            deleted_rows: deleted_rows.map(|(a, b)| a.saturating_add(b)),
        }
    }

    /// The sum, if both are known.
    pub fn sum(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        Some(a?.plus(b?))
    }

    /// Whether `other` matches this recorded tally. Deleted rows count only if they were recorded.
    pub fn agrees_with(self, other: Self) -> bool {
        self.totals == other.totals
            && (self.deleted_rows.is_none() || self.deleted_rows == other.deleted_rows)
    }

    /// Describes, for an error message, how this recorded tally differs from the `found` one.
    pub fn difference(self, found: Self) -> Option<String> {
        self.totals.difference(found.totals).or_else(|| {
            let (recorded, found) = self.deleted_rows.zip(found.deleted_rows)?;
            (recorded != found)
                .then(|| format!("{recorded} rows in deletion vectors, but the log gives {found}"))
        })
    }
}

fn sum_of_live(batch: &FileBatch, values: &[i64]) -> i64 {
    let live = batch.live().set_indices().map(|row| values[row]);
    live.fold(0, i64::saturating_add)
}
