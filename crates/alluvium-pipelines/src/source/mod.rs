//! The sources of a streaming table: Delta tables, folders of files and Kafka. A source first plans its
//! next batch from the stored position, and the query is then bound to that batch.

mod cloud_files;
mod commits;
mod feed;
pub(crate) mod files;
mod folder;
mod inputs;
pub(crate) mod ledger;
mod options;
mod table;
mod topics;

use crate::kafka_position::KafkaPosition;
use crate::plans::SCAN_PREFIX;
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
pub use self::topics::read_kafka;

trait StreamSource: Send + Sync {
    /// The full name or the path under which the position is stored.
    fn name(&self) -> String;

    /// Plans the batch after `start`, or the first batch if `start` is `None`. It stores nothing,
    /// so planning again gives the same rows, plus any that have arrived since.
    fn plan<'a>(
        &'a self,
        context: &'a Context<'a>,
        start: Option<&'a Position>,
    ) -> Work<'a, Increment>;
}

/// The next batch of one source.
struct Increment {
    rows: Relation,
    /// The position after this batch, to be committed with the rows.
    end: Position,
    /// The new ledger that `end` refers to. It must be saved before that commit.
    ledger: Option<NewLedger>,
    has_rows: bool,
    /// Whether a batch limit left rows for a later batch.
    has_more: bool,
    /// Whether the table's columns are to take wider types as the source's do.
    widens_types: bool,
    /// The timestamp of the oldest commit or file in the batch, in milliseconds.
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
    /// A folder: the id of its ledger, and the file format and the schema of the files so far.
    Files {
        ledger: i64,
        format: String,
        columns: StructType,
    },
    Kafka(KafkaPosition),
}
