//! Writing numbered batches, each at most once.

use alluvium_sql::ast::BinaryOperator;
use alluvium_sql::trees;
use datafusion::error::Result;
use itertools::Itertools;

use crate::delta_table::{
    ChangeMetrics, DeltaTable, MergeClause, Rows, WriteMetrics, WriteMode, column_path,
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
        let is_same = |key: String| -> Result<_> {
            let path = column_path(&key)?;
            let of = |side: &str| trees::name(&[&[side.to_owned()], &path[..]].concat());
            Ok(trees::binary(
                of("target"),
                BinaryOperator::Spaceship,
                of("source"),
            ))
        };
        let terms = keys
            .into_iter()
            .map(Into::into)
            .map(is_same)
            .try_collect()?;
        let on = trees::all(terms).ok_or_else(|| errors::unsupported("An upsert without keys"))?;
        self.table
            .merge_on(rows.into(), Ok(on))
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
