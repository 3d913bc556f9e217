//! Parts of JSON text, as text. Malformed JSON and malformed paths give NULL.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::parser::Syntax;
use super::path::{self, Step};
use super::tree::Json;
use super::wanted::Wanted;
use crate::columns::input::Input;
use crate::columns::output::List;
use crate::functions::formats::string_at;
use crate::functions::memo::Memo;
use crate::functions::{Function, INT, STRING, scalar};
use crate::kernel::Kernel;
use crate::time_zone::Tz;
use crate::types::{array_of, same_name};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["get_json_object"], 2..=2, |call| {
        string_at(string_at(call, 0)?, 1)?.returns(STRING, |input| {
            let mut paths =
                Memo::new(|text| Ok(path::parse(text).map(|path| (wanted_by(&path), path))));
            input.map(|(text, path): (&str, &str)| {
                Result::Ok(
                    paths
                        .get(path)?
                        .as_ref()
                        .and_then(|(wanted, path)| get_json_object(text, path, wanted)),
                )
            })
        })
    }),
    scalar(&["json_array_length"], 1..=1, |call| {
        string_at(call, 0)?.returns(INT, |input| {
            input.map(|text: &str| match Json::parse(text, Syntax::EXTRACTING)? {
                Json::Array(items) => Some(items.len() as i32),
                _ => None,
            })
        })
    }),
    scalar(&["json_object_keys"], 1..=1, |call| {
        string_at(call, 0)?.returns(array_of(&STRING), |input| {
            input.map(|text: &str| match Json::parse(text, Syntax::EXTRACTING)? {
                Json::Object(fields) => Some(List(fields.into_iter().map(|(name, _)| name))),
                _ => None,
            })
        })
    }),
];

/// `text:path`.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct JsonAccess(pub Vec<Step>);

impl Kernel for JsonAccess {
    fn name(&self) -> &str {
        "json_access"
    }

    fn invoke(&self, args: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        let wanted = wanted_by(&self.0);
        Input::new(args, result, Tz::UTC, false)?
            .map(|text: &str| get_json_object(text, &self.0, &wanted))
    }
}

fn wanted_by(path: &[Step]) -> Wanted {
    // Deeper steps only make a path slower.
    path.iter()
        .take(32)
        .rfold(Wanted::All, |inside, step| match step {
            Step::Field(name) | Step::FieldInAnyCase(name) => Wanted::members([(name, inside)]),
            Step::Index(_) | Step::Each => inside,
        })
}

fn get_json_object<'a>(text: &'a str, path: &[Step], wanted: &Wanted) -> Option<Cow<'a, str>> {
    match select(
        Json::parse_only(text, Syntax::EXTRACTING, wanted)?,
        path,
        false,
    )? {
        // What a wildcard found keeps its quotes.
        Json::String(text) if !path.contains(&Step::Each) => Some(text),
        Json::Integer(digits) if !digits.starts_with('-') => Some(digits.into()),
        other => Some(other.to_string().into()),
    }
}

/// The outermost wildcard gives a single match as it is, and several as an array.
#[recursive::recursive]
fn select<'a>(value: Json<'a>, path: &[Step], in_wildcard: bool) -> Option<Json<'a>> {
    match (value, path) {
        (value, []) => Some(value),
        (
            Json::Object(fields),
            [
                step @ (Step::Field(wanted) | Step::FieldInAnyCase(wanted)),
                rest @ ..,
            ],
        ) => {
            let any_case = matches!(step, Step::FieldInAnyCase(_))
                && !fields.iter().any(|(name, _)| name == wanted);
            let mut named = fields.into_iter().filter(|(name, value)| {
                (name == wanted || (any_case && same_name(name, wanted))) && *value != Json::Null
            });
            named.find_map(|(_, value)| select(value, rest, in_wildcard))
        }
        (Json::Array(items), [Step::Index(index), rest @ ..]) => select(
            items.into_iter().nth(*index)?,
            rest,
            in_wildcard || rest.first() == Some(&Step::Each),
        ),
        (array @ Json::Array(_), [Step::Each, Step::Each, rest @ ..]) => {
            let mut items = Vec::new();
            flatten(array, &mut items);
            each(Json::Array(items), rest, true)
        }
        (array, [Step::Each, rest @ ..]) => each(array, rest, in_wildcard),
        _ => None,
    }
}

fn each<'a>(array: Json<'a>, path: &[Step], in_wildcard: bool) -> Option<Json<'a>> {
    let Json::Array(items) = array else {
        return None;
    };
    let mut found: Vec<_> = items
        .into_iter()
        .filter_map(|item| select(item, path, true))
        .collect();
    match found.len() {
        0 => None,
        1 if !in_wildcard => found.pop(),
        _ => Some(Json::Array(found)),
    }
}

fn flatten<'a>(value: Json<'a>, leaves: &mut Vec<Json<'a>>) {
    match value {
        Json::Array(items) => items.into_iter().for_each(|item| flatten(item, leaves)),
        leaf => leaves.push(leaf),
    }
}
