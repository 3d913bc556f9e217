//! The `information_schema` of each catalog. That of the `system` catalog covers all catalogs.

use alluvium_catalog::{Content, Entry, Namespace, Object, QualifiedName};
use alluvium_engine::bind::Context;
use alluvium_engine::results::{columns, micros};
use alluvium_log::StructField;
use alluvium_sql::{SqlType, TableName};
use alluvium_warehouse::{INFORMATION_SCHEMA, SYSTEM_CATALOG, TableId};
use arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, stream};
use itertools::Itertools;
use serde_json::{Value, json};

use super::annotations::{Recorded, tag_rows};
use super::definition::Definition;
use super::{report, routines, volumes};
use crate::errors;
use crate::errors::nearest;

const CONCURRENT_TABLES: usize = 16;

const RELATIONS: &[(&str, &str)] = &[
    (
        "catalogs",
        "catalog_name STRING, comment STRING, catalog_owner STRING",
    ),
    (
        "schemata",
        "catalog_name STRING, schema_name STRING, comment STRING, schema_owner STRING",
    ),
    (
        "tables",
        "table_catalog STRING, table_schema STRING, table_name STRING, table_type STRING, \
         is_insertable_into STRING,         comment STRING, created TIMESTAMP, \
         data_source_format STRING, storage_path STRING, table_owner STRING, created_by STRING",
    ),
    (
        "views",
        "table_catalog STRING, table_schema STRING, table_name STRING, view_definition STRING",
    ),
    (
        "columns",
        "table_catalog STRING, table_schema STRING, table_name STRING, column_name STRING, \
         ordinal_position INT,         column_default STRING, is_nullable STRING, \
         full_data_type STRING, data_type STRING, is_identity STRING,         is_generated \
         STRING, generation_expression STRING, partition_index INT, comment STRING, \
         character_maximum_length BIGINT, numeric_precision INT, numeric_scale INT",
    ),
    (
        "volumes",
        "volume_catalog STRING, volume_schema STRING, volume_name STRING, volume_type STRING, \
         comment STRING, created TIMESTAMP, storage_location STRING",
    ),
    (
        "catalog_tags",
        "catalog_name STRING, tag_name STRING, tag_value STRING",
    ),
    (
        "schema_tags",
        "catalog_name STRING, schema_name STRING, tag_name STRING, tag_value STRING",
    ),
    (
        "table_tags",
        "catalog_name STRING, schema_name STRING, table_name STRING, tag_name STRING, tag_value \
         STRING",
    ),
    (
        "column_tags",
        "catalog_name STRING, schema_name STRING, table_name STRING, column_name STRING, \
         tag_name STRING, tag_value STRING",
    ),
    (
        "volume_tags",
        "catalog_name STRING, schema_name STRING, volume_name STRING, tag_name STRING, \
         tag_value STRING",
    ),
    (
        "routine_tags",
        "catalog_name STRING, schema_name STRING, routine_name STRING, tag_name STRING, \
         tag_value STRING",
    ),
    (
        "table_constraints",
        "constraint_catalog STRING, constraint_schema STRING, constraint_name STRING, \
         table_catalog STRING, table_schema STRING, table_name STRING, constraint_type STRING, \
         is_deferrable STRING, initially_deferred STRING, enforced STRING",
    ),
    (
        "check_constraints",
        "constraint_catalog STRING, constraint_schema STRING, constraint_name STRING, \
         check_clause STRING",
    ),
    (
        "key_column_usage",
        "constraint_catalog STRING, constraint_schema STRING, constraint_name STRING, \
         table_catalog STRING, table_schema STRING, table_name STRING, column_name STRING, \
         ordinal_position INT, position_in_unique_constraint INT",
    ),
    (
        "referential_constraints",
        "constraint_catalog STRING, constraint_schema STRING, constraint_name STRING, \
         unique_constraint_catalog STRING, unique_constraint_schema STRING, \
         unique_constraint_name STRING, match_option STRING, update_rule STRING, delete_rule \
         STRING",
    ),
    (
        "constraint_table_usage",
        "table_catalog STRING, table_schema STRING, table_name STRING, constraint_catalog \
         STRING, constraint_schema STRING, constraint_name STRING",
    ),
    (
        "constraint_column_usage",
        "table_catalog STRING, table_schema STRING, table_name STRING, column_name STRING, \
         constraint_catalog STRING, constraint_schema STRING, constraint_name STRING",
    ),
    (
        "routines",
        "routine_catalog STRING, routine_schema STRING, routine_name STRING, specific_name \
         STRING, routine_type STRING, full_data_type STRING, routine_definition STRING, comment \
         STRING, created TIMESTAMP",
    ),
    (
        "parameters",
        "specific_catalog STRING, specific_schema STRING, specific_name STRING, \
         ordinal_position INT, parameter_mode STRING, parameter_name STRING, full_data_type \
         STRING, parameter_default STRING, comment STRING",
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
    let (recorded, mut rows) = (Recorded::load(context).await?, Vec::new());
    for (namespace, notes) in namespaces {
        match (name.table.as_str(), &namespace.schema) {
            ("catalogs", None) => rows.push(json!([namespace.catalog, notes.comment])),
            ("schemata", Some(schema)) => {
                rows.push(json!([namespace.catalog, schema, notes.comment]))
            }
            ("catalog_tags", None) | ("schema_tags", Some(_)) => {
                let parts =
                    Vec::from_iter([&namespace.catalog].into_iter().chain(&namespace.schema));
                rows.extend(tag_rows(
                    &parts,
                    &recorded.tags(&Object::Namespace(namespace.clone())),
                ));
            }
            (relation @ ("routines" | "parameters" | "routine_tags"), None) => {
                if let Some(catalog) = context.session.warehouse.routines()? {
                    for (name, routine) in catalog.routines_in(&namespace).await? {
                        rows.extend(routines::information(relation, &name, &routine, &recorded));
                    }
                }
            }
            (relation @ ("volumes" | "volume_tags"), None) => {
                for volume in context
                    .session
                    .warehouse
                    .volumes()?
                    .volumes_in(&namespace)
                    .await?
                {
                    rows.extend(volumes::information(relation, &volume, &recorded));
                }
            }
            ("schemata" | "schema_tags", None) | (_, Some(_)) => {}
            (relation, None) => {
                let mut entries = context
                    .session
                    .warehouse
                    .published(catalog.list(&namespace).await?)
                    .await?;
                // Each Delta table that stays is opened.
                entries.retain(|entry| match relation {
                    "views" => matches!(entry.content, Content::View(_)),
                    "tables" | "columns" | "table_constraints" | "check_constraints" => true,
                    _ => recorded.get(&Object::Entry(entry.id)).is_some(),
                });
                let described: Vec<_> = entries
                    .iter()
                    .map(|entry| entry_rows(context, relation, entry, &recorded))
                    .collect();
                rows.extend(
                    stream::iter(described)
                        .buffered(CONCURRENT_TABLES)
                        .concat()
                        .await,
                );
            }
        }
    }
    report(name, columns, rows).map(Some)
}

async fn entry_rows(
    context: &Context<'_>,
    relation: &str,
    entry: &Entry,
    recorded: &Recorded,
) -> Vec<Value> {
    let name = &entry.name;
    // One damaged table must not hide the others.
    let definition = Definition::of_entry(context, entry, recorded).await;
    let (annotations, parts) = (
        &definition.annotations,
        [&name.catalog, &name.schema, &name.table],
    );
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
        "table_tags" => tag_rows(&parts, &annotations.tags),
        "column_tags" => annotations
            .column_tags
            .iter()
            .flat_map(|(column, tags)| tag_rows(&[&parts[..], &[column]].concat(), tags))
            .collect(),
        "columns" => {
            let rows = definition
                .columns
                .iter()
                .enumerate()
                .map(|(position, column)| {
                    let field = column.field.as_ref();
                    let (length, precision, scale) = match column.sql_type() {
                        Ok(SqlType::Char(length) | SqlType::Varchar(length)) => {
                            (Some(length), None, None)
                        }
                        Ok(SqlType::Decimal(precision, scale)) => {
                            (None, Some(precision), Some(scale))
                        }
                        _ => (None, None, None),
                    };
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
                        length,
                        precision,
                        scale,
                    ])
                });
            rows.collect()
        }
        _ => {
            let checks = definition
                .properties
                .iter()
                .filter_map(|(key, sql)| Some((key.strip_prefix("delta.constraints.")?, sql)));
            let checks = checks.filter_map(|(check, sql)| match relation {
                "check_constraints" => Some(json!([name.catalog, name.schema, check, sql])),
                "table_constraints" => Some(json!([
                    name.catalog,
                    name.schema,
                    check,
                    name.catalog,
                    name.schema,
                    name.table,
                    "CHECK",
                    "NO",
                    "NO",
                    "YES"
                ])),
                _ => None,
            });
            annotations
                .keys
                .iter()
                .flat_map(|key| key.rows(relation, name))
                .chain(checks)
                .collect()
        }
    }
}
