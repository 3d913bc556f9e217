//! The table definitions that RESTORE and CLONE commit, derived from another version or table.

use alluvium_error::Result;
use uuid::Uuid;

use super::{Feature, TableDescriptor, properties as key};
use crate::{ColumnMappingMode, Metadata, StructType};

/// Properties that refer to the history of one log, and so are never copied from the source.
const HISTORY_PROPERTIES: [&str; 3] = [
    key::IN_COMMIT_TIMESTAMPS_SINCE,
    key::IN_COMMIT_TIMESTAMPS_VERSION,
    key::PROTECTED_BEFORE,
];

/// Properties that name the hidden columns in which data files keep row ids and versions.
const ROW_COLUMN_PROPERTIES: [&str; 2] = [key::ROW_ID_COLUMN, key::ROW_COMMIT_VERSION_COLUMN];

/// Sets the property `key` in `metadata` to its value in `table`, or removes it if `table` has
/// none.
fn take_property(metadata: &mut Metadata, key: &str, table: Option<&TableDescriptor>) {
    match table.and_then(|table| table.metadata.configuration.get(key)) {
        Some(value) => metadata.configuration.insert(key.to_owned(), value.clone()),
        None => metadata.configuration.remove(key),
    };
}

impl TableDescriptor {
    /// This table with the schema and properties of its version `old`. The highest column id and
    /// the identity high-water marks do not go back, so no value is assigned twice.
    ///
    /// Without `keeps_row_ids`, the current names of the materialized row tracking columns are
    /// kept, so row ids that old files store under other names are ignored.
    pub fn restored(&self, old: &Self, keeps_row_ids: bool) -> Result<Self> {
        let mut schema = old.schema.clone();
        for field in &mut schema.fields {
            let name = field.physical_name(old.column_mapping);
            let now = self
                .schema
                .fields
                .iter()
                .find(|now| now.physical_name(self.column_mapping) == name);
            let used = now.and_then(|now| now.identity()?.high_water_mark);
            if let Some((identity, used)) = field.identity().zip(used) {
                field.set_identity(identity.past(used));
            }
        }
        let mut metadata = old.active_metadata();
        for key in ROW_COLUMN_PROPERTIES.into_iter().filter(|_| !keeps_row_ids) {
            take_property(&mut metadata, key, Some(self));
        }
        old.moved(metadata, &schema, Some(self))
    }

    /// The definition of a clone of this table, which may replace another table.
    pub fn cloned(&self, replaced: Option<&Self>) -> Result<Self> {
        let mut metadata = Metadata {
            id: replaced.map_or_else(|| Uuid::new_v4().to_string(), |old| old.metadata.id.clone()),
            name: None,
            created_time: replaced.and_then(|old| old.metadata.created_time),
            ..self.active_metadata()
        };
        // A clone's rows get new ids, so it must not read the source's materialized row id columns.
        for key in ROW_COLUMN_PROPERTIES {
            take_property(&mut metadata, key, replaced);
        }
        self.moved(metadata, &self.schema, replaced)
    }

    fn moved(
        &self,
        mut metadata: Metadata,
        schema: &StructType,
        onto: Option<&Self>,
    ) -> Result<Self> {
        self.protocol.check_writable()?;
        for key in HISTORY_PROPERTIES {
            take_property(&mut metadata, key, onto);
        }
        let properties = &mut metadata.configuration;
        if let Some(table) = onto.filter(|_| self.column_mapping != ColumnMappingMode::None) {
            let highest = table.max_column_id().max(self.max_column_id());
            properties.insert(key::MAX_COLUMN_ID.to_owned(), highest.to_string());
        }
        if *schema != self.schema {
            metadata.schema_string = serde_json::to_string(schema)?;
        }
        let mut protocol = match onto {
            Some(table) => table.protocol.merged(&self.protocol),
            None => self.protocol.clone(),
        };
        // A table cannot be both partitioned and clustered (PROTOCOL.md,
        // "Writer Requirements for Clustered Table").
        if !self.partition_columns.is_empty() && protocol.supports(Feature::CLUSTERING) {
            protocol = protocol.without(Feature::CLUSTERING);
        }
        Self::with_derived_protocol(&protocol, metadata, schema, self.overrides)
    }
}
