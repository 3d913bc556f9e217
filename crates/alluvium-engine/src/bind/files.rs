//! Plain files as relations: ``csv.`path` ``, `read_files`, and the catalog's tables of files.

use std::sync::Arc;

use alluvium_catalog::{FileTable, Folder, QualifiedName};
use alluvium_files::{FileList, ParquetFiles, ReadOptions, TextTable, Warnings};
use alluvium_log::StructType;
use alluvium_spark::{Relation, same_name};
use alluvium_sql::{FileFormat, Properties, quote_identifier};
use alluvium_warehouse::folder_url;
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};

use super::Context;
use super::relations::{delta_relation, scan};
use crate::errors;

/// Lists the files at `path` whose names match `pattern`. Fails if there are none.
async fn list(
    context: &Context<'_>,
    path: &str,
    format: Option<FileFormat>,
    pattern: Option<&str>,
) -> Result<FileList> {
    let warehouse = &context.session.warehouse;
    // `folder_url` refuses a signed URL without showing the signature. Otherwise its `?` would be
    // read as a wildcard.
    if alluvium_warehouse::stores::is_signed(path) {
        folder_url(path)?;
    }
    let mut list =
        FileList::of_path(path, &|path| warehouse.location(&context.paths.url(path)?)).await?;
    if let Some(format) = format {
        list.retain_format(format);
    }
    if let Some(pattern) = pattern {
        list.retain_named(pattern)?;
    }
    if list.files.is_empty() {
        let named = pattern.map_or_else(String::new, |pattern| {
            format!(" with a name like {pattern}")
        });
        return Err(alluvium_files::errors::path_not_found(format!("{path}{named}")).into());
    }
    Ok(list)
}

pub(super) async fn of_path(
    context: &Context<'_>,
    format: FileFormat,
    path: &str,
) -> Result<Relation> {
    let name = format!("{}.{}", format.name(), quote_identifier(path));
    open(
        context,
        name,
        list(context, path, Some(format), None).await?,
        table_options(context, format, &[])?,
    )
    .await
}

pub(super) async fn read_files(
    context: &Context<'_>,
    path: &str,
    mut options: Properties,
) -> Result<Relation> {
    // The options are part of the name, as DataFusion tells scans apart by name alone.
    let name = format!("read_files({path:?}, {options:?})");
    let mut take = |name: &str| {
        options
            .extract_if(.., |(key, _)| key.eq_ignore_ascii_case(name))
            .last()
            .map(|(_, value)| value)
    };
    let format = take("format").map(|name| format_named(&name)).transpose()?;
    let pattern = take("pathGlobFilter").or_else(|| take("fileNamePattern"));
    let list = list(context, path, format, pattern.as_deref()).await?;
    let format = format.map_or_else(|| list.format(), Ok)?;
    let options = ReadOptions::new(format, &options, context.env.time_zone)?;
    open(context, name, list, options).await
}

pub fn format_named(name: &str) -> Result<FileFormat> {
    FileFormat::named(name).ok_or_else(|| errors::unsupported(format!("The format {name}")))
}

/// Tables and paths read CSV as Spark does, as strings without a header, unless told otherwise.
pub fn table_options(
    context: &Context,
    format: FileFormat,
    stated: &[(String, String)],
) -> Result<ReadOptions> {
    ReadOptions::like_spark(format, stated, context.env.time_zone)
}

pub async fn list_folder(
    context: &Context<'_>,
    folder: &Folder,
    format: FileFormat,
) -> Result<FileList> {
    let mut list =
        FileList::of_file_or_folder(context.session.warehouse.location(&folder.location)?).await?;
    list.retain_format(format);
    Ok(list)
}

pub(super) async fn of_table(
    context: &Context<'_>,
    name: &QualifiedName,
    folder: &Folder,
    table: &FileTable,
) -> Result<Relation> {
    let (format, schema) = (
        format_named(&table.format)?,
        StructType::from_json(&table.schema)?.to_arrow(),
    );
    // Only `INSERT` writes to a managed folder, and it closes every quote, so `multiLine` is safe.
    let is_ours = folder.managed && format == FileFormat::Csv;
    let multi_line = is_ours.then(|| ("multiLine".to_owned(), "true".to_owned()));
    let stated: Vec<_> = multi_line
        .into_iter()
        .chain(table.options.clone())
        .collect();
    let mut options = table_options(context, format, &stated)?;
    options.schema = Some(schema.fields().clone());
    let Relation { plan, hidden } = open(
        context,
        name.to_string(),
        list_folder(context, folder, format).await?,
        options,
    )
    .await?;
    // Partition folders may supply more columns than the table declares, or in another order.
    let found = plan.schema().columns();
    let column = |name: &String| {
        found
            .iter()
            .find(|column| same_name(&column.name, name))
            .cloned()
            .map(Expr::Column)
    };
    let names = schema
        .fields()
        .iter()
        .map(|field| field.name())
        .chain(&hidden);
    let columns: Vec<_> = names
        .map(|name| column(name).unwrap_or(lit(ScalarValue::Null)).alias(name))
        .collect();
    Ok(Relation {
        plan: LogicalPlanBuilder::from(plan).project(columns)?.build()?,
        hidden,
    })
}

/// A relation over the files in `list`. Parquet files go through the Delta scan, as a snapshot
/// without a log.
pub async fn open(
    context: &Context<'_>,
    name: String,
    list: FileList,
    mut options: ReadOptions,
) -> Result<Relation> {
    if options.format == FileFormat::Parquet {
        let files = match options.schema {
            Some(fields) => ParquetFiles::declared(
                list,
                StructType::nullable_from_arrow(&Schema::new(fields))?,
            )?,
            None => ParquetFiles::open(list, false).await?,
        };
        return delta_relation(&name, files.into_snapshot()?);
    }
    let session = Arc::clone(&context.session);
    options.warnings = Warnings::to(move |warning| session.warn(warning));
    let table = TextTable::open(list, options, context.state.config().target_partitions()).await?;
    let hidden = vec![table.hidden_column().to_owned()];
    Ok(Relation {
        hidden,
        ..scan(name, Arc::new(table))?
    })
}
