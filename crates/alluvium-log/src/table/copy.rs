//! Taking over the definition of another version, or of another table.

use itertools::Itertools;
use uuid::Uuid;

use super::properties as key;
use super::{Feature, TableDescriptor};
use crate::{ColumnMappingMode, Metadata, Protocol, Result, StructType};

/// Properties that tell of one log's own history.
const HISTORY_PROPERTIES: [&str; 3] = [
    key::IN_COMMIT_TIMESTAMPS_SINCE,
    key::IN_COMMIT_TIMESTAMPS_VERSION,
    key::PROTECTED_BEFORE,
];

impl TableDescriptor {
    /// This table with the schema and properties of its version `old`. Nothing that was handed
    /// out since, a column id or an identity value, is handed out again.
    pub fn restored(&self, old: &Self) -> Result<Self> {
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
        old.moved(old.metadata.clone(), &schema, Some(self))
    }

    /// The definition of a clone of this table, which may replace another table.
    pub fn cloned(&self, replaced: Option<&Self>) -> Result<Self> {
        let mut metadata = Metadata {
            id: replaced.map_or_else(|| Uuid::new_v4().to_string(), |old| old.metadata.id.clone()),
            name: None,
            created_time: replaced.and_then(|old| old.metadata.created_time),
            ..self.metadata.clone()
        };
        // Rows get new ids, so the ids stored in the source's files must not be found.
        for key in [key::ROW_ID_COLUMN, key::ROW_COMMIT_VERSION_COLUMN] {
            match replaced.and_then(|old| old.metadata.configuration.get(key)) {
                Some(name) => metadata.configuration.insert(key.to_owned(), name.clone()),
                None => metadata.configuration.remove(key),
            };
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
        let properties = &mut metadata.configuration;
        for key in HISTORY_PROPERTIES {
            properties.remove(key);
            let own = onto.and_then(|table| table.metadata.configuration.get_key_value(key));
            properties.extend(own.map(|(key, value)| (key.clone(), value.clone())));
        }
        if let Some(table) = onto.filter(|_| self.column_mapping != ColumnMappingMode::None) {
            let highest = table.max_column_id().max(self.max_column_id());
            properties.insert(key::MAX_COLUMN_ID.to_owned(), highest.to_string());
        }
        if *schema != self.schema {
            metadata.schema_string = serde_json::to_string(schema)?;
        }
        let protocol = match onto {
            Some(table) => {
                let features = self
                    .protocol
                    .feature_names()
                    .into_iter()
                    .filter_map(Feature::named);
                table
                    .protocol
                    .upgraded(&Protocol::legacy(1, 1), &features.collect_vec())
            }
            None => self.protocol.clone(),
        };
        Self::with_derived_protocol(&protocol, metadata, schema)
    }
}
