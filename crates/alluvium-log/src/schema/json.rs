//! The JSON form of a schema, as in a metadata action's `schemaString` (PROTOCOL.md,
//! "Schema Serialization Format").

use std::fmt::Display;

use alluvium_error::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{DataType, Stored, StructField, StructType};
use crate::errors;

const SIMPLE_TYPES: [(&str, DataType); 14] = [
    ("boolean", DataType::Boolean),
    ("byte", DataType::Byte),
    ("short", DataType::Short),
    ("integer", DataType::Integer),
    ("long", DataType::Long),
    ("float", DataType::Float),
    ("double", DataType::Double),
    ("string", DataType::String),
    ("binary", DataType::Binary),
    ("date", DataType::Date),
    ("timestamp", DataType::Timestamp),
    ("timestamp_ntz", DataType::TimestampNtz),
    ("variant", DataType::Variant),
    ("void", DataType::Void),
];

impl StructType {
    pub fn from_json(text: &str) -> Result<Self> {
        let json = serde_json::from_str(text).map_err(|error| invalid(error.to_string()))?;
        parse_struct(&json)
    }
}

impl DataType {
    /// A decimal type, if Delta has one of this precision and scale.
    pub fn decimal(precision: u8, scale: u8) -> Option<Self> {
        ((1..=38).contains(&precision) && scale <= precision)
            .then_some(Self::Decimal(precision, scale))
    }

    pub(super) fn from_json(json: &Value) -> Result<Self> {
        if let Some(name) = json.as_str() {
            return parse_name(name).ok_or_else(|| errors::unsupported_type(name));
        }
        let child = |key| Self::from_json(member(json, key)?);
        match member(json, "type")?.as_str() {
            Some("struct") => parse_struct(json).map(Self::Struct),
            Some("array") => Ok(Self::array(
                child("elementType")?,
                allows_null(json, "containsNull")?,
            )),
            Some("map") => Ok(Self::map(
                child("keyType")?,
                child("valueType")?,
                allows_null(json, "valueContainsNull")?,
            )),
            // Spark stores a user-defined type as its underlying SQL type.
            Some("udt") => child("sqlType").map(Self::into_user_type),
            _ => Err(errors::unsupported_type(&json["type"])),
        }
    }
}

fn parse_name(name: &str) -> Option<DataType> {
    if let Some((_, simple)) = SIMPLE_TYPES.into_iter().find(|(known, _)| *known == name) {
        return Some(simple);
    }
    let arguments = |prefix| name.strip_prefix(prefix)?.strip_suffix(')');
    match name {
        "null" => Some(DataType::Void),
        "decimal" => DataType::decimal(10, 0),
        _ if name.starts_with("interval") => {
            super::IntervalType::parse(name).map(DataType::Interval)
        }
        _ => {
            let (precision, scale) = arguments("decimal(")?.split_once(',')?;
            DataType::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
        }
    }
}

fn parse_struct(json: &Value) -> Result<StructType> {
    let fields = member(json, "fields")?.as_array();
    let fields = fields.ok_or_else(|| invalid("`fields` is not a list"))?;
    Ok(StructType {
        fields: fields.iter().map(parse_field).collect::<Result<_>>()?,
    })
}

fn parse_field(json: &Value) -> Result<StructField> {
    let name = member(json, "name")?.as_str();
    Ok(StructField {
        name: name
            .ok_or_else(|| invalid("a field's name is not a string"))?
            .to_owned(),
        data_type: DataType::from_json(member(json, "type")?)?,
        nullable: allows_null(json, "nullable")?,
        metadata: match &json["metadata"] {
            Value::Object(metadata) => metadata.clone(),
            Value::Null => Default::default(),
            _ => return Err(invalid("a field's metadata is not an object")),
        },
        stored: Stored::of(json),
    })
}

fn member<'a>(json: &'a Value, key: &str) -> Result<&'a Value> {
    json.get(key)
        .ok_or_else(|| invalid(format!("`{key}` is missing")))
}

fn allows_null(json: &Value, key: &str) -> Result<bool> {
    match json.get(key) {
        None => Ok(true),
        Some(flag) => flag
            .as_bool()
            .ok_or_else(|| invalid(format!("`{key}` is not a boolean"))),
    }
}

fn invalid(reason: impl Display) -> Error {
    errors::invalid_schema(&reason)
}

impl Serialize for DataType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Array(array) => array.serialize(serializer),
            Self::Map(map) => map.serialize(serializer),
            Self::Struct(inner) => inner.serialize(serializer),
            Self::Interval(interval) => interval.name().serialize(serializer),
            Self::Decimal(precision, scale) => {
                serializer.collect_str(&format_args!("decimal({precision},{scale})"))
            }
            simple => {
                let entry = SIMPLE_TYPES.into_iter().find(|(_, known)| known == simple);
                entry.map(|(name, _)| name).serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for DataType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for StructType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_struct(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
