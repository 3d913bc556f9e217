//! Creates a table definition or changes its properties: validates the result, and derives the
//! lowest protocol that supports it.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use alluvium_error::{Error, Result, bail, err};
use itertools::Itertools;
use uuid::Uuid;

use super::properties::{self as key, Properties, canonical_property_key, is_on};
use super::{Feature, Overrides, TableDescriptor, needs, stats_columns};
use crate::schema::mapping::{self, PhysicalNames};
use crate::schema::widening;
use crate::{ColumnMappingMode, DataType, Metadata, Protocol, StructField, StructType, errors};

const CHANGE_FEED_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

/// The parts of a CREATE TABLE statement.
#[derive(Debug, Clone, Default)]
pub struct TableDefinition {
    pub schema: StructType,
    pub partition_columns: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub name: Option<String>,
    pub description: Option<String>,
    /// Whether the commit will name clustering keys.
    pub clustered: bool,
    pub overrides: Overrides,
}

impl TableDescriptor {
    /// Defines a table. One that replaces another keeps its id, and never lowers its protocol.
    pub fn create(definition: TableDefinition, replaced: Option<&Self>) -> Result<Self> {
        let TableDefinition {
            mut schema,
            partition_columns,
            properties,
            name,
            description,
            clustered,
            overrides,
        } = definition;
        let mut configuration = Properties::new();
        for (key, value) in properties {
            let key = canonical_property_key(&key);
            key::check_set(&key, &value)?;
            configuration.insert(key, value);
        }
        mapping::strip(&mut schema);
        widening::strip(&mut schema);
        // Replacing a table keeps its history, so the checkpoint protection must stay too.
        let protection =
            replaced.and_then(|old| old.metadata.configuration.get(key::PROTECTED_BEFORE));
        configuration
            .extend(protection.map(|version| (key::PROTECTED_BEFORE.to_owned(), version.clone())));
        if requested_mapping(&configuration)? != ColumnMappingMode::None {
            let used = replaced.map_or(0, Self::max_column_id);
            map_columns(&mut schema, PhysicalNames::Fresh, used, &mut configuration);
        }
        let partitions = partition_indexes(&schema, &partition_columns)?;
        check_columns(&schema, &partitions)?;
        let metadata = Metadata {
            id: replaced.map_or_else(|| Uuid::new_v4().to_string(), |old| old.metadata.id.clone()),
            name,
            description,
            schema_string: serde_json::to_string(&schema)?,
            partition_columns: partitions
                .iter()
                .map(|index| schema.fields[*index].name.clone())
                .collect(),
            configuration,
            created_time: replaced.and_then(|old| old.metadata.created_time),
            ..Metadata::default()
        };
        let lowest = match replaced {
            Some(old) => old.protocol.clone(),
            None if metadata.configuration.contains_key(key::MIN_WRITER_VERSION) => {
                Protocol::legacy(1, 1)
            }
            None => Protocol::legacy(1, 2),
        };
        // A table cannot be both clustered and partitioned (PROTOCOL.md,
        // "Writer Requirements for Clustered Table"), and a replacement keeps the features of the
        // old table.
        if (clustered || lowest.supports(Feature::CLUSTERING)) && !partitions.is_empty() {
            return Err(errors::clustering_with_partitions());
        }
        let needed = [Feature::CLUSTERING, Feature::DOMAIN_METADATA];
        let lowest = lowest.upgraded(
            &Protocol::legacy(1, 1),
            if clustered { &needed } else { &[] },
        );
        let table = Self::with_derived_protocol(&lowest, metadata, &schema, overrides)?;
        Ok(Self {
            newly_defined: true,
            ..table
        })
    }

    /// Describes plain Parquet files for reading, with none of the limits on a new table's columns.
    pub fn unmanaged(schema: StructType, partition_columns: Vec<String>) -> Result<Self> {
        let metadata = Metadata {
            schema_string: serde_json::to_string(&schema)?,
            partition_columns,
            ..Metadata::default()
        };
        Self::new(Protocol::legacy(1, 2), metadata)
    }

    /// This table with some properties set and others removed, and the protocol that they need.
    pub fn with_properties(
        &self,
        set: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        unset: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let mut metadata = self.active_metadata();
        let was_faulty = |key: &str| key::fault(&self.metadata.configuration, key).is_some();
        for key in unset {
            let key = canonical_property_key(key.as_ref());
            if !was_faulty(&key) {
                key::check_unset(&key)?;
            }
            metadata.configuration.remove(&key);
        }
        for (key, value) in set {
            let key = canonical_property_key(key.as_ref());
            key::check_set(&key, value.as_ref())?;
            if key.starts_with(key::CONSTRAINT_PREFIX) {
                // A constraint set as a property would skip the validation of existing rows that
                // PROTOCOL.md, "CHECK Constraints" requires.
                return Err(errors::read_only_property(key));
            }
            metadata
                .configuration
                .insert(key, value.as_ref().to_owned());
        }
        let mut schema = self.schema.clone();
        match (
            self.column_mapping,
            requested_mapping(&metadata.configuration)?,
        ) {
            (from, to) if from == to => {}
            (ColumnMappingMode::None, ColumnMappingMode::Name) => {
                mapping::strip(&mut schema);
                map_columns(
                    &mut schema,
                    PhysicalNames::Logical,
                    self.max_column_id(),
                    &mut metadata.configuration,
                );
                metadata.schema_string = serde_json::to_string(&schema)?;
            }
            (from, to) => {
                bail!(
                    DELTA_UNSUPPORTED_COLUMN_MAPPING_MODE_CHANGE,
                    "the column mapping mode cannot change from '{}' to '{}'",
                    from.as_str(),
                    to.as_str()
                );
            }
        }
        let is_mended =
            |key: &String| was_faulty(key) && key::fault(&metadata.configuration, key).is_none();
        Ok(Self {
            is_mending: self.metadata.configuration.keys().any(is_mended),
            ..Self::with_derived_protocol(&self.protocol, metadata, &schema, self.overrides)?
        })
    }

    /// Builds and validates a descriptor whose protocol is `lowest`, upgraded with the features
    /// that the schema and properties need.
    pub(super) fn with_derived_protocol(
        lowest: &Protocol,
        mut metadata: Metadata,
        schema: &StructType,
        overrides: Overrides,
    ) -> Result<Self> {
        lowest.check_writable()?;
        let properties = &mut metadata.configuration;
        let mut version = |key| {
            properties
                .remove(key)
                .and_then(|v| v.parse().ok())
                .unwrap_or(1)
        };
        let floor = Protocol::legacy(
            version(key::MIN_READER_VERSION),
            version(key::MIN_WRITER_VERSION),
        );
        let features = needs::features(schema, properties)?;
        let floor = match overrides.prefers_legacy_protocol {
            true => floor.implying(&features),
            false => floor,
        };
        if is_on(properties, key::ROW_TRACKING) {
            name_row_tracking_columns(properties)?;
        }
        let table =
            Self::new(lowest.upgraded(&floor, &features), metadata)?.with_overrides(overrides);
        table.check_names()?;
        if table.config.symlink_manifest {
            table.check_plain_files()?;
        }
        if let Some(list) = table.metadata.configuration.get(key::STATS_COLUMNS) {
            stats_columns::validate(schema, &table.partition_columns, list)?;
        }
        table.check_writer_features()?;
        Ok(table)
    }

    /// Fails if the table has deletion vectors or column mapping enabled. A reader of a symlink
    /// manifest sees only the Parquet files, and would get wrong results.
    pub fn check_plain_files(&self) -> Result<()> {
        match (self.config.deletion_vectors, self.column_mapping) {
            (true, _) => Err(errors::manifest_with_vectors()),
            (false, ColumnMappingMode::None) => Ok(()),
            (false, _) => Err(err!(
                DELTA_UNSUPPORTED_MANIFEST_GENERATION_WITH_COLUMN_MAPPING,
                "readers of a manifest would not find mapped columns; run ALTER TABLE ... DROP \
                 FEATURE columnMapping"
            )),
        }
    }

    /// The properties that a user may set in CREATE TABLE, without those that the writer maintains.
    pub fn stated_properties(&self) -> BTreeMap<String, String> {
        let stored = &self.metadata.configuration;
        let mut properties = self.active_metadata().configuration;
        // An invalid value is kept, so that copying the table fails instead of silently falling
        // back to the default.
        properties.retain(|key, value| {
            key::check_set(key, value).is_ok() || key::fault(stored, key).is_some()
        });
        properties
    }

    fn check_names(&self) -> Result<()> {
        let is_strict =
            self.column_mapping == ColumnMappingMode::None && !self.overrides.allows_any_name;
        let forbidden = |c| is_strict && " ,;{}()\n\t=".contains(c);
        let mut names = self
            .schema
            .all_fields()
            .into_iter()
            .map(|field| &field.name);
        if let Some(name) = names.find(|name| name.is_empty() || name.contains(forbidden)) {
            bail!(
                DELTA_INVALID_CHARACTERS_IN_COLUMN_NAMES,
                "the column name `{name}` is empty or has one of the characters ' \
                 ,;{{}}()\\n\\t='; rename it, or set 'delta.columnMapping.mode' = 'name'"
            );
        }
        match CHANGE_FEED_COLUMNS
            .iter()
            .find_map(|name| self.schema.field(name))
        {
            Some(field) if self.config.change_data_feed => Err(err!(
                DELTA_TABLE_ALREADY_CONTAINS_CDC_COLUMNS,
                "the column name `{}` is reserved when the change data feed is enabled; rename it",
                field.name
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn max_column_id(&self) -> i64 {
        let recorded = self
            .metadata
            .configuration
            .get(key::MAX_COLUMN_ID)
            .and_then(|id| id.parse().ok());
        let in_use = self
            .schema
            .all_fields()
            .into_iter()
            .filter_map(StructField::column_id)
            .map(i64::from);
        in_use.chain(recorded).max().unwrap_or(0)
    }
}

pub(super) fn requested_mapping(properties: &Properties) -> Result<ColumnMappingMode> {
    let Some(mode) = properties.get(key::COLUMN_MAPPING_MODE) else {
        return Ok(ColumnMappingMode::None);
    };
    ColumnMappingMode::parse(mode)
        .ok_or_else(|| errors::unsupported_property(key::COLUMN_MAPPING_MODE, mode))
}

pub(super) fn map_columns(
    schema: &mut StructType,
    names: PhysicalNames,
    mut max_id: i64,
    properties: &mut Properties,
) {
    mapping::assign(schema, names, &mut max_id);
    properties.insert(key::MAX_COLUMN_ID.to_owned(), max_id.to_string());
}

pub(super) fn check_distinct_names(schema: &StructType) -> Result<()> {
    schema.check_each_struct(&|inner| match inner
        .fields
        .iter()
        .duplicates_by(|field| field.name.to_lowercase())
        .next()
    {
        Some(field) => Err(errors::duplicate_column(&field.name)),
        None => Ok(()),
    })
}

pub(super) fn partition_indexes(schema: &StructType, names: &[String]) -> Result<Vec<usize>> {
    let mut seen = HashSet::new();
    let index_of = |name: &String| {
        let column = name.clone();
        let Some(index) = schema.index_of(name) else {
            bail!(
                DELTA_PARTITION_COLUMN_NOT_FOUND,
                "the partition column `{column}` is not among the table's columns"
            );
        };
        match &schema.fields[index].data_type {
            _ if !seen.insert(index) => Err(errors::duplicate_column(column)),
            nested @ (DataType::Array(_)
            | DataType::Map(_)
            | DataType::Struct(_)
            | DataType::Interval(_)
            | DataType::Variant) => Err(invalid_partition_type(column, nested)),
            _ => Ok(index),
        }
    };
    names.iter().map(index_of).collect()
}

/// Refuses columns that could not be written to a Parquet file.
pub(super) fn check_columns(schema: &StructType, partitions: &[usize]) -> Result<()> {
    // A table without columns holds no file until a load gives it some.
    if schema.fields.is_empty() {
        return Ok(());
    }
    let is_void = |data_type: &DataType| *data_type == DataType::Void;
    let unstorable = |data_type: &DataType| match data_type {
        DataType::Array(array) => array.element_type.contains(&is_void),
        DataType::Map(map) => map.key_type.contains(&is_void) || map.value_type.contains(&is_void),
        DataType::Struct(inner) => inner.fields.iter().all(|field| is_void(&field.data_type)),
        _ => false,
    };
    let mut has_data = false;
    for (
        index,
        StructField {
            name, data_type, ..
        },
    ) in schema.fields.iter().enumerate()
    {
        if data_type.contains(&unstorable) {
            return Err(errors::unsupported_type(format!(
                "{data_type} of column `{name}`"
            )));
        }
        if partitions.contains(&index) && is_void(data_type) {
            return Err(invalid_partition_type(name, data_type));
        }
        has_data |= !partitions.contains(&index) && !is_void(data_type);
    }
    if has_data {
        Ok(())
    } else {
        Err(errors::no_data_columns())
    }
}

fn name_row_tracking_columns(properties: &mut Properties) -> Result<()> {
    if is_on(properties, key::ROW_TRACKING_SUSPENDED) {
        return Err(errors::invalid_property(
            key::ROW_TRACKING,
            "true",
            "false while delta.rowTrackingSuspended is set",
        ));
    }
    for (key, prefix) in [
        (key::ROW_ID_COLUMN, "_row-id-col"),
        (key::ROW_COMMIT_VERSION_COLUMN, "_row-commit-version-col"),
    ] {
        properties
            .entry(key.to_owned())
            .or_insert_with(|| format!("{prefix}-{}", Uuid::new_v4()));
    }
    Ok(())
}

fn invalid_partition_type(column: impl Display, data_type: impl Display) -> Error {
    err!(
        DELTA_INVALID_PARTITION_COLUMN_TYPE,
        "`{column}` cannot be a partition column, as its type is {data_type}"
    )
}
