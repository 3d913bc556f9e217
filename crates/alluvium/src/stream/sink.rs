//! Writing numbered batches, each at most once.

use std::fmt;

use alluvium_sql::quote_identifier;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionContext};
use itertools::Itertools;

use super::table_name;
use crate::bind::Context;
use crate::context_ext::spark_state;
use crate::delta_table::{DeltaTable, MergeClause, WriteMode};
use crate::error::Error;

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
        self.write(rows, WriteMode::Append, batch).await
    }

    /// Replaces the table's rows, as `INSERT OVERWRITE` does in this session.
    pub async fn overwrite(&self, rows: DataFrame, batch: i64) -> Result<()> {
        self.write(rows, WriteMode::Overwrite, batch).await
    }

    /// Replaces the rows that have the same `keys`, and adds the others.
    pub async fn upsert(&self, rows: DataFrame, keys: &[&str], batch: i64) -> Result<()> {
        if keys.is_empty() {
            return Err(Error::unsupported("An upsert without keys"));
        }
        let on = keys
            .iter()
            .map(|key| quote_identifier(key))
            .map(|key| format!("target.{key} <=> source.{key}"))
            .join(" AND ");
        DeltaTable::for_name(&self.ctx, &self.table)?
            .merge(rows, on)
            .when_matched(MergeClause::update_all())
            .when_not_matched(MergeClause::insert_all())
            .idempotent(&self.app_id, batch)
            .await
            .map(drop)
    }

    async fn write(&self, rows: DataFrame, mode: WriteMode, batch: i64) -> Result<()> {
        let table = DeltaTable::for_name(&self.ctx, &self.table)?;
        // A misspelt name must not start a new table.
        table.version().await?;
        let write = table.write(rows).mode(mode);
        write.idempotent(&self.app_id, batch).await.map(drop)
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
