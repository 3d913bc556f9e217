//! From a column as one file holds it to the column as the table defines it today.

use std::sync::Arc;

use alluvium_log::{ColumnMappingMode, DataType as DeltaType, StructField};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Fields, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet_variant_compute::{VariantArray, unshred_variant};

use crate::nan::with_positive_nan;

/// Finds the table's `field` among a file's `fields`, as its index there.
pub(super) fn find_field(
    fields: &Fields,
    field: &StructField,
    mode: ColumnMappingMode,
) -> Option<usize> {
    let id_of = |field: &FieldRef| {
        field
            .metadata()
            .get(PARQUET_FIELD_ID_META_KEY)?
            .parse::<i64>()
            .ok()
    };
    if mode == ColumnMappingMode::Id && fields.iter().any(|stored| id_of(stored).is_some()) {
        let id = i64::from(field.column_id()?);
        return fields.iter().position(|stored| id_of(stored) == Some(id));
    }
    find_name(fields, field.physical_name(mode))
}

/// Finds `name` in any case, but prefers its own spelling.
pub(super) fn find_name(fields: &Fields, name: &str) -> Option<usize> {
    let lowercase = |name: &str| {
        name.chars()
            .flat_map(char::to_lowercase)
            .collect::<String>()
    };
    fields
        .iter()
        .position(|stored| stored.name() == name)
        .or_else(|| {
            let name = lowercase(name);
            fields
                .iter()
                .position(|stored| lowercase(stored.name()) == name)
        })
}

#[derive(Debug, Clone)]
pub(super) enum Conversion {
    Primitive,
    /// For each of the table's fields, the file's field that holds it, if any does.
    Struct(Vec<Option<(usize, Conversion)>>),
    List(Box<Conversion>),
    Map(Box<Conversion>, Box<Conversion>),
    Variant,
}

impl Conversion {
    /// `None` if `stored` values are not values of the table's type, which is `target` in Arrow.
    pub fn plan(
        stored: &DataType,
        table_type: &DeltaType,
        target: &DataType,
        mode: ColumnMappingMode,
    ) -> Option<Self> {
        let nested = |stored: &FieldRef, table_type, target: &FieldRef| {
            Self::plan(stored.data_type(), table_type, target.data_type(), mode)
        };
        match (stored, table_type, target) {
            (DataType::Null, ..) | (.., DataType::Null) => Some(Self::Primitive),
            (DataType::Struct(_), DeltaType::Variant, _) => Some(Self::Variant),
            (DataType::Struct(stored), DeltaType::Struct(table_type), DataType::Struct(target)) => {
                let child = |(field, target)| match find_field(stored, field, mode) {
                    Some(index) => Some(Some((
                        index,
                        nested(&stored[index], &field.data_type, target)?,
                    ))),
                    None => Some(None),
                };
                let children = table_type.fields.iter().zip(target).map(child);
                children.collect::<Option<_>>().map(Self::Struct)
            }
            (DataType::List(stored), DeltaType::Array(array), DataType::List(target)) => Some(
                Self::List(Box::new(nested(stored, &array.element_type, target)?)),
            ),
            (DataType::Map(stored, _), DeltaType::Map(map), DataType::Map(target, _)) => {
                let (stored, target) = (key_and_value(stored)?, key_and_value(target)?);
                let keys = nested(&stored[0], &map.key_type, &target[0])?;
                let values = nested(&stored[1], &map.value_type, &target[1])?;
                Some(Self::Map(Box::new(keys), Box::new(values)))
            }
            _ => is_readable_as(stored, target).then_some(Self::Primitive),
        }
    }

    pub fn apply(&self, stored: &ArrayRef, target: &DataType) -> Result<ArrayRef, ArrowError> {
        let (len, nulls) = (stored.len(), stored.nulls().cloned());
        Ok(match (self, target) {
            (Self::Struct(children), DataType::Struct(fields)) => {
                let child = |(child, field): (&Option<(usize, Self)>, &FieldRef)| match child {
                    Some((index, child)) => {
                        child.apply(stored.as_struct().column(*index), field.data_type())
                    }
                    None => Ok(new_null_array(field.data_type(), len)),
                };
                let columns = children
                    .iter()
                    .zip(fields)
                    .map(child)
                    .collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    columns,
                    nulls,
                    len,
                )?)
            }
            (Self::List(items), DataType::List(item)) => {
                let list = stored.as_list::<i32>();
                let items = items.apply(list.values(), item.data_type())?;
                Arc::new(ListArray::try_new(
                    Arc::clone(item),
                    list.offsets().clone(),
                    items,
                    nulls,
                )?)
            }
            (Self::Map(keys, values), DataType::Map(entry, sorted)) => {
                let map = stored.as_map();
                let fields = key_and_value(entry).cloned().unwrap_or_default();
                let parts = [(keys, map.keys()), (values, map.values())]
                    .into_iter()
                    .zip(&fields);
                let columns =
                    parts.map(|((part, stored), field)| part.apply(stored, field.data_type()));
                let columns = columns.collect::<Result<_, _>>()?;
                let entries = StructArray::try_new(fields, columns, None)?;
                let offsets = map.offsets().clone();
                Arc::new(MapArray::try_new(
                    Arc::clone(entry),
                    offsets,
                    entries,
                    nulls,
                    *sorted,
                )?)
            }
            (Self::Variant, DataType::Struct(fields)) => {
                let variant = unshred_variant(&VariantArray::try_new(stored)?)?;
                let parts = [variant.metadata_column(), variant.value_column()]
                    .into_iter()
                    .zip(fields);
                let columns = parts.map(|(part, field)| convert_primitive(part, field.data_type()));
                let columns = columns.collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
            }
            _ => convert_primitive(stored, target)?,
        })
    }
}

fn key_and_value(entries: &FieldRef) -> Option<&Fields> {
    match entries.data_type() {
        DataType::Struct(fields) if fields.len() == 2 => Some(fields),
        _ => None,
    }
}

/// The table's widenings and other writers' spellings of a type. All keep the order of values,
/// and a value that does not fit is an error.
pub(super) fn is_readable_as(stored: &DataType, target: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Decimal256, Float16, Float32, Float64, Timestamp};
    let is_bytes = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
    match (stored, target) {
        (Decimal128(_, stored) | Decimal256(_, stored), Decimal128(_, target)) => stored <= target,
        (Float16, Float32)
        | (Float16 | Float32, Float64)
        | (Date32 | Timestamp(..), Timestamp(..)) => true,
        (_, Float64) if stored.is_integer() => stored.primitive_width() <= Some(4),
        _ if stored.is_integer() => target.is_integer() || target.is_decimal(),
        _ => stored == target || (is_bytes(stored) && is_bytes(target)),
    }
}

fn convert_primitive(stored: &ArrayRef, target: &DataType) -> Result<ArrayRef, ArrowError> {
    let checked = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    match (stored.data_type(), target) {
        (DataType::Null, _) | (_, DataType::Null) => Ok(new_null_array(target, stored.len())),
        (from, DataType::Timestamp(_, zone)) if from != target => {
            let ticks = cast_with_options(stored, &DataType::Int64, &checked)?;
            let ticks = ticks.as_primitive::<Int64Type>();
            let times = |factor: i64| {
                ticks.try_unary::<_, TimestampMicrosecondType, _>(|ticks| {
                    let overflow =
                        || ArrowError::CastError(format!("{ticks} is too large for {from}"));
                    ticks.checked_mul(factor).ok_or_else(overflow)
                })
            };
            let microseconds = match from {
                DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                    ticks.unary(|ticks| ticks.div_euclid(1000))
                }
                DataType::Timestamp(TimeUnit::Microsecond, _) => ticks.reinterpret_cast(),
                DataType::Timestamp(TimeUnit::Millisecond, _) => times(1000)?,
                DataType::Timestamp(TimeUnit::Second, _) => times(1_000_000)?,
                _ => times(86_400_000_000)?,
            };
            Ok(Arc::new(microseconds.with_timezone_opt(zone.clone())))
        }
        (from, _) if from == target => Ok(with_positive_nan(Arc::clone(stored))),
        _ => Ok(with_positive_nan(cast_with_options(
            stored, target, &checked,
        )?)),
    }
}
