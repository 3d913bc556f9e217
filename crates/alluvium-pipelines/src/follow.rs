//! A table as a stream of batches.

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

/// An idle reader asks only for the next commit. This often it looks at the whole table again,
/// which might have been replaced.
pub(crate) const FULL_LOOK_INTERVAL: Duration = Duration::from_secs(30);

/// One step of a stream.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// Read only when the frame is executed, and the same each time.
    pub rows: DataFrame,
    /// Where to [resume](StreamOptions::resume_after) once these rows are dealt with.
    pub offset: Offset,
}

/// Finds the followed table anew, since another may have taken its name.
type Open = Box<dyn Fn() -> Work<'static, Table> + Send + Sync>;

/// The rows of a table in batches, each row once. The stream ends after an error.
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
