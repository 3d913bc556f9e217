//! Casts to a variant.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use chrono::{DateTime, NaiveDate};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt};

use super::{malformed, read_variant, variants};
use crate::columns::input::{At, Column, Span, Value};
use crate::errors::unsupported;
use crate::types::{is_complex, is_variant, type_name};

/// Each value as a variant, and a null for a null.
pub(crate) fn to_variant(array: &ArrayRef) -> Result<ArrayRef> {
    let present = Column::<At>::new(array)?;
    variants((0..array.len()).map(|row| {
        let mut builder = VariantBuilder::new();
        let built = present.get(row).map(|_| {
            append_value(array, row, &mut builder)?;
            builder.try_finish().map_err(malformed)
        });
        built.transpose()
    }))
}

fn append_value(array: &ArrayRef, row: usize, builder: &mut impl VariantBuilderExt) -> Result<()> {
    match array.data_type() {
        _ if array.is_null(row) => builder.append_value(Variant::Null),
        other if is_variant(other) => {
            builder.append_value(read_variant(array, row)?.unwrap_or(Variant::Null))
        }
        DataType::List(_) => {
            let mut list = builder.try_new_list()?;
            for index in Span::read(&Span::open(array)?, row) {
                append_value(array.as_list::<i32>().values(), index, &mut list)?;
            }
            list.finish();
        }
        DataType::Map(..) => {
            let (map, mut object) = (array.as_map(), builder.try_new_object()?);
            let keys = <&str>::open(map.keys())?;
            for index in Span::read(&map.offsets(), row) {
                append_value(
                    map.values(),
                    index,
                    &mut ObjectFieldBuilder::new(<&str>::read(&keys, index), &mut object),
                )?;
            }
            object.finish();
        }
        record @ DataType::Struct(fields) if is_complex(record) => {
            let mut object = builder.try_new_object()?;
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                append_value(
                    column,
                    row,
                    &mut ObjectFieldBuilder::new(field.name(), &mut object),
                )?;
            }
            object.finish();
        }
        other => {
            let refused = || unsupported(format!("A variant of this {}", type_name(other)));
            builder.append_value(
                from_atom(&ScalarValue::try_from_array(array, row)?).ok_or_else(refused)?,
            );
        }
    }
    Ok(())
}

fn from_atom(value: &ScalarValue) -> Option<Variant<'_, '_>> {
    use ScalarValue::*;
    Some(match value {
        Null => Variant::Null,
        Boolean(value) => (*value)?.into(),
        Int8(value) => (*value)?.into(),
        Int16(value) => integer((*value)?.into()),
        Int32(value) => integer((*value)?.into()),
        Int64(value) => integer((*value)?),
        Float32(value) => (*value)?.into(),
        Float64(value) => (*value)?.into(),
        Decimal128(value, _, scale) => decimal((*value)?, *scale)?,
        Binary(bytes) => bytes.as_deref()?.into(),
        Date32(days) => NaiveDate::from_epoch_days((*days)?)?.into(),
        TimestampMicrosecond(time, zone) => {
            let time = DateTime::from_timestamp_micros((*time)?)?;
            if zone.is_some() {
                Variant::TimestampMicros(time)
            } else {
                Variant::TimestampNtzMicros(time.naive_utc())
            }
        }
        other => other.try_as_str()??.into(),
    })
}

pub(crate) fn integer(value: i64) -> Variant<'static, 'static> {
    let narrow = i8::try_from(value)
        .map(Variant::from)
        .or(i16::try_from(value).map(Variant::from));
    narrow
        .or(i32::try_from(value).map(Variant::from))
        .unwrap_or(value.into())
}

pub(crate) fn decimal(unscaled: i128, scale: i8) -> Option<Variant<'static, 'static>> {
    let scale = u8::try_from(scale).ok()?;
    let small = i32::try_from(unscaled)
        .ok()
        .and_then(|value| (value, scale).try_into().ok());
    let medium = || (i64::try_from(unscaled).ok()?, scale).try_into().ok();
    small
        .or_else(medium)
        .or_else(|| (unscaled, scale).try_into().ok())
}
