//! `schema_of_json`: the type that Spark infers for a JSON value.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::logical_expr::lit;
use itertools::Itertools;

use super::tree::Json;
use crate::error::invalid_value;
use crate::functions::{Function, scalar};

pub(super) const FUNCTIONS: &[Function] = &[scalar(&["schema_of_json"], 1..=1, |call| {
    let text = call.constant_text(0)?;
    let malformed = || {
        invalid_value(
            "MALFORMED_RECORD_IN_PARSING",
            "`schema_of_json` takes valid JSON.",
        )
    };
    Ok(lit(Shape::of(
        &Json::parse(&text, false).ok_or_else(malformed)?,
    )
    .to_string()))
})];

#[derive(PartialEq)]
enum Shape {
    Unknown,
    Boolean,
    BigInt,
    Decimal { digits: usize },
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

    fn merge(self, other: Self) -> Self {
        use Shape::*;
        match (self, other) {
            (Unknown, shape) | (shape, Unknown) => shape,
            (left, right) if left == right => left,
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

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown | Self::String => f.write_str("STRING"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Decimal { digits } => write!(f, "DECIMAL({digits},0)"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|(name, shape)| format!("{}: {shape}", identifier(name)));
                write!(f, "STRUCT<{}>", fields.format(", "))
            }
        }
    }
}

fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain {
        name.into()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}
