//! `schema_of_json`: the type that Spark infers for a JSON value.

use std::collections::BTreeMap;
use std::fmt;

use alluvium_error::err;
use alluvium_sql::quote_identifier;
use arrow::datatypes::DataType;
use datafusion::logical_expr::lit;
use itertools::Itertools;

use super::tree::Json;
use crate::functions::{Function, scalar};
use crate::types::{array_of, struct_of};

pub(super) const FUNCTIONS: &[Function] = &[scalar(&["schema_of_json"], 1..=1, |call| {
    let text = call.constant_text(0)?;
    let malformed = || {
        err!(
            MALFORMED_RECORD_IN_PARSING,
            "`schema_of_json` takes valid JSON."
        )
    };
    Ok(lit(Shape::of(
        &Json::parse(&text, false)
            .filter(Json::can_be_typed)
            .ok_or_else(malformed)?,
    )
    .to_string()))
})];

/// The type that holds some JSON values.
#[derive(PartialEq)]
pub enum Shape {
    Unknown,
    Boolean,
    BigInt,
    Decimal {
        digits: usize,
    },
    /// Whole numbers of which a double would round some. Only files have it, where Spark rounds.
    Precise(Box<Shape>),
    Double,
    String,
    Array(Box<Shape>),
    Struct(BTreeMap<String, Shape>),
}

impl Shape {
    fn of(value: &Json) -> Self {
        match value {
            Json::Null => Self::Unknown,
            Json::Boolean(_) => Self::Boolean,
            Json::Integer(digits) if digits.parse::<i64>().is_ok() => Self::BigInt,
            Json::Integer(digits) => match digits.trim_start_matches('-').len() {
                digits @ ..=38 => Self::Decimal { digits },
                _ => Self::Double,
            },
            Json::Real(_) => Self::Double,
            Json::String(_) => Self::String,
            Json::Array(items) => Self::Array(
                items
                    .iter()
                    .map(Self::of)
                    .fold(Self::Unknown, Self::merge)
                    .into(),
            ),
            Json::Object(fields) => Self::with_fields(
                BTreeMap::new(),
                fields
                    .iter()
                    .map(|(name, value)| (name.to_string(), Self::of(value))),
            ),
        }
    }

    fn with_fields(
        mut fields: BTreeMap<String, Self>,
        more: impl IntoIterator<Item = (String, Self)>,
    ) -> Self {
        for (name, shape) in more {
            let known = fields.remove(&name).unwrap_or(Self::Unknown);
            fields.insert(name, known.merge(shape));
        }
        Self::Struct(fields)
    }

    /// Widens this to hold `value` too. Most values of a file change nothing, and cost no allocation.
    pub fn observe(&mut self, value: &Json) {
        let found = match (&mut *self, value) {
            (Self::Array(element), Json::Array(items)) => {
                return items.iter().for_each(|item| element.observe(item));
            }
            (Self::Struct(fields), Json::Object(members)) => {
                return members.iter().for_each(|(name, value)| {
                    match fields.get_mut(name.as_ref()) {
                        Some(field) => field.observe(value),
                        None => fields
                            .entry(name.to_string())
                            .or_insert(Self::Unknown)
                            .observe(value),
                    }
                });
            }
            (Self::Unknown, Json::Array(_)) => {
                *self = Self::Array(Self::Unknown.into());
                return self.observe(value);
            }
            (Self::Unknown, Json::Object(_)) => {
                *self = Self::Struct(BTreeMap::new());
                return self.observe(value);
            }
            (_, Json::Integer(digits)) if !fits_double(digits) => match Self::of(value) {
                Self::Double => Self::String,
                whole => Self::Precise(whole.into()),
            },
            _ => Self::of(value),
        };
        *self = std::mem::replace(self, Self::Unknown).merge(found);
    }

    /// An object that never has a member is kept as its text, since no table holds an empty struct.
    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::BigInt => DataType::Int64,
            Self::Decimal { digits } => DataType::Decimal128(*digits as u8, 0),
            Self::Precise(whole) => whole.arrow_type(),
            Self::Double => DataType::Float64,
            Self::Array(element) => array_of(&element.arrow_type()),
            Self::Struct(fields) if !fields.is_empty() => {
                let types: Vec<_> = fields.values().map(Self::arrow_type).collect();
                struct_of(fields.keys().map(String::as_str).zip(&types))
            }
            Self::Unknown | Self::String | Self::Struct(_) => DataType::Utf8,
        }
    }

    pub fn merge(self, other: Self) -> Self {
        use Shape::*;
        match (self, other) {
            (Unknown, shape) | (shape, Unknown) => shape,
            (left, right) if left == right => left,
            (Precise(left), Precise(right)) => Precise(left.merge(*right).into()),
            (Precise(precise), whole @ (BigInt | Decimal { .. }))
            | (whole @ (BigInt | Decimal { .. }), Precise(precise)) => {
                Precise(precise.merge(whole).into())
            }
            (Double, BigInt | Decimal { .. }) | (BigInt | Decimal { .. }, Double) => Double,
            (Decimal { digits }, BigInt) | (BigInt, Decimal { digits }) => Decimal {
                digits: digits.max(20),
            },
            (Decimal { digits }, Decimal { digits: other }) => Decimal {
                digits: digits.max(other),
            },
            (Array(left), Array(right)) => Array(left.merge(*right).into()),
            (Struct(left), Struct(right)) => Self::with_fields(left, right),
            _ => String,
        }
    }
}

fn fits_double(digits: &str) -> bool {
    digits.len() <= 15
        || digits
            .parse::<i128>()
            .is_ok_and(|whole| whole as f64 as i128 == whole)
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown | Self::String => f.write_str("STRING"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Decimal { digits } => write!(f, "DECIMAL({digits},0)"),
            Self::Precise(whole) => whole.fmt(f),
            Self::Double => f.write_str("DOUBLE"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|(name, shape)| format!("{}: {shape}", quote_identifier(name)));
                write!(f, "STRUCT<{}>", fields.format(", "))
            }
        }
    }
}
