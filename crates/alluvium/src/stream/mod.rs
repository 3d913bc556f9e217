//! Following a table as it grows, writing each batch exactly once, and keeping streaming tables
//! and materialized views fresh.
//!
//! ```
//! use alluvium::datafusion::prelude::SessionContext;
//! use alluvium::stream::{Sink, StreamOptions, follow};
//! use alluvium::{DeltaSessionExt, DeltaTable, Options};
//! use alluvium::futures::TryStreamExt;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let ctx = SessionContext::new();
//! # alluvium::install(&ctx, Options::new().with_warehouse(folder.path()))?;
//! # ctx.delta_sql("CREATE TABLE events AS SELECT * FROM range(3)").await?.collect().await?;
//! # ctx.delta_sql("CREATE TABLE copies LIKE events").await?.collect().await?;
//! let sink = Sink::new(&DeltaTable::for_name(&ctx, "copies")?, "copier");
//! let options = StreamOptions::new().resume_after_number(sink.last_batch().await?);
//! let mut batches = follow(&DeltaTable::for_name(&ctx, "events")?, options.until_caught_up());
//! while let Some(batch) = batches.try_next().await? {
//!     sink.append(batch.rows, batch.offset.number()).await?;
//! }
//! assert_eq!(ctx.table("copies").await?.count().await?, 3);
//! # Ok(())
//! # }
//! ```

mod commits;
pub(crate) mod files;
mod follow;
mod inputs;
pub(crate) mod ledger;
mod options;
mod refresh;
mod refresher;
mod sink;

use alluvium_sql::TableName;
use datafusion::error::Result;
use serde::de::DeserializeOwned;

pub use self::commits::Offset;
pub use self::follow::{Batch, follow};
pub(crate) use self::inputs::{Inputs, Position, SCAN_PREFIX, Taken};
pub use self::options::StreamOptions;
pub use self::refresh::{Refresh, RefreshMethod, RefreshMetrics};
pub use self::refresher::Refresher;
pub use self::sink::Sink;
use crate::errors;

/// The first version of all that pipelines store. Each record has its own as its member `format`.
pub(crate) const FORMAT: u64 = 1;
/// The highest version that is read. Only a record that needs it has it.
pub(crate) const NEWEST_FORMAT: u64 = 2;
pub(crate) const OTHER_FOLDER: &str = "from here, the query's relative path leads elsewhere than it did; define the table again in the folder that it was refreshed from, or with an absolute path";
const NEWER_FORMAT: &str = "it has a newer format; upgrade Alluvium";

/// Reads a stored record, which `what` names in errors.
pub(crate) fn decode<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T> {
    let unreadable = |cause: &dyn std::fmt::Display| errors::unreadable_state(what, cause);
    let record: serde_json::Value =
        serde_json::from_slice(text).map_err(|error| unreadable(&error))?;
    if record["format"].as_u64() > Some(NEWEST_FORMAT) {
        return Err(unreadable(&NEWER_FORMAT).into());
    }
    Ok(T::deserialize(record).map_err(|error| unreadable(&error))?)
}

fn table_name(text: &str) -> Result<TableName> {
    alluvium_sql::parse_table_name(text).map_err(Into::into)
}
