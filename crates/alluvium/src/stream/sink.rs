//! Writing numbered batches, each at most once.

use datafusion::error::Result;
use itertools::Itertools;

use crate::delta_table::{
    ChangeMetrics, DeltaTable, MergeClause, Rows, WriteMetrics, WriteMode, column_list,
};
use crate::errors;

/// Writes an application's batches to a table that exists. Columns are matched by name.
///
/// Each commit records the batch's number, and a batch whose number is not higher than the last
/// one recorded is passed over, with no version in its metrics. An application has one writer at a time.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Sink {
    table: DeltaTable,
    app_id: String,
}

impl Sink {
    /// `app_id` tells this application's batches from others'.
    pub fn new(table: &DeltaTable, app_id: &str) -> Self {
        Self {
            table: table.clone(),
            app_id: app_id.to_owned(),
        }
    }

    /// The number of the last batch that the table has from this application.
    pub async fn last_batch(&self) -> Result<Option<i64>> {
        let table = self.table.open().await?;
        Ok(table.snapshot.txn_version(&self.app_id))
    }

    /// Adds the rows.
    pub async fn append(&self, rows: impl Into<Rows>, batch: i64) -> Result<WriteMetrics> {
        self.write(rows.into(), WriteMode::Append, batch).await
    }

    /// Replaces the table's rows, as `INSERT OVERWRITE` does in this session.
    pub async fn overwrite(&self, rows: impl Into<Rows>, batch: i64) -> Result<WriteMetrics> {
        self.write(rows.into(), WriteMode::Overwrite, batch).await
    }

    /// Replaces the rows that have the same `keys`, and adds the others.
    pub async fn upsert(
        &self,
        rows: impl Into<Rows>,
        keys: impl IntoIterator<Item = impl Into<String>>,
        batch: i64,
    ) -> Result<ChangeMetrics> {
        let keys: Vec<_> = (keys.into_iter())
            .map(|key| column_list([key.into()]))
            .try_collect()?;
        if keys.is_empty() {
            return Err(errors::unsupported("An upsert without keys"));
        }
        let on = keys
            .iter()
            .map(|key| format!("target.{key} <=> source.{key}"))
            .join(" AND ");
        self.table
            .merge(rows, on)
            .when_matched(MergeClause::update_all())
            .when_not_matched(MergeClause::insert_all())
            .idempotent(&self.app_id, batch)
            .await
    }

    async fn write(&self, rows: Rows, mode: WriteMode, batch: i64) -> Result<WriteMetrics> {
        // A misspelt name must not start a new table.
        self.table.version().await?;
        let write = self.table.write(rows).mode(mode);
        write.idempotent(&self.app_id, batch).await
    }
}
