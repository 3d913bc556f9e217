//! Writing numbered batches, each at most once.

use std::fmt;

use alluvium_exec::external;
use alluvium_sql::{Statement, parse_statement, quote_identifier};
use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use itertools::Itertools;

use super::table_name;
use crate::bind::{Context, LoadedRelations, plain};
use crate::command::{self, Bound};
use crate::context_ext::spark_state;
use crate::error::Error;
use crate::plan::{Command, Driver, Work, can_be_read_again, command_plan, run_until_committed};
use crate::settings::{TXN_APP_ID, TXN_AUTO_RESET, TXN_VERSION};

const SOURCE: &str = "batch";

/// Writes an application's batches to a table that exists. Columns are matched by name.
///
/// Each commit records the batch's number, and a batch whose number is not higher than the last
/// one recorded is passed over. An application has one writer at a time.
#[derive(Clone)]
#[non_exhaustive]
pub struct Sink {
    ctx: SessionContext,
    table: String,
    app_id: String,
}

impl Sink {
    /// `table` is a name or ``delta.`path` ``, as SQL spells it.
    pub fn new(ctx: &SessionContext, table: &str, app_id: &str) -> Self {
        Self {
            ctx: ctx.clone(),
            table: table.to_owned(),
            app_id: app_id.to_owned(),
        }
    }

    /// The number of the last batch that the table has from this application.
    pub async fn last_batch(&self) -> Result<Option<i64>> {
        let state = spark_state(&self.ctx);
        let table = Context::without_params(&state)?
            .open(&table_name(&self.table)?)
            .await?;
        Ok(table.snapshot.txn_version(&self.app_id))
    }

    /// Adds the rows.
    pub async fn append(&self, rows: DataFrame, batch: i64) -> Result<()> {
        self.write(
            rows,
            batch,
            format!(
                "INSERT INTO {} BY NAME SELECT * FROM {SOURCE}",
                table_name(&self.table)?
            ),
        )
        .await
    }

    /// Replaces the table's rows, as `INSERT OVERWRITE` does in this session.
    pub async fn overwrite(&self, rows: DataFrame, batch: i64) -> Result<()> {
        self.write(
            rows,
            batch,
            format!(
                "INSERT OVERWRITE {} BY NAME SELECT * FROM {SOURCE}",
                table_name(&self.table)?
            ),
        )
        .await
    }

    /// Replaces the rows that have the same `keys`, and adds the others.
    pub async fn upsert(&self, rows: DataFrame, keys: &[&str], batch: i64) -> Result<()> {
        if keys.is_empty() {
            return Err(Error::unsupported("An upsert without keys"));
        }
        let on = keys
            .iter()
            .map(|key| quote_identifier(key))
            .map(|key| format!("target.{key} <=> {SOURCE}.{key}"))
            .join(" AND ");
        let clauses = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
        self.write(
            rows,
            batch,
            format!(
                "MERGE INTO {} AS target USING {SOURCE} ON {on} {clauses}",
                table_name(&self.table)?
            ),
        )
        .await
    }

    async fn write(&self, rows: DataFrame, batch: i64, sql: String) -> Result<()> {
        let (state, rows, statement) = (
            spark_state(&self.ctx),
            rows.into_unoptimized_plan(),
            parse_statement(&sql).map_err(external)?,
        );
        let write = NumberedWrite {
            first: bind(&state, &rows, &statement).await?,
            rows,
            statement,
            app_id: self.app_id.clone(),
            batch,
        };
        DataFrame::new(state, command_plan(write)?)
            .collect()
            .await
            .map(drop)
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink")
            .field("table", &self.table)
            .field("app_id", &self.app_id)
            .finish_non_exhaustive()
    }
}

fn bind<'a>(
    state: &'a SessionState,
    rows: &'a LogicalPlan,
    statement: &'a Statement,
) -> Work<'a, Box<dyn Command>> {
    Box::pin(async move {
        match command::bind(
            &Context::without_params(state)?,
            &LoadedRelations::given([(SOURCE, plain(rows.clone()))])?,
            statement,
        )
        .await?
        {
            Bound::Command(command) => Ok(command),
            Bound::Rows(_) => internal_err!("a sink's statement is a command"),
        }
    })
}

struct NumberedWrite {
    first: Box<dyn Command>,
    rows: LogicalPlan,
    statement: Statement,
    app_id: String,
    batch: i64,
}

impl fmt::Display for NumberedWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.fmt(f)
    }
}

impl Command for NumberedWrite {
    fn result_schema(&self) -> Schema {
        self.first.result_schema()
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            // A table of plain files could not record the number.
            self.first
                .target()
                .ok_or_else(|| Error::PlainFiles(self.first.to_string()))?;
            let mut settings = driver.settings.as_ref().clone();
            for (key, value) in [
                (TXN_APP_ID, self.app_id.as_str()),
                (TXN_VERSION, &self.batch.to_string()),
                (TXN_AUTO_RESET, "false"),
            ] {
                settings.set(key, value)?;
            }
            let driver = driver.with_settings(settings);
            match can_be_read_again(&self.rows)? {
                true => {
                    run_until_committed(
                        self.first.as_ref(),
                        || bind(&driver.state, &self.rows, &self.statement),
                        &driver,
                    )
                    .await
                }
                false => self.first.run(&driver).await,
            }
        })
    }
}
