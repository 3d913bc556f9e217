//! Running the statements of a block from inside its command.

use std::sync::Arc;

use alluvium_error::bail;
use alluvium_exec::Spool;
use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Int64Type, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, ident};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use parking_lot::Mutex;

use super::{Command, Driver};
use crate::results::AFFECTED_ROWS;
use crate::session::Session;
use crate::table;

/// The rows of a block's last query, as a plan that scans them.
#[derive(Default)]
pub struct LateResult(Mutex<Option<LogicalPlan>>);

impl LateResult {
    pub fn set(&self, rows: LogicalPlan) {
        *self.0.lock() = Some(rows);
    }

    pub fn take(&self) -> Option<LogicalPlan> {
        self.0.lock().take()
    }
}

/// What one statement of a block gave.
pub enum Ran {
    /// A plan that scans the rows of a query.
    Rows(LogicalPlan),
    /// The number of rows that a command changed, if it counts them.
    Changed(Option<i64>),
}

impl dyn Command + '_ {
    pub(crate) fn check_allowed(&self, session: &Session) -> Result<()> {
        // Each statement of a block is checked when it runs.
        if self.writes() && self.late_result().is_none() && session.limits.read_only {
            bail!(
                ALLUVIUM_READ_ONLY,
                "this session is read-only, and cannot run {self}"
            );
        }
        Ok(())
    }
}

impl Driver {
    /// A driver for the next statement of a block, under the settings as they are by now. The
    /// statement finds its transaction when it is bound, since the block may begin and end some.
    pub fn for_next_statement(&self) -> Self {
        self.unrecorded()
            .with_settings(self.session.settings())
            .in_transaction(Arc::default())
    }

    /// Runs the plan of a whole statement to its end.
    pub async fn run_statement(&self, plan: &LogicalPlan) -> Result<Ran> {
        let Some(command) = <dyn Command>::of(plan) else {
            let rows = table::scan("result".to_owned(), Arc::new(self.spool(plan).await?))?;
            let columns = plan
                .schema()
                .iter()
                .enumerate()
                .map(|(index, (table, field))| {
                    ident(index.to_string()).alias_qualified(table.cloned(), field.name())
                });
            return rows.project(columns)?.build().map(Ran::Rows);
        };
        command.check_allowed(&self.session)?;
        let columns = self.run(command).await?;
        if let Some(rows) = command.late_result().and_then(LateResult::take) {
            return Ok(Ran::Rows(rows));
        }
        let counts = plan
            .schema()
            .index_of_column_by_name(None, AFFECTED_ROWS)
            .and_then(|index| columns.get(index));
        let counts = counts.and_then(|counts| counts.as_primitive_opt::<Int64Type>());
        Ok(Ran::Changed(
            counts.and_then(|counts| counts.iter().next()?),
        ))
    }

    /// Computes all rows of a query. Their columns are named by position, as the query's names may
    /// repeat.
    pub async fn spool(&self, query: &LogicalPlan) -> Result<Spool> {
        let rows = self.stream(query).await?;
        let fields = rows.schema().fields().clone();
        let fields = fields.iter().enumerate().map(|(index, field)| {
            field
                .as_ref()
                .clone()
                .with_name(index.to_string())
                .with_nullable(true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let renamed = Arc::clone(&schema);
        let rows = rows.map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&renamed),
                columns,
                &options,
            )?)
        });
        Spool::collect(
            Box::pin(RecordBatchStreamAdapter::new(schema, rows)),
            &self.task,
        )
        .await
    }
}
