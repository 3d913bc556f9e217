//! An open Delta table, and what commands share when they write to one.

mod assignments;
mod candidates;
pub(crate) mod char_varchar;
mod collations;
pub(crate) mod declared;
mod definition;
mod dependents;
mod derived_filters;
mod evolution;
mod identity;
mod partitions;
mod rules;
mod shared;
mod stored_sql;
mod target;

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_error::bail;
use alluvium_log::{Add, DeltaLog, Snapshot, TableDescriptor};
pub(crate) use assignments::{Assignments, NewValues};
pub(crate) use candidates::Candidates;
pub(crate) use char_varchar::mark_char_columns;
pub(crate) use collations::{RefuseCollations, refuse_collated};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlanBuilder;
pub(crate) use definition::{
    column_field, column_list, delta_type, schema_of_columns, schema_of_rows,
};
pub(crate) use dependents::check_unused;
pub(crate) use derived_filters::{derive_partition_filters, evaluate};
pub(crate) use evolution::{Incoming, fits_without_loss};
use futures::TryStreamExt;
pub(crate) use partitions::{in_time_zone, partition_condition, partition_values, partitions_of};
pub(crate) use rules::Rules;
pub(crate) use shared::Shared;
pub(crate) use stored_sql::in_spark_dialect;
pub(crate) use target::{Condition, Target};

use crate::errors;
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
        self.descriptor().check_removable().map_err(Into::into)
    }

    /// The table's folder as results show it.
    pub fn location(&self) -> String {
        self.log.location().to_string()
    }
}

/// The live files for which `keep` is true.
pub(crate) async fn files_where(
    snapshot: &Snapshot,
    keep: impl Fn(&Add) -> bool,
) -> Result<Vec<Add>> {
    let (mut batches, mut files) = (snapshot.files(), Vec::new());
    while let Some(batch) = batches.try_next().await? {
        files.extend(batch.live_adds()?.into_iter().filter(&keep));
    }
    Ok(files)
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
    column_index(table, name).ok_or_else(|| errors::column_not_found(name, names))
}

pub(crate) fn check_distinct<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    match names
        .into_iter()
        .find(|name| !seen.insert(name.to_lowercase()))
    {
        Some(name) => bail!(COLUMN_ALREADY_EXISTS, "the column {name} is named twice"),
        None => Ok(()),
    }
}
