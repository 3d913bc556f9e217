//! `DELETE` and `UPDATE`.

use alluvium_engine::transaction::Metric;
use alluvium_sql::{Statement, Target, parse_expr};
use datafusion::error::Result;

use super::DeltaTable;
use super::arguments::assignments;
use super::call::{Built, Call, Done, row_operation};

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
    async fn build(self) -> Result<Built> {
        let delete = alluvium_sql::Delete {
            with: None,
            target: Target {
                name: self.call.table.target()?,
                alias: None,
            },
            predicate: Some(parse_expr(&self.condition)?),
        };
        Ok(self.call.with(Statement::Delete(Box::new(delete))))
    }
}

row_operation!(Delete -> ChangeMetrics, |done: Done| ChangeMetrics {
    version: done.version(),
    deleted_rows: done.metric(Metric::NumDeletedRows),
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

    async fn build(self) -> Result<Built> {
        let update = alluvium_sql::Update {
            with: None,
            target: Target {
                name: self.call.table.target()?,
                alias: None,
            },
            predicate: Some(parse_expr(&self.condition)?),
            assignments: assignments(&self.values)?,
        };
        Ok(self.call.with(Statement::Update(Box::new(update))))
    }
}

row_operation!(Update -> ChangeMetrics, |done: Done| ChangeMetrics {
    version: done.version(),
    updated_rows: done.metric(Metric::NumUpdatedRows),
    ..ChangeMetrics::default()
});
