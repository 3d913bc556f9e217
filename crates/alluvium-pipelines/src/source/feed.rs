//! A batch of a table's change feed as rows.

use std::sync::Arc;

use alluvium_engine::table::{self, Table};
use alluvium_exec::Source;
use alluvium_exec::scan::{ChangeFeedScan, DeltaScan};
use alluvium_log::CHANGE_TYPE;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::{Offset, Slice};

impl Slice {
    /// The changes from `start` to the end of this batch, in a scan called `name`.
    pub async fn changes(
        &self,
        name: String,
        table: &Table,
        start: &Offset,
    ) -> Result<LogicalPlan> {
        if !start.in_snapshot && !self.is_empty {
            let feed = ChangeFeedScan::new(
                Arc::clone(&table.log),
                start.version,
                Some(self.end.version - 1),
            )
            .await?;
            return table::scan(name, feed.into_provider())?.build();
        }
        // The initial snapshot has no change feed, so present its rows as inserts at its version.
        let rows = table::scan(name, DeltaScan::new(Arc::clone(&self.rows)).into_provider())?;
        let committed = match self.is_empty {
            true => 0,
            false => table
                .log
                .at_version(start.version)
                .await?
                .timestamp()
                .await?
                .saturating_mul(1000),
        };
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
