//! From a column as one file holds it to the column as the table defines it today.

use std::sync::Arc;

use alluvium_log::{ColumnMappingMode, DataType as DeltaType, StructField};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast, cast_with_options, is_null, nullif, or_kleene};
use arrow::datatypes::{
    DataType, FieldRef, Fields, Int64Type, IntervalUnit, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet_variant_compute::{VariantArray, unshred_variant};

use super::calendar::{Calendar, Rebase};
use crate::leaves::spanned;
use crate::nan::with_positive_nan;
use crate::scan::text::TextDecoder;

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

/// What gives one file's values their meaning, apart from their types.
pub(super) struct Conventions<'a> {
    pub mapping: ColumnMappingMode,
    pub calendar: Calendar,
    pub text: &'a TextDecoder,
}

#[derive(Debug, Clone)]
pub(super) enum Conversion {
    Primitive,
    Rebased(Rebase),
    /// Strings that the file does not mark as such.
    Text(Box<TextDecoder>),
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
        file: &Conventions,
    ) -> Option<Self> {
        let nested = |stored: &FieldRef, table_type, target: &FieldRef| {
            Self::plan(stored.data_type(), table_type, target.data_type(), file)
        };
        match (stored, table_type, target) {
            (DataType::Null, ..) | (.., DataType::Null) => Some(Self::Primitive),
            (DataType::Struct(_), DeltaType::Variant, _) => Some(Self::Variant),
            (DataType::Struct(stored), DeltaType::Struct(table_type), DataType::Struct(target)) => {
                let child = |(field, target)| match find_field(stored, field, file.mapping) {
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
            _ if !is_readable_as(stored, target) => None,
            _ if stored.is_binary() && target.is_string() => {
                Some(Self::Text(Box::new(file.text.clone())))
            }
            _ => {
                let rebase = file.calendar.rebase(stored, target);
                Some(rebase.map_or(Self::Primitive, Self::Rebased))
            }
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
                let items =
                    items.apply(&spanned(list.values(), list.offsets()), item.data_type())?;
                Arc::new(ListArray::try_new(
                    Arc::clone(item),
                    from_zero(list.offsets()),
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
                let columns = parts.map(|((part, stored), field)| {
                    part.apply(&spanned(stored, map.offsets()), field.data_type())
                });
                let columns = columns.collect::<Result<_, _>>()?;
                let entries = StructArray::try_new(fields, columns, None)?;
                let offsets = from_zero(map.offsets());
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
            (Self::Rebased(days @ Rebase::Days), _) => {
                convert_primitive(&days.apply(Arc::clone(stored)), target)?
            }
            (Self::Rebased(instants), _) => instants.apply(convert_primitive(stored, target)?),
            (Self::Text(text), _) => text.decode(stored, target)?,
            _ => convert_primitive(stored, target)?,
        })
    }

    /// Converts the least and greatest values of some containers. Null is a bound that is unknown.
    pub fn apply_to_bounds(
        &self,
        min: ArrayRef,
        max: ArrayRef,
        target: &DataType,
    ) -> Result<[ArrayRef; 2], ArrowError> {
        Ok(match self {
            // A bound may be cut in the middle of a character, and then becomes null.
            Self::Text(_) => [cast(&min, target)?, cast(&max, target)?],
            // Rebasing does not keep the order of old values, and leaves the others as they are.
            Self::Rebased(rebase) => {
                let is_old = match rebase {
                    Rebase::Days => rebase.is_old(&min),
                    Rebase::Instants(_) => rebase.is_old(&convert_primitive(&min, target)?),
                };
                let unknown = or_kleene(&is_old, &is_null(&min)?)?;
                let convert =
                    |bound: ArrayRef| convert_primitive(&nullif(&bound, &unknown)?, target);
                [convert(min)?, convert(max)?]
            }
            _ => [self.apply(&min, target)?, self.apply(&max, target)?],
        })
    }
}

/// The offsets into the values that `offsets` [span](spanned). A slice converts only those.
fn from_zero(offsets: &OffsetBuffer<i32>) -> OffsetBuffer<i32> {
    match offsets[0] {
        0 => offsets.clone(),
        _ => OffsetBuffer::from_lengths(offsets.lengths()),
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
        (DataType::Int64, DataType::Duration(TimeUnit::Microsecond))
        | (DataType::Int32, DataType::Interval(IntervalUnit::YearMonth)) => true,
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
