//! `DELETE` and `UPDATE`.

use datafusion::error::Result;

use super::DeltaTable;
use super::call::{Call, Outcome, Spelt, assignments, expression, row_operation};
use crate::command::results::AFFECTED_ROWS;

impl DeltaTable {
    /// Deletes the rows for which `condition` holds; `"true"` deletes all.
    pub fn delete(&self, condition: impl Into<String>) -> Delete {
        Delete {
            call: Call::new(self),
            condition: condition.into(),
        }
    }

    /// Changes the rows for which `condition` holds, as [`Update::set`] says.
    pub fn update(&self, condition: impl Into<String>) -> Update {
        Update {
            call: Call::new(self),
            condition: condition.into(),
            values: Vec::new(),
        }
    }
}

/// What a delete, an update or a merge did.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ChangeMetrics {
    /// `None` if there was nothing to commit.
    pub version: Option<i64>,
    /// The number of new rows.
    pub inserted_rows: u64,
    /// The number of rows that were given new values.
    pub updated_rows: u64,
    /// The number of rows that are gone.
    pub deleted_rows: u64,
}

/// See [`DeltaTable::delete`].
#[must_use = "it runs when it is awaited"]
pub struct Delete {
    call: Call,
    condition: String,
}

impl Delete {
    async fn spell(self) -> Result<Spelt> {
        let (table, condition) = (self.call.table.target()?, expression(&self.condition)?);
        let sql = format!("DELETE FROM {table} WHERE {condition}");
        self.call.with_sql(&sql)
    }
}

row_operation!(Delete -> ChangeMetrics, |outcome: Outcome| ChangeMetrics {
    version: outcome.version(),
    deleted_rows: outcome.count(AFFECTED_ROWS),
    ..ChangeMetrics::default()
});

/// See [`DeltaTable::update`].
#[must_use = "it runs when it is awaited"]
pub struct Update {
    call: Call,
    condition: String,
    values: Vec<(String, String)>,
}

impl Update {
    /// Gives a column, or a field inside one, the value of an expression.
    pub fn set(mut self, column: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.push((column.into(), value.into()));
        self
    }

    async fn spell(self) -> Result<Spelt> {
        let (table, condition) = (self.call.table.target()?, expression(&self.condition)?);
        let values = assignments(&self.values)?;
        let sql = format!("UPDATE {table} SET {values} WHERE {condition}");
        self.call.with_sql(&sql)
    }
}

row_operation!(Update -> ChangeMetrics, |outcome: Outcome| ChangeMetrics {
    version: outcome.version(),
    updated_rows: outcome.count(AFFECTED_ROWS),
    ..ChangeMetrics::default()
});
