//! Type widening: the changes of type that leave older data files readable (PROTOCOL.md,
//! "Type Widening").

use alluvium_error::{Result, bail};

use super::{DataType, StructType};

pub(super) const TYPE_CHANGES: &str = "delta.typeChanges";

impl DataType {
    /// Whether the protocol lets a column change from this type to `wider`.
    pub fn widens_to(&self, wider: &Self) -> bool {
        use DataType::*;
        match (self, wider) {
            (Byte, Short | Integer | Long) | (Short, Integer | Long) | (Integer, Long) => true,
            (Byte | Short | Integer | Float, Double) | (Date, TimestampNtz) => true,
            (Byte | Short | Integer, Decimal(..)) => Decimal(10, 0).widens_to(wider),
            (Long, Decimal(..)) => Decimal(20, 0).widens_to(wider),
            (Decimal(precision, scale), Decimal(new_precision, new_scale)) => {
                new_scale >= scale
                    && new_precision.saturating_sub(*new_scale) >= precision.saturating_sub(*scale)
            }
            _ => false,
        }
    }
}

impl StructType {
    /// Whether some data files may hold narrower types than this.
    pub fn was_widened(&self) -> bool {
        self.all_fields()
            .iter()
            .any(|field| field.metadata.contains_key(TYPE_CHANGES))
    }
}

/// Removes `delta.typeChanges`. Allowed only if no data file has a narrower type than the schema
/// (PROTOCOL.md, "Writer Requirements for Type Widening").
pub(crate) fn strip(schema: &mut StructType) {
    for field in &mut schema.fields {
        field.metadata.shift_remove(TYPE_CHANGES);
        field.data_type.structs_mut().into_iter().for_each(strip);
    }
}

/// Rejects a schema that records an unsupported type change (PROTOCOL.md,
/// "Reader Requirements for Type Widening").
pub(crate) fn validate(schema: &StructType) -> Result<()> {
    for field in schema.all_fields() {
        let changes = field
            .metadata
            .get(TYPE_CHANGES)
            .and_then(|changes| changes.as_array());
        for change in changes.into_iter().flatten() {
            let from = DataType::from_json(&change["fromType"])?;
            let to = DataType::from_json(&change["toType"])?;
            if from != to && !from.widens_to(&to) {
                bail!(
                    DELTA_UNSUPPORTED_TYPE_CHANGE_IN_SCHEMA,
                    "column `{}` was changed from {from} to {to}, which is not a supported \
                     widening",
                    field.name
                );
            }
        }
    }
    Ok(())
}
