//! Column mapping: the names and ids that fields have in data files and statistics (PROTOCOL.md,
//! "Column Mapping").

use std::collections::HashSet;

use alluvium_error::Result;
use uuid::Uuid;

use super::{StructField, StructType};
use crate::errors;

const ID: &str = "delta.columnMapping.id";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum ColumnMappingMode {
    #[default]
    None,
    /// Columns of data files are found by physical name.
    Name,
    /// Columns of data files are found by Parquet field id.
    Id,
}

impl ColumnMappingMode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Name => "name",
            Self::Id => "id",
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        [Self::None, Self::Name, Self::Id]
            .into_iter()
            .find(|mode| text.eq_ignore_ascii_case(mode.as_str()))
    }
}

impl StructField {
    /// The field's name in data files, statistics and partition values.
    pub fn physical_name(&self, mode: ColumnMappingMode) -> &str {
        match mode {
            ColumnMappingMode::None => &self.name,
            _ => self.text(PHYSICAL_NAME).unwrap_or(&self.name),
        }
    }

    /// The field's Parquet field id under column mapping.
    pub fn column_id(&self) -> Option<i32> {
        self.metadata.get(ID)?.as_i64()?.try_into().ok()
    }
}

/// Where the physical names of newly mapped fields come from.
#[derive(Clone, Copy)]
pub(crate) enum PhysicalNames {
    Fresh,
    /// Reuse the logical names, which the table's existing data files already have.
    Logical,
}

/// Gives each unmapped field a physical name and the next id after `max_id`, which is advanced
/// (PROTOCOL.md, "Writer Requirements for Column Mapping").
pub(crate) fn assign(schema: &mut StructType, names: PhysicalNames, max_id: &mut i64) {
    if schema.is_user_type() {
        return;
    }
    for field in &mut schema.fields {
        if !field.metadata.contains_key(PHYSICAL_NAME) {
            *max_id = max_id.saturating_add(1);
            let name = match names {
                PhysicalNames::Fresh => format!("col-{}", Uuid::new_v4()),
                PhysicalNames::Logical => field.name.clone(),
            };
            field.set_metadata(ID, Some(*max_id));
            field.set_metadata(PHYSICAL_NAME, Some(name));
        }
        for inner in field.data_type.structs_mut() {
            assign(inner, names, max_id);
        }
    }
}

/// Removes all column mapping metadata, such as that of a schema copied from another table.
pub(crate) fn strip(schema: &mut StructType) {
    for field in &mut schema.fields {
        field
            .metadata
            .retain(|key, _| !key.starts_with("delta.columnMapping."));
        field.data_type.structs_mut().into_iter().for_each(strip);
    }
}

/// Checks that each field has a physical name, and in `id` mode an id, unique within its struct.
pub(crate) fn validate(schema: &StructType, mode: ColumnMappingMode) -> Result<()> {
    if mode == ColumnMappingMode::None {
        return Ok(());
    }
    schema.check_each_struct(&|inner| {
        if inner.is_user_type() {
            return Ok(());
        }
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        for field in &inner.fields {
            let lacks = |key| {
                errors::invalid_schema(format!("column `{}` has no {key} of its own", field.name))
            };
            if !field
                .text(PHYSICAL_NAME)
                .is_some_and(|name| names.insert(name))
            {
                return Err(lacks(PHYSICAL_NAME));
            }
            if mode == ColumnMappingMode::Id && !field.column_id().is_some_and(|id| ids.insert(id))
            {
                return Err(lacks(ID));
            }
        }
        Ok(())
    })
}
