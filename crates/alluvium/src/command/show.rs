//! `SHOW TABLES` and `SHOW PARTITIONS`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;

use alluvium_exec::external;
use alluvium_exec::scan::FilePruner;

use alluvium_sql::{ShowPartitions, ShowTables};
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use futures::TryStreamExt;
use regex::RegexBuilder;
use serde_json::json;

use super::results::from_json;
use crate::bind::Context;
use crate::error::Error;
use crate::plan::{Command, Driver, Work};
use crate::table::{Condition, Table, partitions_of};
use crate::warehouse::{DEFAULT_CATALOG, DEFAULT_SCHEMA};

pub(super) struct Tables(pub ShowTables);

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SHOW TABLES")
    }
}

impl Command for Tables {
    fn result_schema(&self) -> Schema {
        Schema::new(vec![
            Field::new("database", DataType::Utf8, true),
            Field::new("tableName", DataType::Utf8, true),
            Field::new("isTemporary", DataType::Boolean, true),
        ])
    }

    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let (catalog, schema) = match self.0.schema.as_ref().map(|name| name.0.as_slice()) {
                None => (DEFAULT_CATALOG, DEFAULT_SCHEMA),
                Some([schema]) => (DEFAULT_CATALOG, schema.as_str()),
                Some([catalog, schema]) => (catalog.as_str(), schema.as_str()),
                Some(_) => return Err(Error::unsupported("A schema name of more than two parts")),
            };
            let tables = driver
                .session
                .warehouse
                .table_names(catalog, schema)
                .await?;
            let tables = tables.into_iter().map(|name| (schema, name, false));
            let views: Vec<_> = driver.session.views().keys().cloned().collect();
            let pattern = self.0.pattern.as_deref().unwrap_or("*");
            let rows: Vec<_> = (tables.chain(views.into_iter().map(|name| ("", name, true))))
            .filter(|(_, name, _)| matches_pattern(name, pattern))
            .map(|(schema, name, is_view)| {
                json!({"database": schema, "tableName": name, "isTemporary": is_view})
            })
            .collect();
            from_json(self.result_schema(), &rows)
        })
    }
}

/// As in Spark: alternatives are regular expressions with `*` for any text, and a faulty one
/// matches nothing.
fn matches_pattern(name: &str, pattern: &str) -> bool {
    pattern.trim().split('|').any(|alternative| {
        let whole = format!("^(?:{})$", alternative.replace('*', ".*"));
        let regex = RegexBuilder::new(&whole).case_insensitive(true).build();
        regex.is_ok_and(|regex| regex.is_match(name))
    })
}

pub(super) async fn bind_partitions(
    context: &Context<'_>,
    sql: ShowPartitions,
) -> Result<Partitions> {
    let table = context.open(&sql.table).await?;
    if table.descriptor().partition_columns().is_empty() {
        return Err(Error::NotPartitioned(table.id.to_string()).into());
    }
    Ok(Partitions {
        condition: table.partition_condition(&table.partition_values(context, &sql.partition)?),
        table,
    })
}

/// As on Databricks, the result has one typed column for each partition column.
pub(super) struct Partitions {
    table: Table,
    condition: Option<Condition>,
}

impl fmt::Display for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SHOW PARTITIONS {}", self.table.id)
    }
}

impl Command for Partitions {
    fn result_schema(&self) -> Schema {
        let table = self.table.descriptor();
        let field = |&index: &usize| {
            table
                .arrow_schema()
                .field(index)
                .clone()
                .with_nullable(true)
        };
        Schema::new(
            table
                .partition_columns()
                .iter()
                .map(field)
                .collect::<Vec<_>>(),
        )
    }

    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let table = self.table.descriptor();
            let filters = Vec::from_iter(self.condition.as_ref().map(|c| c.expr.clone()));
            let pruner = FilePruner::new(table, &filters, driver.state.as_ref())?;
            let mut found = HashSet::new();
            let mut batches = self.table.snapshot.files();
            while let Some(batch) = batches.try_next().await.map_err(external)? {
                let partitions = partitions_of(table, &batch)?.into_iter();
                let wanted = pruner.all_match(&batch);
                found.extend(
                    partitions
                        .zip(&wanted)
                        .filter_map(|(values, keep)| keep.then_some(values)),
                );
            }
            if found.is_empty() {
                return Ok(Vec::new());
            }
            let mut rows = Vec::from_iter(found);
            rows.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            let column = |index: usize| {
                ScalarValue::iter_to_array(rows.iter().map(|row| row[index].clone()))
            };
            (0..table.partition_columns().len()).map(column).collect()
        })
    }
}
