//! `SHOW`: catalogs, schemas, tables, views, columns, partitions and properties.

use std::cmp::Ordering;
use std::collections::HashSet;

use alluvium_catalog::{Content, Entry, Namespace};
use alluvium_engine::bind::Context;
use alluvium_engine::results::micros;
use alluvium_engine::rules::{partition_condition, partition_values, partitions_of};
use alluvium_engine::table::Table;
use alluvium_error::bail;
use alluvium_exec::scan::FilePruner;
use alluvium_sql::{GLOBAL_TEMP, Listed, PartitionValue, Show, TableName};
use alluvium_warehouse::INFORMATION_SCHEMA;
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use regex::RegexBuilder;
use serde_json::json;

use super::annotations::Recorded;
use super::definition::Definition;
use super::{information_schema, report, routines, scan, show_create, volumes};

const DROPPED: &str = "catalogName STRING, schemaName STRING, tableName STRING, tableId STRING, tableType STRING, deletedAt TIMESTAMP, createdAt TIMESTAMP";

/// The result of a `SHOW` statement, as a scan of in-memory rows.
pub async fn show(context: &Context<'_>, sql: &Show) -> Result<LogicalPlan> {
    let warehouse = &context.session.warehouse;
    match sql {
        Show::Catalogs { pattern } => {
            let all = warehouse.catalog()?.namespaces().await?;
            let names = all
                .iter()
                .filter(|(name, _)| name.schema.is_none() && matches(name.name(), pattern));
            report(
                "SHOW CATALOGS",
                "catalog STRING",
                names.map(|(name, _)| json!([name.name()])),
            )
        }
        Show::Schemas { catalog, pattern } => {
            let parent = alluvium_sql::Namespace::Catalog(
                catalog.as_ref().unwrap_or(&context.current.catalog).clone(),
            );
            let (parent, catalog) = (
                context.current.namespace(Some(&parent)),
                warehouse.catalog()?,
            );
            catalog.namespace(&parent).await?;
            let all = catalog.namespaces().await?;
            let names = all.iter().filter(|(name, _)| {
                name.schema.is_some() && parent.contains(name) && matches(name.name(), pattern)
            });
            report(
                "SHOW SCHEMAS",
                "databaseName STRING",
                names.map(|(name, _)| json!([name.name()])),
            )
        }
        Show::Relations {
            which,
            schema,
            pattern,
        } => {
            relations(
                context,
                *which,
                &context.current.namespace(schema.as_ref()),
                pattern,
            )
            .await
        }
        Show::Routines {
            kind,
            built_in,
            own,
            schema,
            pattern,
        } => {
            let schema = context.current.namespace(schema.as_ref());
            routines::list(context, *kind, (*built_in, *own), &schema, |name| {
                matches(name, pattern)
            })
            .await
        }
        Show::Volumes { schema, pattern } => {
            volumes::list(
                context,
                &context.current.namespace(schema.as_ref()),
                |name| matches(name, pattern),
            )
            .await
        }
        Show::Mounts => volumes::mounts(context).await,
        Show::Files { path, limit } => volumes::files(context, path, *limit).await,
        Show::CurrentSchema => report(
            "SHOW CURRENT SCHEMA",
            "catalog STRING, namespace STRING",
            [json!([context.current.catalog, context.current.schema])],
        ),
        Show::Columns(table) => {
            let columns = Definition::find(context, table).await?.columns;
            report(
                format!("SHOW COLUMNS IN {table}"),
                "col_name STRING",
                columns.iter().map(|column| json!([column.name])),
            )
        }
        Show::CreateTable(table) => report(
            format!("SHOW CREATE TABLE {table}"),
            "createtab_stmt STRING",
            [json!([show_create::statement(context, table).await?])],
        ),
        Show::Properties(table, key) => {
            let Definition {
                mut properties,
                name,
                ..
            } = Definition::find(context, table).await?;
            if let Some(key) = key {
                let name = name.map_or_else(|| table.to_string(), |name| name.to_string());
                let value = properties
                    .remove(key)
                    .unwrap_or_else(|| format!("Table {name} does not have property: {key}"));
                properties = [(key.clone(), value)].into();
            }
            report(
                format!("SHOW TBLPROPERTIES {table}"),
                "key STRING, value STRING",
                properties.into_iter().map(|pair| json!(pair)),
            )
        }
        Show::Partitions(table, filter) => {
            partitions(context, &context.open(table).await?, filter).await
        }
    }
}

async fn relations(
    context: &Context<'_>,
    which: Listed,
    schema: &Namespace,
    pattern: &Option<String>,
) -> Result<LogicalPlan> {
    let warehouse = &context.session.warehouse;
    let is_built_in = schema.name() == INFORMATION_SCHEMA;
    let is_global = schema.name() == GLOBAL_TEMP;
    let mut entries = match is_built_in || is_global {
        true => Vec::new(),
        false => {
            warehouse
                .published(warehouse.entries(schema).await?)
                .await?
        }
    };
    let built_in = information_schema::relation_names()
        .filter(|_| is_built_in)
        .map(|name| (INFORMATION_SCHEMA.to_owned(), name.to_owned(), false));
    let (title, columns) = match which {
        Listed::Tables => (
            "SHOW TABLES",
            "database STRING, tableName STRING, isTemporary BOOLEAN",
        ),
        Listed::Views => (
            "SHOW VIEWS",
            "namespace STRING, viewName STRING, isTemporary BOOLEAN",
        ),
        Listed::Extended => return extended(context, &entries, pattern).await,
        Listed::Dropped => {
            let dropped = warehouse.dropped().await?;
            let wanted = dropped.iter().filter(|entry| {
                schema.contains(&entry.name.namespace()) && matches(&entry.name.table, pattern)
            });
            let row = |Entry {
                           id,
                           name,
                           content,
                           created_ms,
                           dropped_ms,
                       }: &Entry| {
                let kind = if content.folder().is_some_and(|folder| folder.managed) {
                    "MANAGED"
                } else {
                    "EXTERNAL"
                };
                let time = |millis: u64| micros(millis.cast_signed());
                json!([
                    name.catalog,
                    name.schema,
                    name.table,
                    id.to_string(),
                    kind,
                    dropped_ms.map(time),
                    time(*created_ms)
                ])
            };
            return report("SHOW TABLES DROPPED", DROPPED, wanted.map(row));
        }
    };
    entries.retain(|entry| which == Listed::Tables || matches!(entry.content, Content::View(_)));
    let temporary_in = |schema: &str| {
        let views = context.session.views(!schema.is_empty());
        Vec::from_iter(
            views
                .keys()
                .map(|name| (schema.to_owned(), name.clone(), true)),
        )
    };
    let temporary = is_global
        .then_some(GLOBAL_TEMP)
        .into_iter()
        .chain([""])
        .flat_map(temporary_in);
    let tables = Vec::from_iter(
        context
            .session
            .tables()
            .keys()
            .filter(|_| which == Listed::Tables)
            .map(|name| (String::new(), name.clone(), true)),
    );
    let rows = entries
        .into_iter()
        .map(|entry| (entry.name.schema, entry.name.table, false))
        .chain(built_in)
        .chain(temporary)
        .chain(tables);
    report(
        title,
        columns,
        rows.filter(|(_, name, _)| matches(name, pattern))
            .map(|row| json!(row)),
    )
}

async fn extended(
    context: &Context<'_>,
    entries: &[Entry],
    pattern: &Option<String>,
) -> Result<LogicalPlan> {
    let (recorded, mut rows) = (Recorded::load(context).await?, Vec::new());
    for entry in entries
        .iter()
        .filter(|entry| matches(&entry.name.table, pattern))
    {
        let information = Definition::of_entry(context, entry, &recorded)
            .await
            .to_information(&entry.name.table)?;
        rows.push(json!([
            entry.name.schema,
            entry.name.table,
            false,
            information
        ]));
    }
    let mut temporary = Vec::from_iter(context.session.views(false).keys().cloned());
    temporary.extend(context.session.tables().keys().cloned());
    for name in temporary.iter().filter(|name| matches(name, pattern)) {
        let definition = Definition::find(context, &TableName(vec![name.clone()])).await?;
        rows.push(json!(["", name, true, definition.to_information(name)?]));
    }
    report(
        "SHOW TABLE EXTENDED",
        "database STRING, tableName STRING, isTemporary BOOLEAN, information STRING",
        rows,
    )
}

/// Matches a `SHOW ... LIKE` pattern such as `sales*|orders`, as Spark does. Each alternative is a
/// case-insensitive regular expression in which `*` means any text; an invalid one matches nothing.
fn matches(name: &str, pattern: &Option<String>) -> bool {
    pattern
        .as_deref()
        .unwrap_or("*")
        .trim()
        .split('|')
        .any(|alternative| {
            let whole = format!("^(?:{})$", alternative.replace('*', ".*"));
            let regex = RegexBuilder::new(&whole).case_insensitive(true).build();
            regex.is_ok_and(|regex| regex.is_match(name))
        })
}

/// As on Databricks, the result has one typed column for each partition column.
async fn partitions(
    context: &Context<'_>,
    table: &Table,
    filter: &[PartitionValue],
) -> Result<LogicalPlan> {
    let (name, descriptor) = (table.id.to_string(), table.descriptor());
    if descriptor.partition_columns().is_empty() {
        bail!(INVALID_PARTITION_OPERATION, "{name} is not partitioned");
    }
    let condition = partition_condition(
        descriptor,
        &partition_values(context, descriptor, &name, filter)?,
    );
    let pruner = FilePruner::new(
        descriptor,
        &Vec::from_iter(condition.map(|condition| condition.expr)),
        context.state,
    )?;
    let (mut batches, mut found) = (table.snapshot.files(), HashSet::new());
    while let Some(batch) = batches.try_next().await? {
        let (partitions, wanted) = (
            partitions_of(descriptor, &batch, context.env.time_zone)?,
            pruner.all_match(&batch),
        );
        found.extend(
            partitions
                .into_iter()
                .zip(&wanted)
                .filter_map(|(values, keep)| keep.then_some(values)),
        );
    }
    let mut rows = Vec::from_iter(found);
    rows.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    let column =
        |index: usize| ScalarValue::iter_to_array(rows.iter().map(|row| row[index].clone()));
    let values = (0..rows.first().map_or(0, Vec::len))
        .map(column)
        .collect::<Result<_>>()?;
    let fields = descriptor.partition_columns().iter().map(|index| {
        descriptor
            .arrow_schema()
            .field(*index)
            .clone()
            .with_nullable(true)
    });
    scan(
        format!("SHOW PARTITIONS {name}"),
        Schema::new(Vec::from_iter(fields)),
        vec![values],
    )
}
