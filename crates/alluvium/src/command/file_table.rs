//! Tables of Parquet, CSV or JSON files: creating one, and inserting into it. Without a log, a
//! reader may see a part of a write.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use alluvium_catalog::{Content, Error as CatalogError, FileTable, Folder, Notes, QualifiedName};
use alluvium_exec::external;
use alluvium_files::ExportOptions;
use alluvium_log::{StructType, TableDescriptor, format_partition_value, partition_directory};
use alluvium_spark::{Binder, StructMatch};
use alluvium_sql::{CreateMode, FileFormat, InsertMode, TableSource};
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::create::Definition;
use super::export::{FileWrite, check_outside, list_replaceable};
use super::insert::Destination;
use super::results::{AFFECTED_ROWS, INSERTED_ROWS, counts, schema_of};
use crate::bind::{Context, LoadedRelations, files};
use crate::error::Error;
use crate::plan::{Command, Driver, Work};
use crate::table::{Rules, evaluate, partition_values, schema_of_rows};
use crate::warehouse::{folder_url, folders};

pub(super) async fn bind_create(
    context: &Context<'_>,
    relations: &LoadedRelations,
    format: FileFormat,
    sql: &alluvium_sql::CreateTable,
) -> Result<Create> {
    let has_rules = sql
        .columns
        .iter()
        .any(|column| !column.nullable || column.filling.is_some())
        || !sql.constraints.is_empty();
    let refusals = [
        (
            matches!(sql.mode, CreateMode::Replace | CreateMode::CreateOrReplace),
            "REPLACE",
        ),
        (matches!(sql.source, Some(TableSource::Clone(_))), "CLONE"),
        (!sql.clustered_by.is_empty(), "CLUSTER BY"),
        (has_rules, "A constraint, default or generated column"),
    ];
    if let Some((_, what)) = refusals.iter().find(|(applies, _)| *applies) {
        return Err(Error::unsupported(format!(
            "{what} for a table of {} files",
            format.name()
        )));
    }
    let (name, options) = (
        context.current.entry_name(&sql.name)?,
        files::table_options(context, format, &sql.options)?,
    );
    let folder = match &sql.location {
        Some(location) => Folder {
            location: folder_url(location)?,
            managed: false,
        },
        None => context.session.warehouse.catalog()?.new_managed_folder(),
    };
    let Definition { stated, query, .. } = Definition::bind(context, relations, sql).await?;
    let (mut schema, mut partition_columns) = (stated.schema, stated.partition_columns);
    if query.is_none() {
        let list = files::list_folder(context, &folder, format).await?;
        let found = list.partition_columns()?;
        if partition_columns.is_empty() {
            let is_column =
                |name: &String| schema.fields.is_empty() || schema.index_of(name).is_some();
            partition_columns = found
                .into_iter()
                .map(|(name, _)| name)
                .filter(is_column)
                .collect();
        }
        if schema.fields.is_empty() && list.files.is_empty() && options.schema.is_none() {
            return Err(alluvium_files::Error::NoColumns(folder.location.to_string()).into());
        } else if schema.fields.is_empty() {
            let relation = files::open(context, name.to_string(), list, options).await?;
            let shown = relation
                .plan
                .schema()
                .fields()
                .iter()
                .filter(|field| !relation.hidden.contains(field.name()));
            schema = schema_of_rows(&Schema::new(shown.cloned().collect_vec()))?;
        }
    }
    // As in Spark, the partition columns come last.
    let stated_order =
        Arc::new(TableDescriptor::unmanaged(schema, partition_columns).map_err(external)?);
    let (fields, keys) = (
        &stated_order.schema().fields,
        stated_order.partition_columns(),
    );
    let order = (0..fields.len())
        .filter(|index| !keys.contains(index))
        .chain(keys.iter().copied());
    let table = FileTable {
        format: format.name().to_owned(),
        options: sql.options.clone(),
        schema: serde_json::to_string(&StructType::new(order.map(|index| fields[index].clone())))
            .map_err(external)?,
        partition_columns: keys
            .iter()
            .map(|index| fields[*index].name.clone())
            .collect(),
        notes: Notes {
            comment: stated.description,
            properties: stated.properties,
        },
    };
    let rows = query.map(|query| {
        Rules::new(context, &stated_order)?.store_rows(query.rows, StructMatch::ByPosition)
    });
    let write = rows
        .map(|rows| file_write(context, rows?, &folder, &table))
        .transpose()?;
    Ok(Create {
        name,
        if_not_exists: sql.mode == CreateMode::CreateIfNotExists,
        folder,
        table,
        write,
    })
}

fn file_write(
    context: &Context,
    rows: LogicalPlan,
    folder: &Folder,
    table: &FileTable,
) -> Result<FileWrite> {
    let options = ExportOptions::new(files::format_named(&table.format)?, &table.options, true)?;
    FileWrite::new(
        context,
        rows,
        context.session.warehouse.location(&folder.location)?,
        options,
        &table.partition_columns,
    )
}

pub(super) struct Create {
    name: QualifiedName,
    if_not_exists: bool,
    folder: Folder,
    table: FileTable,
    write: Option<FileWrite>,
}

impl fmt::Display for Create {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CREATE TABLE {} USING {}", self.name, self.table.format)
    }
}

impl Command for Create {
    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let warehouse = &driver.session.warehouse;
            let catalog = warehouse.catalog()?;
            let taken = |error| match error {
                CatalogError::AlreadyExists { .. } if self.if_not_exists => Ok(Vec::new()),
                other => Err(external(other)),
            };
            if let Err(error) = catalog.check_free(&self.name).await {
                return taken(error);
            }
            warehouse.check_apart(&self.folder)?;
            if let Some(write) = &self.write {
                if !self.folder.managed {
                    check_outside(warehouse, &write.export.folder).await?;
                }
                if !list_replaceable(warehouse, &write.export.folder)
                    .await?
                    .files
                    .is_empty()
                {
                    return Err(Error::LocationInUse(self.folder.location.to_string()).into());
                }
                write
                    .run(folders::Listing::default(), |_, _| false, driver)
                    .await?;
            }
            match catalog
                .create(
                    &self.name,
                    &Content::Files(self.folder.clone(), Box::new(self.table.clone())),
                    warehouse.now_ms(),
                )
                .await
            {
                Err(error @ CatalogError::AlreadyExists { .. }) => warehouse
                    .discard(&self.folder)
                    .await
                    .and_then(|()| taken(error)),
                named => named.map(|()| Vec::new()).map_err(external),
            }
        })
    }
}

/// Which of a table's files an insert replaces.
enum Replaced {
    Nothing,
    /// Those below all of these `column=value` folders.
    Below(Vec<String>),
    WrittenPartitions,
}

pub(super) fn bind_insert(
    context: &Context,
    binder: &Binder,
    name: QualifiedName,
    folder: Folder,
    table: &FileTable,
    sql: &alluvium_sql::Insert,
) -> Result<Insert> {
    if sql.evolves_schema || matches!(sql.mode, InsertMode::ReplaceWhere(_)) {
        return Err(Error::PlainFiles(name.to_string()).into());
    }
    let descriptor = StructType::from_json(&table.schema)
        .and_then(|schema| TableDescriptor::unmanaged(schema, table.partition_columns.clone()));
    let rules = Rules::new(context, &Arc::new(descriptor.map_err(external)?))?;
    let fixed = partition_values(context, rules.table(), &name.to_string(), &sql.partition)?;
    let replaced = match sql.mode {
        InsertMode::Append => Replaced::Nothing,
        _ if context.settings.overwrites_partitions_dynamically()
            && !table.partition_columns.is_empty() =>
        {
            Replaced::WrittenPartitions
        }
        _ => {
            let mut folders = Vec::new();
            for (index, value) in &fixed {
                let text =
                    format_partition_value(&evaluate(value.clone(), context.state)?.to_array()?, 0)
                        .map_err(external)?;
                folders.push(partition_directory(
                    [rules.fields()[*index].name()],
                    &[text],
                ));
            }
            Replaced::Below(folders)
        }
    };
    let rows = Destination {
        name: name.to_string(),
        rules: &rules,
        by_name: StructMatch::ByName,
    }
    .bind_rows(binder, sql, fixed)?;
    Ok(Insert {
        write: file_write(context, rows, &folder, table)?,
        name,
        managed: folder.managed,
        replaced,
    })
}

pub(super) struct Insert {
    name: QualifiedName,
    managed: bool,
    write: FileWrite,
    replaced: Replaced,
}

impl fmt::Display for Insert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "INSERT {} {}",
            if matches!(self.replaced, Replaced::Nothing) {
                "INTO"
            } else {
                "OVERWRITE"
            },
            self.name
        )
    }
}

impl Command for Insert {
    fn result_schema(&self) -> Schema {
        schema_of(DataType::Int64, &[AFFECTED_ROWS, INSERTED_ROWS])
    }

    fn preview<'a>(&'a self, _: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async { Ok(Some(self.write.rows.clone())) })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let (warehouse, folder) = (&driver.session.warehouse, &self.write.export.folder);
            if !self.managed {
                check_outside(warehouse, folder).await?;
            }
            let old = match self.replaced {
                Replaced::Nothing => folders::Listing::default(),
                _ => list_replaceable(warehouse, folder).await?,
            };
            let partition =
                |name: &str| name.rsplit_once('/').map(|(folders, _)| folders.to_owned());
            let replaces = |name: &str, written: &HashSet<&str>| match &self.replaced {
                Replaced::Nothing => false,
                Replaced::Below(folders) => folders
                    .iter()
                    .all(|folder| name.split('/').contains(folder.as_str())),
                Replaced::WrittenPartitions => {
                    written.iter().any(|new| partition(new) == partition(name))
                }
            };
            let rows = self.write.run(old, replaces, driver).await?;
            Ok(counts(&[rows, rows]))
        })
    }
}
