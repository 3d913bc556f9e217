//! `from_json`. A value of the wrong kind becomes NULL, and the fields beside it are kept.

use alluvium_error::{bail, class};
use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Fields};
use base64::Engine;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::tree::Json;
use super::variant::json_to_variant;
use super::{options, patterns};
use crate::calendar::{MICROS_PER_SECOND, split_day};
use crate::cast::format::BASE64;
use crate::cast::parse;
use crate::cast::variant::{has_string_keys, variants};
use crate::columns::input::Input;
use crate::columns::output::{Output, Rows, collect, element_type, structs};
use crate::errors::unsupported;
use crate::functions::datetime::pattern::Pattern;
use crate::functions::{Call, Function, STRING, TimePatterns, scalar};
use crate::operators::access::struct_fields;
use crate::types::{Arg, TIMESTAMP_NTZ, arrow_type, is_variant, map_types, type_name};

pub(super) const FUNCTIONS: &[Function] = &[scalar(&["from_json"], 2..=3, from_json)];

fn from_json(call: Call) -> Result<Expr> {
    let mut call = call.cast_at(0, &STRING)?;
    let Some(schema) = call.literal_text(1) else {
        return Err(call.mismatch(
            class::INVALID_SCHEMA::NON_STRING_LITERAL,
            "its schema as a constant string",
        ));
    };
    let result = arrow_type(&alluvium_sql::parse_schema(schema)?)?;
    if !result.is_nested() || !has_string_keys(&result) {
        let needed =
            "the schema of a struct, an array or a map, and only strings as the keys of maps";
        return Err(call.mismatch(class::DATATYPE_MISMATCH::INVALID_JSON_SCHEMA, needed));
    }
    let (patterns, mode) = options(&call, 2, "mode")?;
    let fails = match mode.as_deref() {
        None | Some("permissive") => false,
        Some("failfast") => true,
        Some(_) => {
            bail!(
                PARSE_MODE_UNSUPPORTED,
                "The mode is PERMISSIVE or FAILFAST."
            );
        }
    };
    call.args.truncate(1);
    call.args
        .extend(patterns.into_iter().chain([Arg::literal(fails)]));
    if fails {
        call.checked(result, read)
    } else {
        call.returns(result, read)
    }
}

fn read(input: &Input) -> Result<ArrayRef> {
    let times = TimePatterns {
        patterns: patterns(input, Pattern::for_parsing)?,
        zone: input.zone,
    };
    let mut reader = JsonReader {
        times: &times,
        reads_files: false,
        unquotes: false,
        has_lost: false,
    };
    let documents: Vec<_> = input
        .iter::<&str>()?
        .map(|text| reader.document(text?, input.result))
        .collect();
    let result = reader.column(
        &documents.iter().map(Option::as_ref).collect::<Vec<_>>(),
        input.result,
    )?;
    if reader.has_lost && input.column(4)?.get(0) == Some(true) {
        bail!(
            MALFORMED_RECORD_IN_PARSING,
            "Some JSON is malformed, or is no {}. The mode is FAILFAST.",
            type_name(input.result)
        );
    }
    Ok(result)
}

/// One value for each row of a column. `None` is a missing one.
type Values<'a> = [Option<&'a Json<'a>>];

/// Converts JSON values to a column.
pub struct JsonReader<'t> {
    times: &'t TimePatterns,
    /// Unlike in `from_json`, a field whose name differs in case still fills a struct's, and text
    /// that a spreadsheet means otherwise does not fit: the serial date `45322`, or `1,5`.
    reads_files: bool,
    /// Whether a string such as `"5"` or `"true"` counts as the number or boolean in it.
    unquotes: bool,
    /// Whether any value has become NULL because it did not fit.
    has_lost: bool,
}

fn is_present(value: Option<&Json>) -> bool {
    value.is_some_and(|value| *value != Json::Null)
}

impl<'t> JsonReader<'t> {
    /// The column, and the rows in which something became NULL because it did not fit.
    pub fn convert(
        times: &'t TimePatterns,
        values: &Values,
        to: &DataType,
        unquotes: bool,
    ) -> Result<(ArrayRef, Vec<usize>)> {
        let convert = |values: &Values| {
            let mut reader = Self {
                times,
                reads_files: true,
                unquotes,
                has_lost: false,
            };
            reader
                .column(values, to)
                .map(|column| (column, reader.has_lost))
        };
        let ((column, has_lost), mut lost) = (convert(values)?, Vec::new());
        for row in (0..values.len()).filter(|_| has_lost) {
            if convert(&values[row..=row])?.1 {
                lost.push(row);
            }
        }
        Ok((column, lost))
    }

    fn document<'a>(&mut self, text: &'a str, to: &DataType) -> Option<Json<'a>> {
        let is_struct = |t: &DataType| matches!(t, DataType::Struct(_)) && !is_variant(t);
        let parsed =
            Json::parse(text, false).filter(|value| *value != Json::Null || is_variant(to));
        match (parsed, to) {
            _ if text.trim_ascii().is_empty() => None,
            (Some(object @ Json::Object(_)), DataType::List(item))
                if is_struct(item.data_type()) =>
            {
                Some(Json::Array(vec![object]))
            }
            (Some(value), _) if matches!(value, Json::Object(_)) || !is_struct(to) => Some(value),
            _ => {
                self.has_lost = true;
                is_struct(to).then(|| Json::Object(Vec::new()))
            }
        }
    }

    fn column(&mut self, values: &Values, to: &DataType) -> Result<ArrayRef> {
        let column = match to {
            _ if is_variant(to) => variants(
                values
                    .iter()
                    .map(|value| Ok(value.and_then(json_to_variant))),
            ),
            _ if let Some(fields) = struct_fields(to) => self.structs(values, fields, to),
            DataType::List(_) | DataType::Map(..) => self.collections(values, to),
            _ => self.atoms(values, to),
        }?;
        self.has_lost |=
            (0..values.len()).any(|row| is_present(values[row]) && column.is_null(row));
        Ok(column)
    }

    fn structs(&mut self, values: &Values, fields: &Fields, to: &DataType) -> Result<ArrayRef> {
        let objects = values
            .iter()
            .map(|value| value.filter(|value| matches!(value, Json::Object(_))));
        let any_case = self.reads_files;
        let columns = fields.iter().map(|field| {
            let members = objects
                .clone()
                .map(|object| object?.member(field.name(), any_case));
            let members: Vec<_> = members.collect();
            self.column(&members, field.data_type())
        });
        let columns = columns.collect::<Result<_>>()?;
        structs(
            columns,
            Some(objects.map(|object| object.is_some()).collect()),
            values.len(),
            to,
        )
    }

    /// One element that does not fit makes its whole array or map NULL.
    fn collections(&mut self, values: &Values, to: &DataType) -> Result<ArrayRef> {
        let (entry, types) = (element_type(to)?, map_types(to));
        let (mut keys, mut members, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        for value in values {
            let start = members.len();
            match (value, types) {
                (Some(Json::Array(items)), None) => members.extend(items.iter().map(Some)),
                (Some(Json::Object(fields)), Some(_)) => {
                    keys.extend(fields.iter().map(|(name, _)| name.as_ref()));
                    members.extend(fields.iter().map(|(_, value)| Some(value)));
                }
                _ => {
                    spans.push(None);
                    continue;
                }
            }
            spans.push(Some(start..members.len()));
        }
        let mut elements = self.column(&members, types.map_or(entry, |(_, value)| value))?;
        let (nulls, mut rows) = (elements.logical_nulls(), Rows::with_capacity(values.len()));
        let is_lost = |i: usize| {
            is_present(members[i]) && nulls.as_ref().is_some_and(|n: &NullBuffer| n.is_null(i))
        };
        for span in spans {
            match span {
                Some(span) if span.clone().any(is_lost) => rows.push_null_over(span.end)?,
                Some(span) => rows.push(span.end)?,
                None => rows.push_null(),
            }
        }
        if types.is_some() {
            elements = structs(
                vec![collect(keys, &DataType::Utf8)?, elements],
                None,
                members.len(),
                entry,
            )?;
        }
        rows.nest(elements, to)
    }

    fn atoms(&self, values: &Values, to: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        let [date_pattern, instant_pattern, local_pattern] = &self.times.patterns;
        let is_dated = |text: &&str| !self.reads_files || text.contains('-');
        let is_grouped = |text: &&str| {
            let whole = text.split('.').next().unwrap_or_default();
            !self.reads_files
                || (whole.split(',').skip(1).all(|group| group.len() == 3)
                    && !text[whole.len()..].contains(','))
        };
        if self.unquotes && (to.is_integer() || to.is_floating() || *to == Boolean) {
            let unquoted: Vec<_> = values.iter().map(|value| unquoted((*value)?, to)).collect();
            let values: Vec<_> = (unquoted.iter().zip(values))
                .map(|(unquoted, value)| unquoted.as_ref().or(*value))
                .collect();
            return Self {
                unquotes: false,
                ..*self
            }
            .atoms(&values, to);
        }
        match to {
            Null => Ok(new_null_array(to, values.len())),
            Boolean => each(values, to, |value| match value {
                Json::Boolean(value) => Some(*value),
                _ => None,
            }),
            Int8 => each(values, to, integer::<i8>),
            Int16 => each(values, to, integer::<i16>),
            Int32 => each(values, to, integer::<i32>),
            Int64 => each(values, to, integer::<i64>),
            Float32 => each(values, to, |value| real(value)?.parse::<f32>().ok()),
            Float64 => each(values, to, |value| real(value)?.parse::<f64>().ok()),
            Decimal128(precision, scale) => each(values, to, |value| match value {
                Json::Integer(digits) | Json::Real(digits) => {
                    parse::decimal(digits, *precision, *scale)
                }
                other => parse::decimal(
                    &string(other).filter(is_grouped)?.replace(',', ""),
                    *precision,
                    *scale,
                ),
            }),
            Utf8 => each(values, to, |value| {
                (*value != Json::Null).then(|| value.text())
            }),
            Binary => each(values, to, |value| BASE64.decode(string(value)?).ok()),
            Date32 => each(values, to, |value| match date_pattern {
                Some(pattern) => Some(split_day(pattern.parse(string(value)?)?.0).0),
                None => parse::date(string(value).filter(is_dated)?),
            }),
            &TIMESTAMP_NTZ => each(values, to, |value| match local_pattern {
                Some(pattern) => Some(pattern.parse(string(value)?)?.0),
                None => parse::datetime(string(value).filter(is_dated)?)
                    .filter(|(_, zone)| zone.is_none())
                    .map(|(local, _)| local),
            }),
            Timestamp(..) => each(values, to, |value| match (string(value), instant_pattern) {
                (Some(text), Some(pattern)) => pattern.parse_instant(text, self.times.zone),
                (Some(text), None) => {
                    parse::timestamp(Some(text).filter(is_dated)?, self.times.zone)
                }
                (None, _) => integer::<i64>(value)?.checked_mul(MICROS_PER_SECOND),
            }),
            other => Err(unsupported(format!(
                "Reading {} from JSON",
                type_name(other)
            ))),
        }
    }
}

fn each<'a, O: Output>(
    values: &Values<'a>,
    to: &DataType,
    read: impl Fn(&'a Json<'a>) -> Option<O>,
) -> Result<ArrayRef> {
    collect(values.iter().map(|value| value.and_then(&read)), to)
}

/// A string's text as a value of the kind that `to` takes. Converting it tells whether it is one.
fn unquoted<'a>(value: &'a Json, to: &DataType) -> Option<Json<'a>> {
    let text = string(value)?.trim();
    match to {
        DataType::Boolean => parse::boolean(text).map(Json::Boolean),
        _ => Some(Json::Integer(text)),
    }
}

fn integer<T: std::str::FromStr>(value: &Json) -> Option<T> {
    match value {
        Json::Integer(digits) => digits.parse().ok(),
        _ => None,
    }
}

fn real<'a>(value: &'a Json) -> Option<&'a str> {
    match value {
        Json::Integer(digits) | Json::Real(digits) => Some(digits),
        other => string(other).filter(|text| {
            ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"].contains(text)
        }),
    }
}

fn string<'a>(value: &'a Json) -> Option<&'a str> {
    match value {
        Json::String(text) => Some(text),
        _ => None,
    }
}
