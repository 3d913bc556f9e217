//! A table's versions and files: `DESCRIBE HISTORY`, `DESCRIBE DETAIL` and `table_files`.

use alluvium_engine::bind::{Context, Found};
use alluvium_engine::results::{columns, micros};
use alluvium_engine::table::Table;
use alluvium_log::{Add, HistoryEntry};
use alluvium_sql::TableName;
use alluvium_warehouse::TableId;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::{Value, json};

use super::definition::Definition;
use super::{report, scan, to_columns};

const HISTORY: &str = "version BIGINT, timestamp TIMESTAMP, userId STRING, userName STRING, operation STRING,
    operationParameters MAP<STRING, STRING>,
    job STRUCT<jobId STRING, jobName STRING, jobRunId STRING, runId STRING, jobOwnerId STRING, triggerType STRING>,
    notebook STRUCT<notebookId STRING>, clusterId STRING, readVersion BIGINT, isolationLevel STRING,
    isBlindAppend BOOLEAN, operationMetrics MAP<STRING, STRING>, userMetadata STRING, engineInfo STRING";

const DETAIL: &str = "format STRING, id STRING, name STRING, description STRING, location STRING,
    createdAt TIMESTAMP, lastModified TIMESTAMP, partitionColumns ARRAY<STRING>, clusteringColumns ARRAY<STRING>,
    numFiles BIGINT, sizeInBytes BIGINT, properties MAP<STRING, STRING>, minReaderVersion INT, minWriterVersion INT,
    tableFeatures ARRAY<STRING>";

const FILES: &str = "path STRING, partition_values MAP<STRING, STRING>, size BIGINT, modification_time TIMESTAMP,
    num_records BIGINT, num_deleted_records BIGINT, stats STRING, deletion_vector STRING, tags MAP<STRING, STRING>";

pub(crate) async fn commits(table: &Table, limit: Option<usize>) -> Result<LogicalPlan> {
    let entries = table.log.history(limit).await?;
    report(
        format!("DESCRIBE HISTORY {} ({} commits)", table.id, entries.len()),
        HISTORY,
        entries.iter().map(history_row),
    )
}

fn history_row(entry: &HistoryEntry) -> Value {
    // Other writers may put any JSON in `commitInfo`
    // (PROTOCOL.md, "Commit Provenance Information").
    let text = |value: &Value| match value {
        Value::Null | Value::String(_) => value.clone(),
        other => other.to_string().into(),
    };
    let info = &entry.info;
    let strings = |key: &str| {
        Some(Value::from_iter(
            info.other
                .get(key)?
                .as_object()?
                .iter()
                .map(|(name, value)| (name, text(value))),
        ))
    };
    json!({
        "version": entry.version,
        "timestamp": micros(entry.timestamp),
        "userId": info.user_id,
        "userName": info.user_name,
        "operation": info.operation,
        "operationParameters": info.operation_parameters,
        "job": strings("job"),
        "notebook": strings("notebook"),
        "clusterId": info.other.get("clusterId").map(text),
        "readVersion": info.read_version,
        "isolationLevel": info.isolation_level,
        "isBlindAppend": info.is_blind_append,
        "operationMetrics": info.operation_metrics,
        "userMetadata": info.user_metadata,
        "engineInfo": info.engine_info,
    })
}

pub(crate) async fn detail(context: &Context<'_>, name: &TableName) -> Result<LogicalPlan> {
    let row = match context.find(name).await? {
        Found::Files(name, folder, table) => {
            let Definition {
                comment,
                partition_columns,
                properties,
                storage,
                ..
            } = Definition::of_files(&name, &folder, &table)?;
            json!({
                "format": table.format,
                "name": name.to_string(),
                "description": comment,
                "location": storage.map(|storage| storage.location),
                "partitionColumns": partition_columns,
                "properties": properties,
            })
        }
        other => detail_row(&context.open_found(name, other).await?).await?,
    };
    report(format!("DESCRIBE DETAIL {name}"), DETAIL, [row])
}

async fn detail_row(table: &Table) -> Result<Value> {
    let (snapshot, metadata, protocol) = (
        &table.snapshot,
        table.descriptor().metadata(),
        table.descriptor().protocol(),
    );
    let (totals, committed) = futures::try_join!(snapshot.totals(), snapshot.timestamp())?;
    let name = match &table.id {
        TableId::Named(name) => Some(name.to_string()),
        TableId::Path(_) => metadata.name.clone(),
    };
    Ok(json!({
        "format": "delta",
        "id": metadata.id,
        "name": name,
        "description": metadata.description,
        "location": table.location(),
        "createdAt": metadata.created_time.map(micros),
        "lastModified": micros(committed),
        "partitionColumns": metadata.partition_columns,
        "clusteringColumns": snapshot.clustering_columns()?.iter().map(|path| path.join(".")).collect_vec(),
        "numFiles": totals.num_files,
        "sizeInBytes": totals.table_size_bytes,
        "properties": metadata.configuration,
        "minReaderVersion": protocol.min_reader_version,
        "minWriterVersion": protocol.min_writer_version,
        "tableFeatures": protocol.feature_names(),
    }))
}

pub(crate) async fn files(table: &Table) -> Result<LogicalPlan> {
    let (descriptor, location) = (table.descriptor(), table.log.location());
    let row = |file: Add| -> alluvium_error::Result<Value> {
        let partitions = descriptor
            .metadata()
            .partition_columns
            .iter()
            .zip(descriptor.partition_texts(&file));
        let vector = file
            .deletion_vector
            .as_ref()
            .map(|vector| vector.file(location))
            .transpose()?
            .flatten();
        Ok(json!([
            location.resolve(&file.path)?.url.as_str(),
            Value::from_iter(partitions),
            file.size,
            micros(file.modification_time),
            file.num_records(),
            file.deleted_rows(),
            file.stats,
            vector.map(|vector| vector.url.to_string()),
            file.tags,
        ]))
    };
    let (schema, mut files, mut batches) = (columns(FILES), table.snapshot.files(), Vec::new());
    while let Some(batch) = files.try_next().await? {
        let rows: Vec<_> = batch
            .live()
            .set_indices()
            .map(|index| row(batch.add(index)?))
            .try_collect()?;
        batches.push(to_columns(&schema, rows)?);
    }
    scan(
        format!("table_files({}, {})", table.id, table.snapshot.version()),
        schema,
        batches,
    )
}
