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

mod sink;

#[doc(inline)]
pub use alluvium_pipelines::{
    Batch, Offset, Refresh, RefreshMethod, RefreshMetrics, Refresher, StreamOptions,
};
use datafusion::error::Result;
use futures::FutureExt;
use futures::stream::BoxStream;

pub use self::sink::Sink;
use crate::DeltaTable;

/// The rows of a table in batches, each row once. The stream ends after an error.
pub fn follow(table: &DeltaTable, options: StreamOptions) -> BoxStream<'static, Result<Batch>> {
    let (ctx, table) = (table.ctx.clone(), table.clone());
    let open = move || {
        let table = table.clone();
        async move { table.unpinned()?.open().await }.boxed()
    };
    alluvium_pipelines::follow(ctx, Box::new(open), options)
}
