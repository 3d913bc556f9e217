//! Reading a Delta table as a stream of batches, as commits arrive.

use std::time::Duration;

use alluvium_engine::plan::spark_state;
use alluvium_engine::table::Table;
use alluvium_engine::{Work, table};
use alluvium_exec::Source;
use alluvium_exec::scan::DeltaScan;
use alluvium_log::DeltaLog;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::time::{Instant, sleep};

use crate::source::{Slice, Start};
use crate::{Offset, StreamOptions};

/// An idle reader only polls for the next commit file. At this interval it also looks the table up
/// again, in case another table has taken its name.
pub(crate) const FULL_LOOK_INTERVAL: Duration = Duration::from_secs(30);

/// One batch of a stream.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The batch's rows. They are read when the frame is executed, and are the same each time.
    pub rows: DataFrame,
    /// Where to [resume](StreamOptions::resume_after) once these rows have been processed.
    pub offset: Offset,
}

/// Opens the followed table. It is called for each batch, since another table may have taken its
/// name.
type Open = Box<dyn Fn() -> Work<'static, Table> + Send + Sync>;

/// Streams the rows of the table that `open` gives, each row once. The stream ends after an error.
pub fn follow(
    ctx: SessionContext,
    open: Open,
    options: StreamOptions,
) -> BoxStream<'static, Result<Batch>> {
    let follower = Follower { ctx, open, options };
    stream::try_unfold(follower, |mut follower| async move {
        Ok(follower.next().await?.map(|batch| (batch, follower)))
    })
    .boxed()
}

struct Follower {
    ctx: SessionContext,
    open: Open,
    options: StreamOptions,
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            let state = spark_state(&self.ctx);
            let table = (self.open)().await?;
            let start = Offset::first(&table, &self.options.start).await?;
            let slice = Slice::after(&table, &start, &self.options).await?;
            self.options.start = Start::After(slice.end.clone());
            if !slice.is_empty {
                let name = format!("{} batch {}", table.id, slice.end.number());
                let rows = match self.options.reads_changes {
                    true => slice.changes(name, &table, &start).await?,
                    false => {
                        table::scan(name, DeltaScan::new(slice.rows).into_provider())?.build()?
                    }
                };
                return Ok(Some(Batch {
                    rows: DataFrame::new(state, rows),
                    offset: slice.end,
                }));
            } else if slice.end.version > table.snapshot.version() {
                let Some(interval) = self.options.poll_interval else {
                    return Ok(None);
                };
                drop(state);
                wait_for(&table.log, slice.end.version, interval).await?;
            }
        }
    }
}

async fn wait_for(log: &DeltaLog, version: i64, interval: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        sleep(interval).await;
        if started.elapsed() >= FULL_LOOK_INTERVAL || log.has_commit(version).await? {
            return Ok(());
        }
    }
}
