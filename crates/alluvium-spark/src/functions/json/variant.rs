//! Making variants from JSON and from other values, and writing them as JSON.

use alluvium_error::bail;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt};

use super::parser::Syntax;
use super::tree::Json;
use crate::cast::parse::Digits;
use crate::cast::variant::{
    Encoded, decimal, has_string_keys, integer, read_variant, read_variants, to_variant, variants,
};
use crate::columns::input::At;
use crate::columns::output::collect;
use crate::functions::{BOOLEAN, Call, Function, STRING, scalar};
use crate::types::{is_complex, variant};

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
    scalar(&["is_valid_variant"], 1..=1, |call| {
        call.cast(&[variant()])?.returns(BOOLEAN, |input| {
            input.map(|At(row)| read_variant(&input.args[0], row).is_ok())
        })
    }),
];

fn parse_json(call: Call) -> Result<Expr> {
    call.cast(&[STRING])?.checked(variant(), |input| {
        variants(input.iter::<&str>()?.map(|text| {
            let parsed =
                text.and_then(|text| json_to_variant(&Json::parse(text, Syntax::STANDARD)?));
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
            let mut names = fields.iter().map(|(name, _)| name);
            let is_valid = match fields.len() {
                ..16 => names.tuple_combinations().all(|(a, b)| a != b),
                _ => names.all_unique(),
            };
            let mut object = builder.try_new_object().ok().filter(|_| is_valid)?;
            for (name, value) in fields {
                append_json(value, &mut ObjectFieldBuilder::new(name, &mut object))?;
            }
            object.finish();
        }
    }
    Some(())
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
