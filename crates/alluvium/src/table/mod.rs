//! An open Delta table, and what commands share when they write to one.

mod assignments;
mod char_varchar;
mod definition;
mod partitions;
mod rules;
mod target;

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_log::{DeltaLog, Snapshot, TableDescriptor};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlanBuilder;

pub(crate) use assignments::{Assignments, NewValues};
pub(crate) use char_varchar::mark_char_columns;
pub(crate) use definition::{nullable_schema, schema_of_columns};
pub(crate) use partitions::partitions_of;
pub(crate) use rules::Rules;
pub(crate) use target::{Candidates, Condition, Target};

use crate::error::Error;
use crate::warehouse::TableId;

/// A table at the version that a statement sees.
#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub id: TableId,
    pub managed: bool,
    pub log: Arc<DeltaLog>,
    pub snapshot: Arc<Snapshot>,
}

impl Table {
    pub fn descriptor(&self) -> &Arc<TableDescriptor> {
        self.snapshot.table()
    }

    /// Refuses a table whose rows may not be changed or deleted.
    pub fn check_removable(&self) -> Result<()> {
        self.descriptor()
            .check_removable()
            .map_err(alluvium_exec::external)
    }
}

pub(crate) fn scan(name: String, provider: Arc<dyn TableProvider>) -> Result<LogicalPlanBuilder> {
    LogicalPlanBuilder::scan(
        TableReference::bare(name),
        provider_as_source(provider),
        None,
    )
}

pub(crate) fn column_index(table: &TableDescriptor, name: &str) -> Option<usize> {
    table.schema().index_of(name)
}

pub(crate) fn require_column(table: &TableDescriptor, name: &str) -> Result<usize> {
    let names = table
        .schema()
        .fields
        .iter()
        .map(|field| field.name.as_str());
    column_index(table, name).ok_or_else(|| Error::column_not_found(name, names))
}

pub(crate) fn check_distinct<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    match names
        .into_iter()
        .find(|name| !seen.insert(name.to_lowercase()))
    {
        Some(name) => Err(Error::DuplicateColumn(name.to_owned()).into()),
        None => Ok(()),
    }
}
