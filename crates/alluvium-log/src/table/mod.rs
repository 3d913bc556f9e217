//! A table's definition: its protocol, schema and properties, without its files.
//!
//! A [`TableDescriptor`] exists only for a table that we can read. Whether we can write it is a
//! separate check, [`TableDescriptor::check_writable`].

mod clustering;
mod config;
mod copy;
mod definition;
mod dormant;
mod edit;
mod features;
mod needs;
pub(crate) mod properties;
mod state;
mod stats_columns;

use std::sync::Arc;

use alluvium_error::{Result, bail, err};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

pub use self::clustering::CLUSTERING_DOMAIN;
pub use self::config::{Compression, IsolationLevel, Overrides, TableConfig};
pub use self::definition::TableDefinition;
pub use self::edit::{Place, TableEdit};
pub use self::features::Feature;
pub use self::properties::{canonical_property_key, only_tunes_others};
pub(crate) use self::state::TableState;
use crate::schema::{mapping, widening};
use crate::{
    Add, ColumnMappingMode, Metadata, Protocol, StatsColumn, StructField, StructType, errors,
};

/// A protocol and metadata that we can read, parsed and validated.
#[derive(Debug, Clone)]
pub struct TableDescriptor {
    protocol: Protocol,
    metadata: Metadata,
    schema: StructType,
    arrow_schema: SchemaRef,
    partition_columns: Vec<usize>,
    column_mapping: ColumnMappingMode,
    config: TableConfig,
    overrides: Overrides,
    stats_columns: Vec<StatsColumn>,
    constraints: Vec<(String, String)>,
    /// Whether this was defined from scratch, rather than read or altered.
    newly_defined: bool,
    /// Whether this definition corrects an invalid property. It may then be committed even if other
    /// properties are still invalid.
    is_mending: bool,
}

/// Serializes only the protocol and metadata, from which the other fields are derived.
impl Serialize for TableDescriptor {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        (&self.protocol, &self.metadata).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TableDescriptor {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let (protocol, metadata) = Deserialize::deserialize(from)?;
        Self::new(protocol, metadata).map_err(de::Error::custom)
    }
}

impl TableDescriptor {
    pub fn new(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        protocol.check_readable()?;
        if !metadata.format.provider.eq_ignore_ascii_case("parquet") {
            bail!(
                DELTA_UNSUPPORTED_FILE_FORMAT,
                "the table's data files are in the format `{}`, and only parquet is supported",
                metadata.format.provider
            );
        }
        let schema = StructType::from_json(&metadata.schema_string)?;
        definition::check_distinct_names(&schema)?;
        let column_mapping =
            if protocol.min_reader_version == 2 || protocol.supports(Feature::COLUMN_MAPPING) {
                definition::requested_mapping(&metadata.configuration)?
            } else {
                ColumnMappingMode::None
            };
        mapping::validate(&schema, column_mapping)?;
        widening::validate(&schema)?;
        let partition_columns =
            definition::partition_indexes(&schema, &metadata.partition_columns)?;
        Ok(Self {
            arrow_schema: Arc::new(schema.to_arrow()),
            config: TableConfig::new(&protocol, &metadata.configuration),
            stats_columns: stats_columns::select(
                &schema,
                &partition_columns,
                column_mapping,
                &metadata.configuration,
            ),
            constraints: constraints(&schema, &metadata)?,
            overrides: Overrides::default(),
            newly_defined: false,
            is_mending: false,
            protocol,
            metadata,
            schema,
            partition_columns,
            column_mapping,
        })
    }

    /// Definitions that are edited from this one keep the overrides.
    pub fn with_overrides(mut self, overrides: Overrides) -> Self {
        self.config.target_file_size = overrides.target_file_size.or(self.config.target_file_size);
        self.config.compression = overrides.compression.unwrap_or(self.config.compression);
        Self { overrides, ..self }
    }

    pub fn overrides(&self) -> Overrides {
        self.overrides
    }

    /// The codec of new data files.
    pub fn codec(&self) -> Result<parquet::basic::Compression> {
        use parquet::basic::{Compression as Codec, GzipLevel, ZstdLevel};
        Ok(
            match (self.config.compression, self.overrides.compression_level) {
                (Compression::Gzip, Some(level)) => Codec::GZIP(GzipLevel::try_new(level.into())?),
                (Compression::Zstd, Some(level)) => Codec::ZSTD(ZstdLevel::try_new(level.into())?),
                (compression, _) => compression.into(),
            },
        )
    }

    pub fn protocol(&self) -> &Protocol {
        &self.protocol
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn schema(&self) -> &StructType {
        &self.schema
    }

    pub fn arrow_schema(&self) -> SchemaRef {
        Arc::clone(&self.arrow_schema)
    }

    /// Indexes into the schema, in partitioning order.
    pub fn partition_columns(&self) -> &[usize] {
        &self.partition_columns
    }

    /// A file's partition values as serialized in the log, in partitioning order.
    pub fn partition_texts(&self, file: &Add) -> Vec<Option<String>> {
        let text = |index: &usize| {
            let (name, values) = (
                self.schema.fields[*index].physical_name(self.column_mapping),
                &file.partition_values,
            );
            let any_case = || {
                values
                    .iter()
                    .find(|(key, _)| key.eq_ignore_ascii_case(name))
                    .map(|(_, value)| value)
            };
            values.get(name).or_else(any_case)?.clone()
        };
        self.partition_columns.iter().map(text).collect()
    }

    pub fn column_mapping(&self) -> ColumnMappingMode {
        self.column_mapping
    }

    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    /// The leaves that writers collect statistics for. Arrays, maps and variants are leaves.
    pub fn stats_columns(&self) -> &[StatsColumn] {
        &self.stats_columns
    }

    /// The name and SQL text of each CHECK constraint and invariant. A row fails on false or NULL
    /// (PROTOCOL.md, "CHECK Constraints", and "Column Invariants").
    pub fn constraints(&self) -> &[(String, String)] {
        &self.constraints
    }

    /// The hidden column of data files that holds preserved row ids.
    pub fn materialized_row_id_column(&self) -> Option<&str> {
        self.row_tracking_column(properties::ROW_ID_COLUMN)
    }

    /// The hidden column of data files that holds preserved row commit versions.
    pub fn materialized_row_commit_version_column(&self) -> Option<&str> {
        self.row_tracking_column(properties::ROW_COMMIT_VERSION_COLUMN)
    }

    fn row_tracking_column(&self, key: &str) -> Option<&str> {
        self.metadata
            .configuration
            .get(key)
            .map(String::as_str)
            .filter(|_| self.config.row_tracking)
    }

    /// Fails if the table needs a writer feature that we do not implement (PROTOCOL.md,
    /// "Table Features"), or has a property whose value is invalid.
    pub fn check_writable(&self) -> Result<()> {
        self.check_writer_features()?;
        let keys = self.metadata.configuration.keys();
        self.check_properties(keys.filter(|_| !self.is_mending).map(String::as_str))
    }

    /// Fails if the in-commit timestamp properties are invalid, since it is then unknown which
    /// commits have such a timestamp.
    pub(crate) fn check_commit_times(&self) -> Result<()> {
        let keys = [
            properties::IN_COMMIT_TIMESTAMPS,
            properties::IN_COMMIT_TIMESTAMPS_VERSION,
        ];
        match self.protocol.supports(Feature::IN_COMMIT_TIMESTAMP) {
            true => self.check_properties(keys.into_iter()),
            false => Ok(()),
        }
    }

    fn check_properties<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Result<()> {
        let stored = &self.metadata.configuration;
        let described = |key: &str| {
            let expected = properties::fault(stored, key)?;
            Some(format!("`{key}` = '{}' (expected {expected})", stored[key]))
        };
        match keys.filter_map(described).join(", ") {
            faults if faults.is_empty() => Ok(()),
            faults => Err(err!(
                DELTA_INVALID_TABLE_PROPERTY,
                "the table has properties whose values cannot be understood: {faults}. Mend them \
                 with ALTER TABLE ... SET TBLPROPERTIES or UNSET TBLPROPERTIES"
            )),
        }
    }

    /// Like [`Self::check_writable`], but does not validate the properties.
    pub fn check_writer_features(&self) -> Result<()> {
        self.protocol.check_writable()?;
        let is_collated_data_column = |field: &StructField| {
            let partitions = &self.metadata.partition_columns;
            field.collation().is_some()
                && self
                    .schema
                    .fields
                    .iter()
                    .any(|column| std::ptr::eq(column, field))
                && !partitions
                    .iter()
                    .any(|name| name.to_lowercase() == field.name.to_lowercase())
        };
        for field in self.schema.all_fields() {
            let feature = if field.is_identity()
                && field.identity().is_none_or(|identity| identity.step == 0)
            {
                Feature::IDENTITY_COLUMNS.name()
            } else if field.is_collated() && !is_collated_data_column(field) {
                // Such strings are compared bytewise, so a predicate would match the wrong rows.
                "collations"
            } else if field.data_type.has_interval()
                && !self.protocol.supports(Feature::INTERVAL_TYPES)
            {
                Feature::INTERVAL_TYPES.name()
            } else {
                continue;
            };
            let features = vec![format!("{feature} (column `{}`)", field.name)];
            return Err(errors::unsupported_writer_features(&features));
        }
        Ok(())
    }

    /// Fails if the table is append-only, so that rows cannot be updated or deleted (PROTOCOL.md,
    /// "Append-only Tables").
    pub fn check_removable(&self) -> Result<()> {
        if self.config.append_only {
            Err(err!(
                DELTA_CANNOT_MODIFY_APPEND_ONLY,
                "rows cannot be updated or deleted, as the table has 'delta.appendOnly' = 'true'"
            ))
        } else {
            Ok(())
        }
    }

    /// This descriptor with the protocol and metadata of `newer`, if it has any. They are moved out
    /// of `newer`.
    pub(crate) fn redefined(self: &Arc<Self>, newer: &mut TableState) -> Result<Arc<Self>> {
        if !newer.changes_table() {
            return Ok(Arc::clone(self));
        }
        let protocol = newer
            .protocol
            .take()
            .unwrap_or_else(|| self.protocol.clone());
        let metadata = newer
            .metadata
            .take()
            .unwrap_or_else(|| self.metadata.clone());
        Self::new(protocol, metadata).map(Arc::new)
    }

    pub(crate) fn is_newly_defined(&self) -> bool {
        self.newly_defined
    }
}

fn constraints(schema: &StructType, metadata: &Metadata) -> Result<Vec<(String, String)>> {
    let checks = metadata.configuration.iter().filter_map(|(key, sql)| {
        let (prefix, name) = key.split_at_checked(properties::CONSTRAINT_PREFIX.len())?;
        prefix
            .eq_ignore_ascii_case(properties::CONSTRAINT_PREFIX)
            .then(|| Ok((name.to_owned(), sql.clone())))
    });
    let invariants = schema.all_fields().into_iter().filter_map(|field| {
        let sql = invariant_sql(field.metadata.get(StructField::INVARIANTS)?);
        Some(sql.map(|sql| (field.name.clone(), sql)).ok_or_else(|| {
            errors::invalid_schema(format!(
                "the invariant of column `{}` holds no expression",
                field.name
            ))
        }))
    });
    checks.chain(invariants).collect()
}

fn invariant_sql(invariant: &Value) -> Option<String> {
    let rule: Value = serde_json::from_str(invariant.as_str()?).ok()?;
    Some(rule["expression"]["expression"].as_str()?.to_owned())
}
