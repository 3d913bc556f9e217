//! Reading a Delta table as a stream of batches, as commits arrive.

use std::sync::Arc;
use std::time::Duration;

use alluvium_engine::plan::spark_state;
use alluvium_engine::table::Table;
use alluvium_engine::{Work, table};
use alluvium_exec::Source;
use alluvium_exec::scan::{ChangeFeedScan, DeltaScan};
use alluvium_log::{CHANGE_TYPE, DeltaLog};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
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
                let rows = self.rows(&table, &start, &slice).await?;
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

    async fn rows(&self, table: &Table, start: &Offset, slice: &Slice) -> Result<LogicalPlan> {
        let name = format!("{} batch {}", table.id, slice.end.number());
        if self.options.reads_changes && !start.in_snapshot {
            let feed = ChangeFeedScan::new(
                Arc::clone(&table.log),
                start.version,
                Some(slice.end.version - 1),
            )
            .await?;
            return table::scan(name, feed.into_provider())?.build();
        }
        let rows = table::scan(
            name,
            DeltaScan::new(Arc::clone(&slice.rows)).into_provider(),
        )?;
        if !self.options.reads_changes {
            return rows.build();
        }
        // The initial snapshot has no change feed, so present its rows as inserts at its version.
        let snapshot = table.log.at_version(start.version).await?;
        let committed = snapshot.timestamp().await?.saturating_mul(1000);
        let marks = [
            lit(ScalarValue::Utf8View(Some("insert".to_owned()))).alias(CHANGE_TYPE),
            lit(start.version).alias("_commit_version"),
            lit(ScalarValue::TimestampMicrosecond(
                Some(committed),
                Some("UTC".into()),
            ))
            .alias("_commit_timestamp"),
        ];
        let columns = rows.schema().columns().into_iter().map(Expr::Column);
        rows.project(columns.chain(marks))?.build()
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
