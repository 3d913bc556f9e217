//! JSON as Spark reads it.
//!
//! `serde_json` will not do: Spark takes single quotes and NaN, ignores what follows the first
//! value, and reads a number as an exact decimal from its digits.

use std::borrow::Cow;
use std::fmt;

use super::parser::{Parser, Syntax};
use super::wanted::Wanted;
use crate::cast::json::{Quoted, write_all, write_real};

/// Deeper text is malformed, as in Spark. It bounds the recursion of everything that walks a tree.
const MAX_DEPTH: usize = 1000;
/// For what becomes a type or a variant, which other crates walk without minding the stack.
pub(crate) const MAX_TYPED_DEPTH: usize = 200;

#[derive(Debug, PartialEq)]
pub enum Json<'a> {
    Null,
    Boolean(bool),
    /// Digits alone, with their sign.
    Integer(&'a str),
    /// Any other number.
    Real(&'a str),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// Names may repeat.
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    /// Parses the first value in `text`.
    pub(super) fn parse(text: &'a str, syntax: Syntax) -> Option<Self> {
        Self::parse_only(text, syntax, &Wanted::All)
    }

    /// Leaves out the members that are not `wanted`. They must still be well formed.
    pub(super) fn parse_only(text: &'a str, syntax: Syntax, wanted: &Wanted) -> Option<Self> {
        Parser { rest: text, syntax }.value(MAX_DEPTH, Some(wanted))
    }

    /// Parses text that holds one value and nothing more, or fails with the offset of the fault.
    pub fn parse_whole(text: &'a str, syntax: Syntax, wanted: &Wanted) -> Result<Self, usize> {
        let mut parser = Parser { rest: text, syntax };
        let value = parser
            .value(MAX_TYPED_DEPTH, Some(wanted))
            .filter(|_| parser.peek().is_none());
        value.ok_or(text.len() - parser.rest.len())
    }

    /// Whether `other` has the same members and kinds of values, so that it tells nothing new of their types.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            // The type of a longer number depends on its value.
            (Self::Integer(a), Self::Integer(b)) => a.len().max(b.len()) <= 15,
            (Self::Array(a), Self::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_like(b))
            }
            (Self::Object(a), Self::Object(b)) => {
                a.len() == b.len()
                    && a.iter()
                        .zip(b)
                        .all(|(a, b)| a.0 == b.0 && a.1.is_like(&b.1))
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// Whether it is shallow enough to become a type or a variant.
    pub(super) fn can_be_typed(&self) -> bool {
        self.fits_in(MAX_TYPED_DEPTH)
    }

    fn fits_in(&self, levels: usize) -> bool {
        match self {
            Self::Array(items) => levels > 0 && items.iter().all(|item| item.fits_in(levels - 1)),
            Self::Object(members) => {
                levels > 0 && members.iter().all(|(_, value)| value.fits_in(levels - 1))
            }
            _ => true,
        }
    }

    /// An object's last member of this name or, with `any_case`, of its like.
    pub fn member(&self, name: &str, any_case: bool) -> Option<&Self> {
        let Self::Object(members) = self else {
            return None;
        };
        let alike = || {
            members
                .iter()
                .rfind(|(key, _)| any_case && key.eq_ignore_ascii_case(name))
        };
        members
            .iter()
            .rfind(|(key, _)| key == name)
            .or_else(alike)
            .map(|(_, value)| value)
    }

    /// A string's own characters, and the JSON of anything else.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::String(text) => Cow::Borrowed(text),
            other => other.to_string().into(),
        }
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(digits) => match digits.trim_start_matches(['-', '0']) {
                "" => f.write_str("0"),
                rest if digits.starts_with('-') => write!(f, "-{rest}"),
                rest => f.write_str(rest),
            },
            Self::Real(digits) => write_real(f, digits.parse::<f64>().unwrap_or(f64::NAN)),
            Self::String(text) => Quoted(text).fmt(f),
            Self::Array(items) => write_all(f, ['[', ']'], items, |f, item| item.fmt(f)),
            Self::Object(fields) => write_all(f, ['{', '}'], fields, |f, (name, value)| {
                write!(f, "{}:{value}", Quoted(name))
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn strings_round_trip(text in r#"[\x00-\x1f"\\/aé😀]{0,20}"#) {
            let quoted = Quoted(&text).to_string();
            prop_assert_eq!(&serde_json::from_str::<String>(&quoted).unwrap(), &text);
            prop_assert_eq!(Json::parse(&quoted, Syntax::STANDARD), Some(Json::String(text.as_str().into())));
        }

        #[test]
        fn members_are_read_as_items_are(value in r#"(0|1|12|\.|e|-|"é"|"a\\n"|"| ){1,4}"#) {
            let (object, array) = (format!("{{\"a\":{value}}}"), format!("[{value}]"));
            let item = match Json::parse(&array, Syntax::STANDARD) {
                Some(Json::Array(mut items)) => items.pop(),
                _ => None,
            };
            let expected = item.map(|item| Json::Object(vec![("a".into(), item)]));
            prop_assert_eq!(Json::parse(&object, Syntax::STANDARD), expected);
        }

        #[test]
        fn arrays_are_valid_when_serde_says_so(inside in r#"([\[\]{},: 01.e-]|"a"|"\\u00e9"|null|é){0,7}"#) {
            let text = format!("[{inside}]");
            let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Box<serde_json::value::RawValue>>();
            let is_valid = values.next().unwrap().is_ok();
            prop_assert_eq!(Json::parse(&text, Syntax::STANDARD).is_some(), is_valid);
            let (unwanted, nothing) = (format!("{{\"a\": {text}}}"), Wanted::Members(Vec::new()));
            prop_assert_eq!(
                Json::parse_only(&unwanted, Syntax::STANDARD, &nothing).is_some(),
                Json::parse(&unwanted, Syntax::STANDARD).is_some()
            );
        }
    }

    #[test]
    fn deep_nesting_is_malformed() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Json::parse(&nested(MAX_DEPTH), Syntax::STANDARD).is_some());
        assert!(Json::parse(&nested(MAX_DEPTH + 1), Syntax::STANDARD).is_none());
    }
}
