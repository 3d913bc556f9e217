//! Casts from a variant.

use std::collections::HashMap;

use alluvium_error::bail;
use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Fields};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use parquet_variant::Variant;

use super::{encode, read_variants, variants, write_variant};
use crate::cast::Caster;
use crate::columns::output::{NOTHING, Rows, collect, element_type, gather, structs};
use crate::time_zone::Tz;
use crate::types::{MAX_PRECISION, is_complex, is_variant, map_types, type_name};

/// `CAST`, or if `lenient` `TRY_CAST`, of variants.
pub(crate) fn from_variant(
    array: &ArrayRef,
    to: &DataType,
    lenient: bool,
    zone: Tz,
) -> Result<ArrayRef> {
    Converter { zone, lenient }.column(&read_variants(array)?, to)
}

/// The value of a variant that is no array or object, in the widest type of its kind.
pub(crate) fn atom(variant: &Variant) -> ScalarValue {
    let instant = |micros| ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into()));
    let local = |micros| ScalarValue::TimestampMicrosecond(Some(micros), None);
    let decimal = |mut unscaled: i128, mut scale: u8| {
        while scale > 0 && unscaled % 10 == 0 {
            (unscaled, scale) = (unscaled / 10, scale - 1);
        }
        ScalarValue::Decimal128(Some(unscaled), MAX_PRECISION, scale as i8)
    };
    match variant {
        Variant::Null | Variant::List(_) | Variant::Object(_) => ScalarValue::Null,
        Variant::BooleanTrue => true.into(),
        Variant::BooleanFalse => false.into(),
        Variant::Int8(_) | Variant::Int16(_) | Variant::Int32(_) | Variant::Int64(_) => {
            variant.as_int64().into()
        }
        Variant::Decimal4(value) => decimal(value.integer().into(), value.scale()),
        Variant::Decimal8(value) => decimal(value.integer().into(), value.scale()),
        Variant::Decimal16(value) => decimal(value.integer(), value.scale()),
        Variant::Float(value) => (*value).into(),
        Variant::Double(value) => (*value).into(),
        Variant::String(_) | Variant::ShortString(_) => variant.as_string().into(),
        Variant::Uuid(value) => value.to_string().into(),
        Variant::Time(value) => value.to_string().into(),
        Variant::Binary(bytes) => ScalarValue::Binary(Some(bytes.to_vec())),
        Variant::Date(date) => ScalarValue::Date32(Some(date.to_epoch_days())),
        Variant::TimestampMicros(time) | Variant::TimestampNanos(time) => {
            instant(time.timestamp_micros())
        }
        Variant::TimestampNtzMicros(time) | Variant::TimestampNtzNanos(time) => {
            local(time.and_utc().timestamp_micros())
        }
    }
}

type Values<'a> = [Option<Variant<'a, 'a>>];

pub(crate) struct Converter {
    pub zone: Tz,
    pub lenient: bool,
}

impl Converter {
    /// The conversions give null for what does not convert, so new nulls are failures.
    pub fn column(&self, values: &Values, to: &DataType) -> Result<ArrayRef> {
        let column = match to {
            _ if is_variant(to) => variants(
                values
                    .iter()
                    .map(|value| value.clone().map(encode).transpose()),
            ),
            DataType::Struct(fields) if is_complex(to) => self.structs(values, fields, to),
            DataType::List(_) | DataType::Map(..) => self.collections(values, to),
            _ => self.atoms(values, to),
        }?;
        let failed = values
            .iter()
            .enumerate()
            .filter(|(row, _)| !self.lenient && column.is_null(*row));
        match failed
            .filter_map(|(_, value)| value.as_ref())
            .find(|value| !matches!(value, Variant::Null))
        {
            Some(value) => {
                let (value, to) = (self.json(value)?, type_name(to));
                bail!(
                    INVALID_VARIANT_CAST,
                    "The variant {value:.200} is not a valid {to}. Use `try_variant_get` to get \
                     NULL instead."
                )
            }
            None => Ok(column),
        }
    }

    fn json(&self, variant: &Variant) -> Result<String> {
        let mut text = String::new();
        write_variant(&mut text, variant, self.zone)?;
        Ok(text)
    }

    fn structs(&self, values: &Values, fields: &Fields, to: &DataType) -> Result<ArrayRef> {
        let columns = fields.iter().map(|field| {
            let members = values
                .iter()
                .map(|value| value.as_ref()?.get_object_field(field.name()));
            self.column(&members.collect::<Vec<_>>(), field.data_type())
        });
        let is_object = values
            .iter()
            .map(|value| matches!(value, Some(Variant::Object(_))));
        structs(
            columns.collect::<Result<_>>()?,
            Some(is_object.collect()),
            values.len(),
            to,
        )
    }

    fn collections(&self, values: &Values, to: &DataType) -> Result<ArrayRef> {
        let (entry, types) = (element_type(to)?, map_types(to));
        let (mut rows, mut keys, mut members) =
            (Rows::with_capacity(values.len()), Vec::new(), Vec::new());
        for value in values {
            match (value, types) {
                (Some(Variant::List(list)), None) => members.extend(list.iter().map(Some)),
                (Some(Variant::Object(object)), Some(_)) => {
                    keys.extend(object.iter().map(|(name, _)| name));
                    members.extend(object.iter().map(|(_, value)| Some(value)));
                }
                _ => {
                    rows.push_null();
                    continue;
                }
            }
            rows.push(members.len())?;
        }
        let elements = match types {
            Some((key, value)) => structs(
                vec![collect(keys, key)?, self.column(&members, value)?],
                None,
                members.len(),
                entry,
            )?,
            None => self.column(&members, entry)?,
        };
        rows.nest(elements, to)
    }

    /// Casts the values of each kind together.
    fn atoms(&self, values: &Values, to: &DataType) -> Result<ArrayRef> {
        let mut kinds: HashMap<DataType, Vec<(usize, ScalarValue)>> = HashMap::new();
        for (row, variant) in values.iter().enumerate() {
            let value = match variant {
                Some(nested @ (Variant::List(_) | Variant::Object(_))) if to.is_string() => {
                    self.json(nested)?.into()
                }
                Some(other) => atom(other),
                None => continue,
            };
            kinds
                .entry(value.data_type())
                .or_default()
                .push((row, value));
        }
        let caster = Caster::lenient(self.zone);
        let (mut sources, mut picks) = (vec![new_null_array(to, 0)], vec![NOTHING; values.len()]);
        for (_, values) in kinds
            .into_iter()
            .filter(|(kind, _)| caster.check(kind, to).is_ok())
        {
            for (index, (row, _)) in values.iter().enumerate() {
                picks[*row] = (sources.len(), index);
            }
            let values = ScalarValue::iter_to_array(values.into_iter().map(|(_, value)| value))?;
            sources.push(caster.cast(&values, to)?);
        }
        gather(&sources, picks)
    }
}
