//! Tables of Parquet, CSV or JSON files: creating one, and inserting into it. Without a log, a
//! reader may see a part of a write.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use alluvium_catalog::{Content, FileTable, Folder, Notes, QualifiedName};
use alluvium_error::{Error, class};
use alluvium_files::{ExportOptions, FileList, partition_values_of};
use alluvium_log::{
    StructType, TableDescriptor, format_partition_value, parse_partition_values_in,
};
use alluvium_spark::{Binder, Relation, StructMatch, Tz};
use alluvium_sql::{CreateMode, FileFormat, InsertMode, TableSource};
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::create::Definition;
use super::export::{FileWrite, check_outside, list_replaceable};
use super::insert::Destination;
use super::results::{AFFECTED_ROWS, INSERTED_ROWS, counts, schema_of};
use crate::bind::{Context, LoadedRelations, files};
use crate::errors;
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
        return Err(errors::unsupported(format!(
            "{what} for a table of {} files",
            format.name()
        )));
    }
    let (name, mut options) = (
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
        if partition_columns.is_empty() {
            partition_columns.extend(list.partition_columns()?.into_iter().map(|(name, _)| name));
        }
        if !schema.fields.is_empty() {
            options.schema = Some(schema.to_arrow().fields().clone());
        } else if list.files.is_empty() && options.schema.is_none() {
            return Err(alluvium_files::errors::no_columns(&folder.location).into());
        }
        // Folders and options can add columns to those that are stated.
        let Relation { plan, hidden } =
            files::open(context, name.to_string(), list, options).await?;
        let is_new = |field: &&FieldRef| {
            !hidden.contains(field.name()) && schema.index_of(field.name()).is_none()
        };
        let added = plan
            .schema()
            .fields()
            .iter()
            .filter(is_new)
            .cloned()
            .collect_vec();
        schema
            .fields
            .extend(schema_of_rows(&Schema::new(added))?.fields);
    }
    // As in Spark, the partition columns come last.
    let stated_order = Arc::new(TableDescriptor::unmanaged(schema, partition_columns)?);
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
            .map_err(Error::from)?,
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
            let taken = |error: Error| match error.class() {
                class::TABLE_OR_VIEW_ALREADY_EXISTS if self.if_not_exists => Ok(Vec::new()),
                _ => Err(error.into()),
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
                    return Err(errors::location_in_use(&self.folder.location).into());
                }
                write
                    .run(folders::Listing::default(), |_| |_: &str| false, driver)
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
                Err(error) if error.is(class::TABLE_OR_VIEW_ALREADY_EXISTS) => warehouse
                    .discard(&self.folder)
                    .await
                    .and_then(|()| taken(error)),
                named => named.map(|()| Vec::new()).map_err(Into::into),
            }
        })
    }
}

/// Which of a table's files an insert replaces.
enum Replaced {
    Nothing,
    /// Those that have these values in these columns.
    Matching(Vec<(String, Option<String>)>),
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
        return Err(errors::plain_files(&name).into());
    }
    let descriptor = StructType::from_json(&table.schema)
        .and_then(|schema| TableDescriptor::unmanaged(schema, table.partition_columns.clone()));
    let rules = Rules::new(context, &Arc::new(descriptor?))?;
    let fixed = partition_values(context, rules.table(), &name.to_string(), &sql.partition)?;
    let replaced = match sql.mode {
        InsertMode::Append => Replaced::Nothing,
        _ if context.settings.overwrites_partitions_dynamically()
            && !table.partition_columns.is_empty() =>
        {
            Replaced::WrittenPartitions
        }
        _ => {
            let mut values = Vec::new();
            for (index, value) in &fixed {
                let value = evaluate(value.clone(), context.state)?.to_array()?;
                let text = format_partition_value(&value, 0)?;
                values.push((rules.fields()[*index].name().clone(), text));
            }
            Replaced::Matching(values)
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
        schema: rules.table().schema().clone(),
        managed: folder.managed,
        time_zone: rules.time_zone,
        replaced,
    })
}

pub(super) struct Insert {
    name: QualifiedName,
    schema: StructType,
    managed: bool,
    time_zone: Tz,
    write: FileWrite,
    replaced: Replaced,
}

impl Insert {
    /// Fails if the table could not be read with the new files beside its old ones.
    async fn check_layout(&self) -> Result<()> {
        let export = &self.write.export;
        let mut list = FileList::of_file_or_folder(export.folder.clone()).await?;
        list.retain_format(export.options.format());
        let found = list.partition_columns()?;
        let reason = if list.folder.root() != export.folder.root() {
            "is a single file, and only a folder can take more"
        } else if !list.files.is_empty()
            && !found
                .iter()
                .map(|(name, _)| name)
                .eq(&export.partition_columns)
        {
            "has other partition folders than the table would write"
        } else {
            return Ok(());
        };
        Err(errors::protected_folder(&export.folder, reason).into())
    }

    /// A file's partition values as they would be written now, so that `month=01` is `month=1`.
    fn partition(&self, file: &str) -> Vec<(String, Option<String>)> {
        let respelled = |column: &str, text: Option<&str>| {
            let data_type = &self.schema.field(column)?.data_type;
            let value = parse_partition_values_in([text], data_type, |local| {
                self.time_zone.to_instant(local)
            });
            format_partition_value(&value.ok()?, 0).ok()
        };
        let mut values = partition_values_of(file);
        for (column, text) in &mut values {
            *text = respelled(column, text.as_deref()).unwrap_or(text.take());
        }
        values
    }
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
            self.check_layout().await?;
            let old = match self.replaced {
                Replaced::Nothing => folders::Listing::default(),
                _ => list_replaceable(warehouse, folder).await?,
            };
            let replaces = |written: &[&str]| {
                let written: HashSet<_> = written.iter().map(|name| self.partition(name)).collect();
                move |name: &str| match (&self.replaced, self.partition(name)) {
                    (Replaced::Nothing, _) => false,
                    (Replaced::Matching(values), found) => {
                        values.iter().all(|value| found.contains(value))
                    }
                    (Replaced::WrittenPartitions, found) => written.contains(&found),
                }
            };
            let rows = self.write.run(old, replaces, driver).await?;
            Ok(counts(&[rows, rows]))
        })
    }
}
