//! ``parquet.`path` ``: a file or a folder of files, seen as a Delta table without a log. The one
//! scan then reads it, with the same types, skipping and `_metadata`.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_exec::external;
use alluvium_log::{
    Add, DataType, Snapshot, StructField, StructType, TableDescriptor, TableLocation, encode_path,
};
use arrow::datatypes::TimeUnit;
use chrono::NaiveDate;
use datafusion::error::Result;
use datafusion_datasource_parquet::Int96Coercer;
use datafusion_datasource_parquet::metadata::DFParquetMetadata;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::error::Error;
use crate::table;
use crate::warehouse::{Warehouse, folder_url};

const CONCURRENT_FOOTERS: usize = 16;
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub(super) async fn snapshot(warehouse: &Warehouse, path: &str) -> Result<Arc<Snapshot>> {
    let (folder, objects) = list(warehouse, path).await?;
    let reads = objects
        .into_iter()
        .map(|object| describe(folder.clone(), object));
    let files: Vec<_> = stream::iter(reads)
        .buffered(CONCURRENT_FOOTERS)
        .try_collect()
        .await?;
    if files.is_empty() {
        return Err(Error::PathNotFound(path.to_owned()).into());
    }

    let mut schema = StructType::new([]);
    for file in &files {
        file.add_columns_to(&mut schema)?;
    }
    let partition_columns = files[0].partition_columns.clone();
    if let Some(odd) = files
        .iter()
        .find(|file| file.partition_columns != partition_columns)
    {
        return Err(Error::ConflictingFolders(files[0].name.clone(), odd.name.clone()).into());
    }
    for name in &partition_columns {
        if schema.index_of(name).is_none() {
            let values = files
                .iter()
                .filter_map(|file| file.add.partition_values[name].as_deref());
            schema
                .fields
                .push(StructField::new(name, partition_type(values), true));
        }
    }
    let table = TableDescriptor::unmanaged(schema, partition_columns).map_err(external)?;
    let files: Vec<_> = files.into_iter().map(|file| file.add).collect();
    Ok(Arc::new(
        Snapshot::detached(folder, Arc::new(table), files).map_err(external)?,
    ))
}

/// The files that `path` stands for, and the folder that they are below.
async fn list(warehouse: &Warehouse, path: &str) -> Result<(TableLocation, Vec<ObjectMeta>)> {
    let url = folder_url(path)?;
    let named = warehouse.location(&url)?;
    if let (Ok(file), Ok(parent)) = (named.store().head(named.root()).await, url.join("..")) {
        return Ok((warehouse.location(&parent)?, vec![file]));
    }
    let mut objects = data_files(&named, path).await?;
    // A folder that really has a `*` in its name comes first.
    let Some(wildcard) = path.find('*').filter(|_| objects.is_empty()) else {
        return Ok((named, objects));
    };
    let (base, pattern) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let folder = warehouse.location(&folder_url(if base.is_empty() { "." } else { base })?)?;
    let pattern = regex::escape(pattern.trim_end_matches('/')).replace(r"\*", "[^/]*");
    let pattern = Regex::new(&format!("^{pattern}(/|$)"))
        .map_err(|error| Error::invalid_path(path, error))?;
    objects = data_files(&folder, base).await?;
    objects.retain(|object| pattern.is_match(&relative_parts(&folder, object).join("/")));
    Ok((folder, objects))
}

/// The files below `folder`, but for hidden ones and notes such as `README.md`.
async fn data_files(folder: &TableLocation, path: &str) -> Result<Vec<ObjectMeta>> {
    let mut objects: Vec<_> = folder
        .store()
        .list(Some(folder.root()))
        .try_collect()
        .await?;
    let is_log = |object| {
        relative_parts(folder, object)
            .first()
            .is_some_and(|part| part == "_delta_log")
    };
    if objects.iter().any(is_log) {
        return Err(Error::DeltaAsParquet(path.to_owned()).into());
    }
    let is_hidden =
        |part: &String| part.starts_with('.') || (part.starts_with('_') && !part.contains('='));
    objects.retain(|object| {
        !matches!(object.location.extension(), Some("md" | "txt"))
            && !relative_parts(folder, object).iter().any(is_hidden)
    });
    objects.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(objects)
}

fn relative_parts(folder: &TableLocation, object: &ObjectMeta) -> Vec<String> {
    let parts = object
        .location
        .prefix_match(folder.root())
        .into_iter()
        .flatten();
    parts.map(|part| part.as_ref().to_owned()).collect()
}

struct File {
    name: String,
    add: Add,
    schema: StructType,
    /// From the `column=value` folders above it, outermost first.
    partition_columns: Vec<String>,
}

async fn describe(folder: TableLocation, object: ObjectMeta) -> Result<File> {
    let parts = relative_parts(&folder, &object);
    let name = parts.join("/");
    let unreadable = |cause: &dyn std::fmt::Display| Error::UnreadableParquet {
        file: format!("{}{name}", folder.url()),
        cause: cause.to_string(),
    };
    let footer = DFParquetMetadata::new(folder.store().as_ref(), &object);
    let footer = footer.fetch_metadata().await;
    let footer = footer.map_err(|error| unreadable(&error))?;
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let footer = ArrowReaderMetadata::try_new(footer, options);
    let footer = footer.map_err(|error| unreadable(&error))?;
    // Spark means its INT96 values as instants, and Arrow would take them for local times.
    let instants = Int96Coercer::new(
        footer.parquet_schema(),
        footer.schema(),
        &TimeUnit::Microsecond,
    )
    .with_timezone(Some("UTC".into()))
    .coerce();
    table::check_distinct(
        footer
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().as_str()),
    )?;
    let schema = table::nullable_schema(instants.as_ref().unwrap_or(footer.schema()))?;

    let unescape = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = parts[..parts.len().saturating_sub(1)].iter();
    let partitions: Vec<_> = (folders.filter_map(|folder| folder.split_once('=')))
        .map(|(column, value)| {
            (
                unescape(column),
                (value != HIVE_NULL).then(|| unescape(value)),
            )
        })
        .collect();
    let rows = footer.metadata().file_metadata().num_rows();
    let add = Add {
        path: encode_path(&name),
        partition_values: BTreeMap::from_iter(partitions.clone()),
        size: object.size as i64,
        modification_time: object.last_modified.timestamp_millis(),
        ..Add::default()
    };
    Ok(File {
        add: add.with_num_records(rows),
        partition_columns: partitions.into_iter().map(|(column, _)| column).collect(),
        name,
        schema,
    })
}

impl File {
    /// A column that other files lack reads as null there; one that differs takes the wider type.
    fn add_columns_to(&self, schema: &mut StructType) -> Result<()> {
        for field in &self.schema.fields {
            let found = field.data_type.clone();
            let Some(index) = schema.index_of(&field.name) else {
                schema
                    .fields
                    .push(StructField::new(&field.name, found, true));
                continue;
            };
            let known = &mut schema.fields[index].data_type;
            if known.widens_to(&found) {
                *known = found;
            } else if *known != found && !found.widens_to(known) {
                return Err(Error::ConflictingFiles {
                    file: self.name.clone(),
                    column: field.name.clone(),
                    found: found.to_string(),
                    others: known.to_string(),
                }
                .into());
            }
        }
        Ok(())
    }
}

/// The narrowest type that gives each value back as it is spelled, so `007` stays a string.
fn partition_type<'a>(values: impl Iterator<Item = &'a str> + Clone) -> DataType {
    fn spelled_as<T: std::str::FromStr + ToString>(text: &str) -> bool {
        text.parse::<T>()
            .is_ok_and(|value| value.to_string() == text)
    }
    let all = |test: fn(&str) -> bool| values.clone().next().is_some() && values.clone().all(test);
    if all(spelled_as::<i32>) {
        DataType::Integer
    } else if all(spelled_as::<i64>) {
        DataType::Long
    } else if all(spelled_as::<NaiveDate>) {
        DataType::Date
    } else {
        DataType::String
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folder_values_keep_their_spelling() {
        let infer = |values: &[&'static str]| partition_type(values.iter().copied());
        assert_eq!(infer(&["1", "-20"]), DataType::Integer);
        assert_eq!(infer(&["1", "3000000000"]), DataType::Long);
        assert_eq!(infer(&["2025-01-31"]), DataType::Date);
        assert_eq!(infer(&["1", "007"]), DataType::String);
        assert_eq!(infer(&[]), DataType::String);
    }
}
