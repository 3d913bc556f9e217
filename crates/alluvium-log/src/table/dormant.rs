//! Dormant properties: those that enable a feature which the protocol does not support.
//!
//! Such a property has no effect (PROTOCOL.md, "Active Features"). But we derive the protocol from
//! the properties whenever a table is altered, which would activate the feature by accident. With
//! column mapping, for example, the existing rows would then read as null. So every alteration
//! starts from the metadata without these properties.

use super::{Feature, TableDescriptor, needs, properties as key};
use crate::{ColumnMappingMode, Metadata};

impl TableDescriptor {
    /// The metadata without its dormant properties.
    pub(super) fn active_metadata(&self) -> Metadata {
        let mut metadata = self.metadata.clone();
        let properties = &mut metadata.configuration;
        let mut dormant = needs::switched_on(properties);
        // We honor `delta.appendOnly` whatever the protocol says, so it is never dormant.
        dormant.retain(|feature| *feature != Feature::APPEND_ONLY);
        dormant.retain(|feature| !self.protocol.supports(*feature));
        let mode = properties.get(key::COLUMN_MAPPING_MODE);
        if mode.is_some_and(|mode| ColumnMappingMode::parse(mode) != Some(self.column_mapping)) {
            dormant.push(Feature::COLUMN_MAPPING);
        }
        properties.retain(|name, _| {
            let name = name.as_str();
            // `delta.feature.*` and the minimum versions are requests to upgrade the protocol. They
            // are not meant to be stored, but some writers do store them.
            let is_instruction = name.starts_with(key::FEATURE_PREFIX)
                || [key::MIN_READER_VERSION, key::MIN_WRITER_VERSION].contains(&name);
            let is_dormant = |feature: &Feature| feature.properties().contains(&name);
            !is_instruction && !dormant.iter().any(is_dormant)
        });
        metadata
    }
}
