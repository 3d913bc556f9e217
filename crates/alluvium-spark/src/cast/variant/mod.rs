//! Variants: their encoding in a column, and casts to and from them.

mod from;
mod text;
mod to;

use std::fmt;

use alluvium_error::err;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::DataFusionError;
use datafusion::error::Result;
use parquet_variant::{Variant, VariantBuilder};

pub(crate) use self::from::{Converter, atom, from_variant};
pub(crate) use self::text::write_variant;
pub(crate) use self::to::{decimal, integer, to_variant};
use crate::columns::output::{collect, structs};
use crate::types::{map_types, variant};

/// A variant's metadata and value.
pub(crate) type Encoded = (Vec<u8>, Vec<u8>);

pub(crate) fn variants(rows: impl Iterator<Item = Result<Option<Encoded>>>) -> Result<ArrayRef> {
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let metadata = collect(
        rows.iter().map(|row| Some(row.as_ref()?.0.as_slice())),
        &DataType::Binary,
    )?;
    let values = collect(
        rows.iter().map(|row| Some(row.as_ref()?.1.as_slice())),
        &DataType::Binary,
    )?;
    let nulls = values.nulls().cloned();
    structs(vec![metadata, values], nulls, rows.len(), &variant())
}

pub(crate) fn read_variants(array: &ArrayRef) -> Result<Vec<Option<Variant<'_, '_>>>> {
    (0..array.len())
        .map(|row| read_variant(array, row))
        .collect()
}

/// Checks all of the bytes, so that walking the variant cannot panic.
pub(crate) fn read_variant(array: &ArrayRef, row: usize) -> Result<Option<Variant<'_, '_>>> {
    let [metadata, value] =
        [0, 1].map(|part| array.as_struct().column(part).as_binary::<i32>().value(row));
    let variant = array
        .is_valid(row)
        .then(|| Variant::try_new(metadata, value));
    variant.transpose().map_err(malformed)
}

pub(crate) fn malformed(error: impl fmt::Display) -> DataFusionError {
    err!(MALFORMED_VARIANT, "A variant is not valid: {error}").into()
}

pub(crate) fn encode(variant: Variant) -> Result<Encoded> {
    VariantBuilder::new()
        .try_with_value(variant)
        .and_then(VariantBuilder::try_finish)
        .map_err(malformed)
}

pub(crate) fn has_string_keys(data_type: &DataType) -> bool {
    match (data_type, map_types(data_type)) {
        (_, Some((key, value))) => key.is_string() && has_string_keys(value),
        (DataType::List(item), _) => has_string_keys(item.data_type()),
        (DataType::Struct(fields), _) => fields
            .iter()
            .all(|field| has_string_keys(field.data_type())),
        _ => true,
    }
}
