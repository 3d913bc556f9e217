//! Literals and parameters.

use alluvium_error::{Error, class, err};
use alluvium_sql::SqlType;
use alluvium_sql::ast::{self, Value};
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::error::Result;

use super::scope::Scope;
use crate::cast::cast_arg;
use crate::cast::interval::{parse_fields, parse_units};
use crate::cast::parse::{self, Digits};
use crate::errors::unsupported;
use crate::types::{Arg, MAX_PRECISION, arrow_type, canonical};

impl Scope<'_> {
    pub fn literal(&self, value: &Value) -> Result<Arg> {
        Ok(Arg::literal(match value {
            Value::Null => ScalarValue::Null,
            Value::Boolean(value) => (*value).into(),
            Value::Number(text, _) => number(text)?,
            Value::SingleQuotedString(text) => text.as_str().into(),
            Value::HexStringLiteral(digits) => {
                let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
                ScalarValue::Binary((0..digits.len()).step_by(2).map(byte).collect())
            }
            Value::Placeholder(marker) => return self.parameter(marker),
            other => return Err(unsupported(format!("The literal {other}"))),
        }))
    }

    fn parameter(&self, marker: &str) -> Result<Arg> {
        let parameters = &self.binder.env.parameters;
        if let Some(probe) = parameters.probes.get(marker) {
            return Ok(probe.to_arg());
        }
        let value = match marker.split_at(1) {
            (":", name) => parameters.named.get(name),
            (_, position) => (position.parse::<usize>().ok())
                .and_then(|position| parameters.positional.get(position.checked_sub(1)?)),
        };
        let message = || format!("No value was given for the parameter {marker}.");
        let value = value.ok_or_else(|| Error::new(class::UNBOUND_SQL_PARAMETER, message()))?;
        let layout = canonical(&value.data_type());
        let value = match value {
            _ if matches!(layout, DataType::Decimal256(..) | DataType::Union(..)) => {
                return Err(unsupported(format!("A parameter of the type {layout}")));
            }
            // Arrow would order a NaN with a sign below every number.
            ScalarValue::Float32(Some(value)) if value.is_nan() => f32::NAN.into(),
            ScalarValue::Float64(Some(value)) if value.is_nan() => f64::NAN.into(),
            value => value.clone(),
        };
        cast_arg(Arg::literal(value), &layout, self.zone())
    }

    /// The two operands of arithmetic or a comparison.
    pub fn operands(&self, left: &ast::Expr, right: &ast::Expr) -> Result<[Arg; 2]> {
        let (first, second) = (self.bind(left)?, self.bind(right)?);
        let first = narrowed(left, first, &second.data_type);
        let second = narrowed(right, second, &first.data_type);
        Ok([first, second])
    }

    /// The operand that `other` is compared with.
    pub fn operand_beside(&self, other: &Arg, operand: &ast::Expr) -> Result<Arg> {
        Ok(narrowed(operand, self.bind(operand)?, &other.data_type))
    }

    /// `DATE '2024-01-31'` and its kin.
    pub fn typed_literal(&self, literal: &ast::TypedString) -> Result<Arg> {
        let sql_type = SqlType::try_from(&literal.data_type)?;
        let text = literal.value.clone().into_string().unwrap_or_default();
        let to = arrow_type(&sql_type)?;
        let value = self.named_time(Arg::literal(text.as_str()), &to)?;
        let value = cast_arg(value, &to, self.zone())?;
        let names_zone = parse::datetime(&text).is_some_and(|(_, zone)| zone.is_some());
        if value.as_literal().is_none() || (sql_type == SqlType::TimestampNtz && names_zone) {
            return Err(invalid_literal(&sql_type.to_string(), &text));
        }
        Ok(value)
    }

    /// What to cast in place of `value`: the constant strings `epoch`, `now`, `today`, `yesterday`
    /// and `tomorrow` stand for dates and timestamps.
    pub fn named_time(&self, value: Arg, to: &DataType) -> Result<Arg> {
        let text = value.as_literal().and_then(|value| value.try_as_str()?);
        let word = text
            .filter(|_| crate::types::is_datetime(to))
            .map(|t| t.trim().to_lowercase());
        let days_from_today = |days: i32| {
            let today = self.call("current_date", [])?;
            self.call("date_add", [today, Arg::literal(days)])
        };
        Ok(match word.as_deref() {
            Some("epoch") => Arg::literal("1970-01-01 00:00:00Z"),
            Some("now") => self.call("current_timestamp", [])?,
            Some("today") => days_from_today(0)?,
            Some("yesterday") => days_from_today(-1)?,
            Some("tomorrow") => days_from_today(1)?,
            _ => value,
        })
    }
}

pub(super) fn interval(literal: &ast::Interval) -> Result<Arg> {
    let text = match literal.value.as_ref() {
        ast::Expr::Value(value) => value.clone().into_string().unwrap_or_default(),
        other => other.to_string(),
    };
    let unit = |field: &Option<ast::DateTimeField>| field.as_ref().map(ToString::to_string);
    let parsed = match unit(&literal.leading_field) {
        Some(first) => parse_fields(&text, &first, unit(&literal.last_field).as_deref()),
        None => parse_units(&text),
    };
    let value = parsed.and_then(|(amount, units)| units.literal(amount));
    value.map(Arg::literal).ok_or_else(|| {
        err!(
            INVALID_INTERVAL_FORMAT,
            "{literal} is not a valid interval. Months and years do not mix with smaller units, \
             and only seconds have a fraction."
        )
        .into()
    })
}

/// An operand beside one of the type `other`. Beside a decimal, an integer that is `written` as a
/// literal counts only the digits that it has. One that is computed does not, even if it is constant.
pub(super) fn narrowed(written: &ast::Expr, value: Arg, other: &DataType) -> Arg {
    let integer = match (written, value.as_literal()) {
        _ if !other.is_decimal() => return value,
        (ast::Expr::Nested(inner), _) => return narrowed(inner, value, other),
        (ast::Expr::Value(_), Some(ScalarValue::Int16(Some(integer)))) => i128::from(*integer),
        (ast::Expr::Value(_), Some(ScalarValue::Int32(Some(integer)))) => i128::from(*integer),
        (ast::Expr::Value(_), Some(ScalarValue::Int64(Some(integer)))) => i128::from(*integer),
        _ => return value,
    };
    Arg::literal(ScalarValue::Decimal128(
        Some(integer),
        digit_count(integer),
        0,
    ))
}

fn digit_count(value: i128) -> u8 {
    value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1
}

fn invalid_literal(kind: &str, text: &str) -> DataFusionError {
    err!(INVALID_TYPED_LITERAL, "'{text}' is not a valid {kind}.").into()
}

fn number(text: &str) -> Result<ScalarValue> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let double = || {
        digits
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())
            .map(Into::into)
    };
    let value = match &text[digits.len()..] {
        "Y" => digits.parse::<i8>().ok().map(Into::into),
        "S" => digits.parse::<i16>().ok().map(Into::into),
        "L" => digits.parse::<i64>().ok().map(Into::into),
        "F" => digits
            .parse()
            .ok()
            .filter(|value: &f32| value.is_finite())
            .map(Into::into),
        "D" => double(),
        "" if digits.contains('E') => double(),
        "" if let Ok(int) = digits.parse::<i32>() => Some(int.into()),
        "" if let Ok(long) = digits.parse::<i64>() => Some(long.into()),
        _ => return decimal(digits),
    };
    let message = || format!("The number {text} is outside the range of its type.");
    value.ok_or_else(|| Error::new(class::INVALID_NUMERIC_LITERAL_RANGE, message()).into())
}

/// The narrowest decimal that has all the digits written.
fn decimal(text: &str) -> Result<ScalarValue> {
    let narrowest = || {
        let digits = Digits::parse(text)?;
        let scale = (digits.fraction.len() as i64 - i64::from(digits.exponent)).max(0);
        let scale = i8::try_from(scale).ok()?;
        let value = digits.unscaled(scale)?;
        let precision = digit_count(value).max(scale as u8);
        (precision <= MAX_PRECISION).then_some(ScalarValue::Decimal128(
            Some(value),
            precision,
            scale,
        ))
    };
    let message = || format!("The number {text} has more than {MAX_PRECISION} digits.");
    narrowest()
        .ok_or_else(|| Error::new(class::DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION, message()).into())
}
