//! Making variants from JSON and from other values, and writing them as JSON.

use std::fmt::{self, Write};

use alluvium_error::{bail, err};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use base64::Engine;
use chrono::{DateTime, NaiveDate};
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt};

use super::read::has_string_keys;
use super::tree::{Json, Quoted, write_all, write_real};
use super::variant_cast::atom;
use crate::cast::format::{write_date, write_datetime, write_decimal};
use crate::cast::parse::Digits;
use crate::errors::unsupported;
use crate::functions::input::{At, Column, Span, Value};
use crate::functions::output::{collect, structs};
use crate::functions::text::encoding::BASE64;
use crate::functions::{BINARY, BOOLEAN, Call, Function, STRING, scalar};
use crate::time_zone::Tz;
use crate::types::{is_complex, is_variant, type_name, variant};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["parse_json"], 1..=1, parse_json),
    scalar(&["try_parse_json"], 1..=1, parse_json),
    scalar(&["to_variant_object"], 1..=1, |call| {
        if !is_complex(&call.type_of(0)) || !has_string_keys(&call.type_of(0)) {
            return Err(call.wrong_type(0, "a struct, an array, or a map with strings as keys"));
        }
        call.returns(variant(), |input| to_variant(&input.args[0]))
    }),
    scalar(&["is_variant_null"], 1..=1, |call| {
        call.cast(&[variant()])?.returns(BOOLEAN, |input| {
            let variants = read_variants(&input.args[0])?;
            collect(
                variants
                    .iter()
                    .map(|value| matches!(value, Some(Variant::Null))),
                &BOOLEAN,
            )
        })
    }),
];

/// A variant's metadata and value.
pub(super) type Encoded = (Vec<u8>, Vec<u8>);

pub(super) fn variants(rows: impl Iterator<Item = Result<Option<Encoded>>>) -> Result<ArrayRef> {
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let metadata = collect(
        rows.iter().map(|row| Some(row.as_ref()?.0.as_slice())),
        &BINARY,
    )?;
    let values = collect(
        rows.iter().map(|row| Some(row.as_ref()?.1.as_slice())),
        &BINARY,
    )?;
    let nulls = values.nulls().cloned();
    structs(vec![metadata, values], nulls, rows.len(), &variant())
}

pub(super) fn read_variants(array: &ArrayRef) -> Result<Vec<Option<Variant<'_, '_>>>> {
    (0..array.len())
        .map(|row| read_variant(array, row))
        .collect()
}

/// Checks all of the bytes, so that walking the variant cannot panic.
fn read_variant(array: &ArrayRef, row: usize) -> Result<Option<Variant<'_, '_>>> {
    let [metadata, value] =
        [0, 1].map(|part| array.as_struct().column(part).as_binary::<i32>().value(row));
    let variant = array
        .is_valid(row)
        .then(|| Variant::try_new(metadata, value));
    variant.transpose().map_err(malformed)
}

fn malformed(error: impl fmt::Display) -> DataFusionError {
    err!(MALFORMED_VARIANT, "A variant is not valid: {error}").into()
}

pub(super) fn encode(variant: Variant) -> Result<Encoded> {
    VariantBuilder::new()
        .try_with_value(variant)
        .and_then(VariantBuilder::try_finish)
        .map_err(malformed)
}

fn parse_json(call: Call) -> Result<Expr> {
    call.cast(&[STRING])?.checked(variant(), |input| {
        variants(input.iter::<&str>()?.map(|text| {
            let parsed = text.and_then(|text| json_to_variant(&Json::parse(text, true)?));
            match text {
                Some(text) if parsed.is_none() && !input.lenient => {
                    bail!(
                        MALFORMED_RECORD_IN_PARSING,
                        "'{text:.200}' is not JSON with distinct keys and at most 200 levels. Use \
                         `try_parse_json` to get NULL instead."
                    )
                }
                _ => Ok(parsed),
            }
        }))
    })
}

/// `None` if it is too deep, or if an object has a key twice.
pub(super) fn json_to_variant(json: &Json) -> Option<Encoded> {
    let mut builder = VariantBuilder::new();
    append_json(Some(json).filter(|json| json.can_be_typed())?, &mut builder)?;
    builder.try_finish().ok()
}

fn append_json(json: &Json, builder: &mut impl VariantBuilderExt) -> Option<()> {
    match json {
        Json::Null => builder.append_value(Variant::Null),
        Json::Boolean(value) => builder.append_value(*value),
        Json::Integer(digits) if let Ok(value) = digits.parse() => {
            builder.append_value(integer(value))
        }
        Json::Integer(digits) | Json::Real(digits) => builder.append_value(number(digits)?),
        Json::String(text) => builder.append_value(text.as_ref()),
        Json::Array(items) => {
            let mut list = builder.try_new_list().ok()?;
            items
                .iter()
                .try_for_each(|item| append_json(item, &mut list))?;
            list.finish();
        }
        Json::Object(fields) => {
            let is_valid = fields.iter().map(|(name, _)| name).all_unique();
            let mut object = builder.try_new_object().ok().filter(|_| is_valid)?;
            for (name, value) in fields {
                append_json(value, &mut ObjectFieldBuilder::new(name, &mut object))?;
            }
            object.finish();
        }
    }
    Some(())
}

fn integer(value: i64) -> Variant<'static, 'static> {
    let narrow = i8::try_from(value)
        .map(Variant::from)
        .or(i16::try_from(value).map(Variant::from));
    narrow
        .or(i32::try_from(value).map(Variant::from))
        .unwrap_or(value.into())
}

fn decimal(unscaled: i128, scale: i8) -> Option<Variant<'static, 'static>> {
    let scale = u8::try_from(scale).ok()?;
    let small = i32::try_from(unscaled)
        .ok()
        .and_then(|value| (value, scale).try_into().ok());
    let medium = || (i64::try_from(unscaled).ok()?, scale).try_into().ok();
    small
        .or_else(medium)
        .or_else(|| (unscaled, scale).try_into().ok())
}

/// A decimal, unless it has an exponent or more than 38 digits.
fn number(text: &str) -> Option<Variant<'static, 'static>> {
    let exact = || {
        let digits = Digits::parse(text).filter(|_| !text.contains(['e', 'E']))?;
        let scale = digits.fraction.len().try_into().ok()?;
        decimal(digits.unscaled(scale)?, scale)
    };
    exact().or_else(|| text.parse::<f64>().ok().map(Variant::from))
}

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

pub(super) fn write_variant(out: &mut String, variant: &Variant, zone: Tz) -> fmt::Result {
    let quoted = |out: &mut String, write: &dyn Fn(&mut String) -> fmt::Result| {
        out.push('"');
        write(out)?;
        out.write_char('"')
    };
    match (variant, atom(variant)) {
        (Variant::List(list), _) => write_all(out, ['[', ']'], list.iter(), |out, item| {
            write_variant(out, &item, zone)
        }),
        (Variant::Object(object), _) => {
            write_all(out, ['{', '}'], object.iter(), |out, (name, value)| {
                write!(out, "{}:", Quoted(name))?;
                write_variant(out, &value, zone)
            })
        }
        (_, ScalarValue::Null) => out.write_str("null"),
        (_, ScalarValue::Float32(Some(value))) => write_real(out, value),
        (_, ScalarValue::Float64(Some(value))) => write_real(out, value),
        (_, ScalarValue::Decimal128(Some(value), _, scale)) => write_decimal(out, value, scale),
        (_, ScalarValue::Utf8(Some(text))) => write!(out, "{}", Quoted(&text)),
        (_, ScalarValue::Binary(Some(bytes))) => write!(out, "\"{}\"", BASE64.encode(bytes)),
        (_, ScalarValue::Date32(Some(days))) => quoted(out, &|out| write_date(out, days)),
        (_, ScalarValue::TimestampMicrosecond(Some(time), None)) => {
            quoted(out, &|out| write_datetime(out, time))
        }
        (_, ScalarValue::TimestampMicrosecond(Some(time), _)) => quoted(out, &|out| {
            let minutes = zone.offset_at(time) / 60;
            write_datetime(out, zone.to_local(time))?;
            write!(
                out,
                "{}{:02}:{:02}",
                if minutes < 0 { '-' } else { '+' },
                minutes.abs() / 60,
                minutes.abs() % 60
            )
        }),
        (_, integer_or_boolean) => write!(out, "{integer_or_boolean}"),
    }
}
