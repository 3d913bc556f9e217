//! `DESCRIBE HISTORY`, `DESCRIBE DETAIL` and `DESCRIBE TABLE`.

use std::fmt;

use alluvium_exec::external;
use alluvium_log::{DataType as DeltaType, HistoryEntry, StructField, StructType};
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::{Value, json};

use super::properties::shown_properties;
use super::results::{from_json, schema_of};
use crate::plan::{Command, Driver, Work};
use crate::table::Table;
use crate::warehouse::TableId;

const JOB_FIELDS: &[&str] = &[
    "jobId",
    "jobName",
    "jobRunId",
    "runId",
    "jobOwnerId",
    "triggerType",
];
const NOTEBOOK_FIELDS: &[&str] = &["notebookId"];

fn schema<const N: usize>(columns: [(&str, DeltaType); N]) -> Schema {
    let field =
        |(name, data_type): (&str, DeltaType)| Field::new(name, data_type.to_nested_arrow(), true);
    Schema::new(columns.map(field).to_vec())
}

fn string_map() -> DeltaType {
    DeltaType::map(DeltaType::String, DeltaType::String, true)
}

fn micros(millis: i64) -> i64 {
    millis.saturating_mul(1000)
}

pub(super) struct History {
    pub table: Table,
    pub limit: Option<usize>,
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DESCRIBE HISTORY {}", self.table.id)
    }
}

impl Command for History {
    fn result_schema(&self) -> Schema {
        use DeltaType::{Boolean, Long, String, Struct, Timestamp};
        let strings = |names: &[&str]| {
            Struct(StructType::new(
                names
                    .iter()
                    .map(|name| StructField::new(*name, String, true)),
            ))
        };
        schema([
            ("version", Long),
            ("timestamp", Timestamp),
            ("userId", String),
            ("userName", String),
            ("operation", String),
            ("operationParameters", string_map()),
            ("job", strings(JOB_FIELDS)),
            ("notebook", strings(NOTEBOOK_FIELDS)),
            ("clusterId", String),
            ("readVersion", Long),
            ("isolationLevel", String),
            ("isBlindAppend", Boolean),
            ("operationMetrics", string_map()),
            ("userMetadata", String),
            ("engineInfo", String),
        ])
    }

    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, _: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let entries = self.table.log.history(self.limit).await.map_err(external)?;
            let rows: Vec<_> = entries.iter().map(history_row).collect();
            from_json(self.result_schema(), &rows)
        })
    }
}

fn history_row(entry: &HistoryEntry) -> Value {
    // Other writers may put any JSON in these fields.
    let text = |value: &Value| match value {
        Value::Null | Value::String(_) => value.clone(),
        other => other.to_string().into(),
    };
    let info = &entry.info;
    let strings = |key: &str, names: &[&str]| {
        let object = info.other.get(key).filter(|value| value.is_object())?;
        Some(Value::from_iter(
            names.iter().map(|name| (*name, text(&object[name]))),
        ))
    };
    json!({
        "version": entry.version,
        "timestamp": micros(entry.timestamp),
        "userId": info.user_id,
        "userName": info.user_name,
        "operation": info.operation,
        "operationParameters": info.operation_parameters,
        "job": strings("job", JOB_FIELDS),
        "notebook": strings("notebook", NOTEBOOK_FIELDS),
        "clusterId": info.other.get("clusterId").map(text),
        "readVersion": info.read_version,
        "isolationLevel": info.isolation_level,
        "isBlindAppend": info.is_blind_append,
        "operationMetrics": info.operation_metrics,
        "userMetadata": info.user_metadata,
        "engineInfo": info.engine_info,
    })
}

pub(super) struct Detail(pub Table);

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DESCRIBE DETAIL {}", self.0.id)
    }
}

impl Command for Detail {
    fn result_schema(&self) -> Schema {
        use DeltaType::{Integer, Long, String, Timestamp};
        let strings = || DeltaType::array(String, true);
        schema([
            ("format", String),
            ("id", String),
            ("name", String),
            ("description", String),
            ("location", String),
            ("createdAt", Timestamp),
            ("lastModified", Timestamp),
            ("partitionColumns", strings()),
            ("clusteringColumns", strings()),
            ("numFiles", Long),
            ("sizeInBytes", Long),
            ("properties", string_map()),
            ("minReaderVersion", Integer),
            ("minWriterVersion", Integer),
            ("tableFeatures", strings()),
        ])
    }

    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, _: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let (table, snapshot) = (self.0.descriptor(), &self.0.snapshot);
            let (mut files, mut bytes) = (0, 0_i64);
            let mut batches = snapshot.files();
            while let Some(batch) = batches.try_next().await.map_err(external)? {
                for index in batch.live().set_indices() {
                    files += 1_i64;
                    bytes = bytes.saturating_add(batch.sizes().value(index));
                }
            }

            let (metadata, protocol) = (table.metadata(), table.protocol());
            let name = match &self.0.id {
                TableId::Named(name) => Some(name.to_string()),
                TableId::Path(_) => metadata.name.clone(),
            };
            let row = json!({
                "format": "delta",
                "id": metadata.id,
                "name": name,
                "description": metadata.description,
                "location": location(&self.0),
                "createdAt": metadata.created_time.map(micros),
                "lastModified": micros(snapshot.timestamp().await.map_err(external)?),
                "partitionColumns": metadata.partition_columns,
                "clusteringColumns": clustering_columns(&self.0).await?,
                "numFiles": files,
                "sizeInBytes": bytes,
                "properties": metadata.configuration,
                "minReaderVersion": protocol.min_reader_version,
                "minWriterVersion": protocol.min_writer_version,
                "tableFeatures": protocol.feature_names(),
            });
            from_json(self.result_schema(), &[row])
        })
    }
}

fn location(table: &Table) -> &str {
    table
        .snapshot
        .location()
        .url()
        .as_str()
        .trim_end_matches('/')
}

/// The log names clustering columns by their physical paths.
async fn clustering_columns(table: &Table) -> Result<Vec<String>> {
    let domain = table
        .snapshot
        .domain_metadata("delta.clustering")
        .await
        .map_err(external)?;
    let domain: Value = domain
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    let mapping = table.descriptor().column_mapping();
    let logical = |path: &Value| {
        let mut fields = table.descriptor().schema().fields.as_slice();
        let mut names = Vec::new();
        for part in path.as_array()? {
            let field = fields
                .iter()
                .find(|field| part == field.physical_name(mapping))?;
            names.push(field.name.as_str());
            if let DeltaType::Struct(nested) = &field.data_type {
                fields = &nested.fields;
            }
        }
        Some(names.join("."))
    };
    let paths = domain["clusteringColumns"].as_array().into_iter().flatten();
    Ok(paths.filter_map(logical).collect())
}

pub(super) struct Columns {
    pub table: Table,
    pub extended: bool,
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DESCRIBE TABLE {}", self.table.id)
    }
}

fn line(name: &str, data_type: &str, comment: Option<&str>) -> Value {
    json!({"col_name": name, "data_type": data_type, "comment": comment})
}

fn column_line(field: &StructField) -> Value {
    let plain = alluvium_spark::type_name(&field.data_type.to_arrow());
    line(
        &field.name,
        field.char_varchar_type().unwrap_or(&plain),
        field.comment(),
    )
}

impl Columns {
    fn table_lines(&self) -> Vec<Value> {
        let table = self.table.descriptor();
        let mut facts = vec![
            ("", String::new()),
            ("# Detailed Table Information", String::new()),
        ];
        match &self.table.id {
            TableId::Named(name) => facts.extend([
                ("Catalog", name.catalog.clone()),
                ("Database", name.schema.clone()),
                ("Table", name.table.clone()),
            ]),
            path => facts.push(("Name", path.to_string())),
        }
        let kind = if self.table.managed {
            "MANAGED"
        } else {
            "EXTERNAL"
        };
        facts.push(("Type", kind.to_owned()));
        facts.extend(
            table
                .metadata()
                .description
                .clone()
                .map(|text| ("Comment", text)),
        );
        let mut properties = shown_properties(table)
            .into_iter()
            .map(|(k, v)| format!("{k}={v}"));
        facts.extend([
            ("Location", location(&self.table).to_owned()),
            ("Provider", "delta".to_owned()),
            ("Table Properties", format!("[{}]", properties.join(","))),
        ]);
        facts
            .iter()
            .map(|(name, value)| line(name, value, Some("")))
            .collect()
    }
}

impl Command for Columns {
    fn result_schema(&self) -> Schema {
        schema_of(DataType::Utf8, &["col_name", "data_type", "comment"])
    }

    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, _: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let table = self.table.descriptor();
            let fields = &table.schema().fields;
            let mut lines: Vec<_> = fields.iter().map(column_line).collect();
            if !table.partition_columns().is_empty() {
                lines.push(line("# Partition Information", "", Some("")));
                lines.push(line("# col_name", "data_type", Some("comment")));
                lines.extend(
                    table
                        .partition_columns()
                        .iter()
                        .map(|&index| column_line(&fields[index])),
                );
            }
            if self.extended {
                lines.extend(self.table_lines());
            }
            from_json(self.result_schema(), &lines)
        })
    }
}
