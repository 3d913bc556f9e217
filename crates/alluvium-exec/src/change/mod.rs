//! The tail that DELETE, UPDATE and MERGE share: from changed row positions to file actions.
//!
//! It works in two phases, and needs its input in no order.
//!
//! 1. `route` drains the input. Positions go into bitmaps, new rows to the table writer, and the
//!    new values of updated rows into a buffer that spills, keyed by file and range of positions.
//! 2. With every file's changes known, independent jobs run. `rows` completes updated rows from
//!    their old values and writes change data. `vectors` writes deletion vectors or, without
//!    them, `rewrite` replaces each changed file.

mod exec;
mod file;
mod marks;
mod net_feed;
mod outputs;
mod rewrite;
mod route;
mod rows;
mod run;
mod spread;
mod updates;
mod vectors;

use std::sync::Arc;

use alluvium_log::Add;
pub use exec::ChangeExec;
pub use net_feed::NetFeed;
use serde::{Deserialize, Serialize};

use crate::write::WriteSpec;

/// The name of the input column that holds a [`RowChange`] as `UInt8`.
pub const CHANGE: &str = "__alluvium_change";

/// What an input row asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum RowChange {
    /// Changes nothing, but counts as a match of its target row.
    Keep,
    Delete,
    Update,
    Insert,
    DeleteNotMatchedBySource,
    UpdateNotMatchedBySource,
}

impl RowChange {
    const ALL: [Self; 6] = [
        Self::Keep,
        Self::Delete,
        Self::Update,
        Self::Insert,
        Self::DeleteNotMatchedBySource,
        Self::UpdateNotMatchedBySource,
    ];

    fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    fn is_update(self) -> bool {
        matches!(self, Self::Update | Self::UpdateNotMatchedBySource)
    }
}

/// What a row-level command changes, and how.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChangeSpec {
    pub write: WriteSpec,
    /// The files that the input's file ids index.
    pub files: Arc<[Add]>,
    /// The table's columns that the input has values for, in ascending order. All of them, if it
    /// may insert rows.
    pub carried: Vec<usize>,
    /// The carried columns that updates set. The others keep their old values.
    pub assigned: Vec<usize>,
    /// Whether rows are removed by deletion vectors rather than by rewriting their files.
    pub deletion_vectors: bool,
    /// Whether a position that comes again is passed over rather than refused.
    pub allow_repeated_deletes: bool,
}

impl ChangeSpec {
    /// Whether an updated row leaves its file for a new one, rather than being replaced in a copy.
    fn moves_updates(&self) -> bool {
        let partition_columns = self.write.table.partition_columns();
        self.deletion_vectors || self.assigned.iter().any(|c| partition_columns.contains(c))
    }

    /// Whether an update can be written as it arrives, as nothing of the old row is needed.
    fn updates_are_complete(&self) -> bool {
        let table = &self.write.table;
        self.moves_updates()
            && self.assigned.len() == table.schema().fields.len()
            && !table.config().change_data_feed
            && !self.tracks_rows()
    }

    fn tracks_rows(&self) -> bool {
        let table = &self.write.table;
        table.materialized_row_id_column().is_some()
            && table.materialized_row_commit_version_column().is_some()
    }
}
