//! What a streaming table reads from. A source plans its next batch from the position that the
//! table has stored, and only then is the query bound to those rows.

mod commits;
pub(crate) mod files;
mod folder;
mod inputs;
pub(crate) mod ledger;
mod options;
mod table;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_log::StructType;
use alluvium_spark::Relation;
use serde::{Deserialize, Serialize};

pub use self::commits::Offset;
pub(crate) use self::commits::Slice;
pub(crate) use self::inputs::{Inputs, Taken};
use self::ledger::NewLedger;
pub(crate) use self::options::Start;
pub use self::options::StreamOptions;

/// Begins the name of each scan of a stream.
pub(crate) const SCAN_PREFIX: &str = "STREAM ";

trait StreamSource: Send + Sync {
    /// The full name or the path under which the position is stored.
    fn name(&self) -> String;

    /// Chooses the rows that come after `start`, or without it the first ones. It stores nothing,
    /// so planning again gives the same rows, or more.
    fn plan<'a>(
        &'a self,
        context: &'a Context<'a>,
        start: Option<&'a Position>,
    ) -> Work<'a, Increment>;
}

/// The next batch of one source.
struct Increment {
    rows: Relation,
    /// To be committed with the rows.
    end: Position,
    /// What `end` refers to, which must be saved before that commit.
    ledger: Option<NewLedger>,
    has_rows: bool,
    /// Whether a limit kept more from being taken.
    has_more: bool,
    /// When the oldest of its commits or files was made.
    since: Option<i64>,
}

/// How far a streaming table has read one of its sources.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
    Table {
        location: String,
        offset: Offset,
    },
    /// With the format and the columns that the files have had so far.
    Files {
        ledger: i64,
        format: String,
        columns: StructType,
    },
}
