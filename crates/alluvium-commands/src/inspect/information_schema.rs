//! The `information_schema` of each catalog. That of the `system` catalog covers all catalogs.

use alluvium_catalog::{Content, Entry, Namespace, QualifiedName};
use alluvium_engine::bind::Context;
use alluvium_engine::results::{columns, micros};
use alluvium_engine::table::Table;
use alluvium_error::Classified;
use alluvium_log::StructField;
use alluvium_sql::TableName;
use alluvium_warehouse::{INFORMATION_SCHEMA, SYSTEM_CATALOG, TableId};
use arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, stream};
use itertools::Itertools;
use serde_json::{Value, json};

use super::definition::Definition;
use super::report;
use crate::errors;
use crate::errors::nearest;

const CONCURRENT_TABLES: usize = 16;

const RELATIONS: [(&str, &str); 5] = [
    ("catalogs", "catalog_name STRING, comment STRING"),
    ("schemata", "catalog_name STRING, schema_name STRING, comment STRING"),
    (
        "tables",
        "table_catalog STRING, table_schema STRING, table_name STRING, table_type STRING, is_insertable_into STRING,
        comment STRING, created TIMESTAMP, data_source_format STRING, storage_path STRING",
    ),
    ("views", "table_catalog STRING, table_schema STRING, table_name STRING, view_definition STRING"),
    (
        "columns",
        "table_catalog STRING, table_schema STRING, table_name STRING, column_name STRING, ordinal_position INT,
        column_default STRING, is_nullable STRING, full_data_type STRING, data_type STRING, is_identity STRING,
        is_generated STRING, generation_expression STRING, partition_index INT, comment STRING",
    ),
];

pub(super) fn relation_names() -> impl Iterator<Item = &'static str> {
    RELATIONS.iter().map(|(name, _)| *name).sorted()
}

/// The full name and the column list; `None` if `name` is not in an information schema.
fn resolve(context: &Context, name: &TableName) -> Result<Option<(QualifiedName, &'static str)>> {
    let name = match context.current.table(name) {
        Ok(TableId::Named(name)) if name.schema == INFORMATION_SCHEMA => name,
        _ => return Ok(None),
    };
    match RELATIONS.iter().find(|(known, _)| *known == name.table) {
        Some((_, columns)) => Ok(Some((name, columns))),
        None => Err(errors::table_not_found(
            &name,
            nearest(&name.table, relation_names()).as_deref(),
        )),
    }
}

pub(super) fn columns_of(context: &Context, name: &TableName) -> Result<Option<Schema>> {
    Ok(resolve(context, name)?.map(|(_, list)| columns(list)))
}

/// `None` if `name` is not in an information schema.
pub(crate) async fn find(context: &Context<'_>, name: &TableName) -> Result<Option<LogicalPlan>> {
    let Some((name, columns)) = resolve(context, name)? else {
        return Ok(None);
    };
    let catalog = context.session.warehouse.catalog()?;
    let mut namespaces = catalog.namespaces().await?;
    if name.catalog != SYSTEM_CATALOG {
        catalog
            .namespace(&Namespace::catalog(&name.catalog))
            .await?;
        namespaces.retain(|(namespace, _)| namespace.catalog == name.catalog);
    }
    let mut rows = Vec::new();
    for (namespace, notes) in namespaces {
        match (name.table.as_str(), &namespace.schema) {
            ("catalogs", None) => rows.push(json!([namespace.catalog, notes.comment])),
            ("schemata", Some(schema)) => {
                rows.push(json!([namespace.catalog, schema, notes.comment]))
            }
            (relation @ ("tables" | "views" | "columns"), None) => {
                let mut entries = catalog.list(&namespace).await?;
                entries.retain(|entry| {
                    relation != "views" || matches!(entry.content, Content::View(_))
                });
                let described: Vec<_> = entries
                    .iter()
                    .map(|entry| entry_rows(context, relation, entry))
                    .collect();
                rows.extend(
                    stream::iter(described)
                        .buffered(CONCURRENT_TABLES)
                        .concat()
                        .await,
                );
            }
            _ => {}
        }
    }
    report(name, columns, rows).map(Some)
}

async fn entry_rows(context: &Context<'_>, relation: &str, entry: &Entry) -> Vec<Value> {
    let name = &entry.name;
    // One damaged table must not hide the others.
    let definition = definition(context, entry).await.unwrap_or_else(|error| {
        context.session.warn(format!(
            "The information schema lacks the details of {name}: {}",
            error.shown()
        ));
        Definition::default()
    });
    let yes_or_no = |answer: bool| if answer { "YES" } else { "NO" };
    match relation {
        "views" => vec![json!([
            name.catalog,
            name.schema,
            name.table,
            definition.view_text
        ])],
        "tables" => {
            let folder = entry.content.folder();
            let kind = folder.map_or("VIEW", |folder| {
                if folder.managed {
                    "MANAGED"
                } else {
                    "EXTERNAL"
                }
            });
            let (format, location) = definition
                .storage
                .map(|storage| (storage.format.to_uppercase(), storage.location))
                .unzip();
            let created = micros(entry.created_ms.cast_signed());
            vec![json!([
                name.catalog,
                name.schema,
                name.table,
                kind,
                yes_or_no(folder.is_some()),
                definition.comment,
                created,
                format,
                location
            ])]
        }
        _ => {
            let rows = definition
                .columns
                .iter()
                .enumerate()
                .map(|(position, column)| {
                    let field = column.field.as_ref();
                    let generation = field.and_then(StructField::generation_expression);
                    json!([
                        name.catalog,
                        name.schema,
                        name.table,
                        column.name,
                        position,
                        field.and_then(StructField::default_expression),
                        yes_or_no(field.is_none_or(|field| field.nullable)),
                        column.data_type,
                        column
                            .data_type
                            .split(['(', '<'])
                            .next()
                            .map(str::to_uppercase),
                        yes_or_no(field.and_then(StructField::identity).is_some()),
                        yes_or_no(generation.is_some()),
                        generation,
                        definition
                            .partition_columns
                            .iter()
                            .position(|partition| *partition == column.name),
                        column.comment,
                    ])
                });
            rows.collect()
        }
    }
}

async fn definition(context: &Context<'_>, entry: &Entry) -> Result<Definition> {
    match &entry.content {
        Content::View(view) => Ok(Definition::of_view(Some(entry.name.clone()), view)),
        Content::Files(folder, table) => Definition::of_files(&entry.name, folder, table),
        Content::Delta(folder) => {
            let log = context.session.warehouse.log(&folder.location)?;
            let snapshot = log.latest().await?;
            Definition::of_table(&Table {
                id: TableId::Named(entry.name.clone()),
                managed: folder.managed,
                log,
                snapshot,
            })
        }
    }
}
