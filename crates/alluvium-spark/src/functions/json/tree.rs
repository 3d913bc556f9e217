//! JSON as Spark reads it.
//!
//! `serde_json` will not do: Spark takes single quotes and NaN, ignores what follows the first
//! value, and reads a number as an exact decimal from its digits.

use std::borrow::Cow;
use std::fmt;

use crate::cast::json::{ESCAPES, Quoted, write_all, write_real};

/// Deeper text is malformed, as in Spark. It bounds the recursion of everything that walks a tree.
const MAX_DEPTH: usize = 1000;
/// For what becomes a type or a variant, which other crates walk without minding the stack.
const MAX_TYPED_DEPTH: usize = 200;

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
    /// Strict parsing takes neither single quotes nor NaN and the infinities.
    pub fn parse(text: &'a str, strict: bool) -> Option<Self> {
        Parser { rest: text, strict }.value(MAX_DEPTH)
    }

    /// Parses text that holds one value and nothing more, or fails with the offset of the fault.
    pub fn parse_whole(text: &'a str) -> Result<Self, usize> {
        let mut parser = Parser {
            rest: text,
            strict: false,
        };
        let value = parser
            .value(MAX_TYPED_DEPTH)
            .filter(|_| parser.peek().is_none());
        value.ok_or(text.len() - parser.rest.len())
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
            Self::Integer("-0") => f.write_str("0"),
            Self::Integer(digits) => f.write_str(digits),
            Self::Real(digits) => write_real(f, digits.parse::<f64>().unwrap_or(f64::NAN)),
            Self::String(text) => Quoted(text).fmt(f),
            Self::Array(items) => write_all(f, ['[', ']'], items, |f, item| item.fmt(f)),
            Self::Object(fields) => write_all(f, ['{', '}'], fields, |f, (name, value)| {
                write!(f, "{}:{value}", Quoted(name))
            }),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    strict: bool,
}

impl<'a> Parser<'a> {
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    /// A value with at most so many `levels` of arrays and objects.
    fn value(&mut self, levels: usize) -> Option<Json<'a>> {
        match self.peek()? {
            b'[' | b'{' if levels == 0 => None,
            b'[' => self
                .items(b']', |parser| parser.value(levels - 1))
                .map(Json::Array),
            b'{' => {
                let field = |parser: &mut Self| {
                    let name = parser.string().filter(|_| parser.eat(b':'))?;
                    Some((name, parser.value(levels - 1)?))
                };
                self.items(b'}', field).map(Json::Object)
            }
            b'"' | b'\'' => self.string().map(Json::String),
            _ => self.word(),
        }
    }

    #[recursive::recursive]
    fn items<T>(&mut self, close: u8, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.rest = &self.rest[1..];
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(b',') {
                return None;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    fn word(&mut self) -> Option<Json<'a>> {
        let is_part = |b: &u8| b.is_ascii_alphanumeric() || b"+-.".contains(b);
        let (word, rest) = self
            .rest
            .split_at(self.rest.bytes().take_while(is_part).count());
        self.rest = rest;
        match word {
            "null" => Some(Json::Null),
            "true" | "false" => Some(Json::Boolean(word == "true")),
            "NaN" | "Infinity" | "+Infinity" | "-Infinity" | "+INF" | "-INF" if !self.strict => {
                Some(Json::Real(word))
            }
            _ => number(word),
        }
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        let quote = self
            .peek()
            .filter(|b| *b == b'"' || (*b == b'\'' && !self.strict))?;
        self.rest = &self.rest[1..];
        let mut unescaped = String::new();
        loop {
            let (plain, rest) = self
                .rest
                .split_at(self.rest.bytes().position(|b| b == quote || b == b'\\')?);
            self.rest = &rest[1..];
            match rest.as_bytes()[0] {
                _ if plain.bytes().any(|b| b < b' ') => return None,
                b'\\' => {
                    unescaped.push_str(plain);
                    unescaped.push(self.escaped(quote)?);
                }
                _ if unescaped.is_empty() => return Some(plain.into()),
                _ => return Some((unescaped + plain).into()),
            }
        }
    }

    fn escaped(&mut self, quote: u8) -> Option<char> {
        let (letter, rest) = self.rest.split_at_checked(1)?;
        self.rest = rest;
        match letter.as_bytes()[0] {
            b'u' => {
                let first = self.code_unit()?;
                let pair = self
                    .rest
                    .strip_prefix("\\u")
                    .filter(|_| (0xd800..0xdc00).contains(&first));
                let second = pair.and_then(|rest| {
                    self.rest = rest;
                    self.code_unit()
                });
                Some(
                    char::decode_utf16([first].into_iter().chain(second))
                        .next()?
                        .unwrap_or('?'),
                )
            }
            letter if letter == quote => Some(quote.into()),
            letter => ESCAPES
                .iter()
                .find(|(other, _)| *other == letter)
                .map(|(_, plain)| char::from(*plain)),
        }
    }

    fn code_unit(&mut self) -> Option<u16> {
        let (digits, rest) = self.rest.split_at_checked(4)?;
        self.rest = rest;
        u16::from_str_radix(digits, 16).ok()
    }
}

fn number(word: &str) -> Option<Json<'_>> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    let is_valid = [whole, fraction, exponent].into_iter().all(is_digits)
        && (whole == "0" || !whole.starts_with('0'));
    is_valid.then_some(if whole == unsigned {
        Json::Integer(word)
    } else {
        Json::Real(word)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn strings_round_trip(text in r#"[\x00-\x1f"\\/aé😀]{0,8}"#) {
            let quoted = Quoted(&text).to_string();
            prop_assert_eq!(&serde_json::from_str::<String>(&quoted).unwrap(), &text);
            prop_assert_eq!(Json::parse(&quoted, true), Some(Json::String(text.as_str().into())));
        }

        #[test]
        fn arrays_are_valid_when_serde_says_so(inside in r#"([\[\]{},: 01.e-]|"a"|"\\u00e9"|null|é){0,7}"#) {
            let text = format!("[{inside}]");
            let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Box<serde_json::value::RawValue>>();
            prop_assert_eq!(Json::parse(&text, true).is_some(), values.next().unwrap().is_ok());
        }
    }

    #[test]
    fn deep_nesting_is_malformed() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Json::parse(&nested(MAX_DEPTH), true).is_some());
        assert!(Json::parse(&nested(MAX_DEPTH + 1), true).is_none());
    }
}
