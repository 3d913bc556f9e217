//! Properties that ask for a feature which the protocol lacks, and so have no effect.
//!
//! PROTOCOL.md, "Active Features": a feature is active only if it is supported too. A change of
//! the table derives its protocol from its properties, and would turn such a feature on: under
//! column mapping, the stored rows would then read as null. So a change starts without them.

use super::{Feature, TableDescriptor, needs, properties as key};
use crate::{ColumnMappingMode, Metadata};

impl TableDescriptor {
    /// The metadata without its dormant properties.
    pub(super) fn active_metadata(&self) -> Metadata {
        let mut metadata = self.metadata.clone();
        let properties = &mut metadata.configuration;
        let mut dormant = needs::switched_on(properties);
        // We keep a table append-only whatever its protocol.
        dormant.retain(|feature| *feature != Feature::APPEND_ONLY);
        dormant.retain(|feature| !self.protocol.supports(*feature));
        let mode = properties.get(key::COLUMN_MAPPING_MODE);
        if mode.is_some_and(|mode| ColumnMappingMode::parse(mode) != Some(self.column_mapping)) {
            dormant.push(Feature::COLUMN_MAPPING);
        }
        properties.retain(|name, _| {
            let name = name.as_str();
            // These are instructions to a statement, which some writers store.
            let is_instruction = name.starts_with(key::FEATURE_PREFIX)
                || [key::MIN_READER_VERSION, key::MIN_WRITER_VERSION].contains(&name);
            let is_dormant = |feature: &Feature| feature.properties().contains(&name);
            !is_instruction && !dormant.iter().any(is_dormant)
        });
        metadata
    }
}
