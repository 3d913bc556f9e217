//! The grammar of JSON, with the extensions that options turn on.

use std::borrow::Cow;

use datafusion::error::Result;

use super::plain::{Plain, plain_length, plain_member};
use super::tree::Json;
use super::wanted::Wanted;
use crate::cast::json::ESCAPES;
use crate::functions::formats::options::Options;

/// An object starts with room for so many members.
const USUAL_MEMBERS: usize = 12;

/// What is taken beyond standard JSON.
#[derive(Debug, Clone, Copy)]
pub struct Syntax {
    pub single_quotes: bool,
    /// `NaN` and the infinities.
    pub non_numbers: bool,
    /// Java's two kinds.
    pub comments: bool,
    pub unquoted_names: bool,
    pub leading_zeros: bool,
    /// A backslash before any character.
    pub any_escape: bool,
    /// Tabs, line ends and the like in a string.
    pub control_characters: bool,
}

impl Syntax {
    pub const STANDARD: Self = Self {
        single_quotes: false,
        non_numbers: false,
        comments: false,
        unquoted_names: false,
        leading_zeros: false,
        any_escape: false,
        control_characters: false,
    };
    /// The defaults of `from_json`, and of files.
    pub const READING: Self = Self {
        single_quotes: true,
        non_numbers: true,
        ..Self::STANDARD
    };
    /// For `get_json_object` and its like, which follow Hive.
    pub const EXTRACTING: Self = Self {
        single_quotes: true,
        control_characters: true,
        ..Self::STANDARD
    };

    pub(super) fn of(options: &Options) -> Result<Self> {
        Ok(Self {
            single_quotes: options.flag("allowSingleQuotes", true)?,
            non_numbers: options.flag("allowNonNumericNumbers", true)?,
            comments: options.flag("allowComments", false)?,
            unquoted_names: options.flag("allowUnquotedFieldNames", false)?,
            leading_zeros: options.flag("allowNumericLeadingZeros", false)?,
            any_escape: options.flag("allowBackslashEscapingAnyCharacter", false)?,
            control_characters: options.flag("allowUnquotedControlChars", false)?,
        })
    }
}

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub syntax: Syntax,
}

impl<'a> Parser<'a> {
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        match self.rest.as_bytes().first() {
            Some(&byte) if byte > b' ' && byte != b'/' => Some(byte),
            _ => self.peek_past_blanks(),
        }
    }

    fn peek_past_blanks(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        if self.syntax.comments {
            self.skip_comments();
        }
        self.rest.bytes().next()
    }

    fn skip_comments(&mut self) {
        loop {
            let rest = match self.rest.split_at_checked(2) {
                Some(("/*", rest)) => rest.split_once("*/"),
                Some(("//", rest)) => rest.split_once(['\n', '\r']),
                _ => None,
            };
            let Some((_, rest)) = rest else { return };
            self.rest = rest.trim_ascii_start();
        }
    }

    #[inline(always)]
    fn name(&mut self) -> Option<Cow<'a, str>> {
        if !self.syntax.unquoted_names || matches!(self.peek()?, b'"' | b'\'') {
            return self.string();
        }
        let is_part = |c: char| c.is_alphanumeric() || "_$@#*+-".contains(c);
        let (name, rest) = self.rest.split_at(self.rest.find(|c| !is_part(c))?);
        self.rest = rest;
        (!name.is_empty()).then_some(name.into())
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    /// A value with at most so many `levels` of arrays and objects. If nothing of it is `wanted`, an
    /// array or an object comes back empty.
    #[inline(always)]
    pub fn value(&mut self, levels: usize, wanted: Option<&Wanted>) -> Option<Json<'a>> {
        match self.peek()? {
            b'"' | b'\'' => self.string().map(Json::String),
            b'[' => self.array(levels.checked_sub(1)?, wanted).map(Json::Array),
            b'{' => self
                .object(levels.checked_sub(1)?, wanted)
                .map(Json::Object),
            _ => self.word(),
        }
    }

    #[recursive::recursive]
    fn array(&mut self, levels: usize, wanted: Option<&Wanted>) -> Option<Vec<Json<'a>>> {
        let mut items = Vec::new();
        self.items(b']', |parser| {
            let item = parser.value(levels, wanted)?;
            items.extend(wanted.map(|_| item));
            Some(())
        })?;
        Some(items)
    }

    #[recursive::recursive]
    fn object(
        &mut self,
        levels: usize,
        wanted: Option<&Wanted>,
    ) -> Option<Vec<(Cow<'a, str>, Json<'a>)>> {
        let mut members = Vec::with_capacity(match wanted {
            Some(Wanted::All) => USUAL_MEMBERS,
            Some(Wanted::Members(names)) => names.len().min(USUAL_MEMBERS),
            None => 0,
        });
        self.items(b'}', |parser| {
            if let Some((name, value, rest)) = plain_member(parser.rest) {
                parser.rest = rest;
                if wanted.is_some_and(|wanted| wanted.member(name).is_some()) {
                    // Built in its place. `push` would build it on the stack first, and stall on the copy.
                    members.resize_with(members.len() + 1, || match value {
                        Plain::String(text) => (name.into(), Json::String(text.into())),
                        Plain::Integer(digits) => (name.into(), Json::Integer(digits)),
                        Plain::Real(digits) => (name.into(), Json::Real(digits)),
                    });
                }
                return Some(());
            }
            let name = parser.name().filter(|_| parser.eat(b':'))?;
            let inside = wanted.and_then(|wanted| wanted.member(&name));
            let value = parser.value(levels, inside)?;
            if inside.is_some() {
                members.push((name, value));
            }
            Some(())
        })?;
        Some(members)
    }

    #[inline(always)]
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.rest = &self.rest[1..];
        if self.eat(close) {
            return Some(());
        }
        loop {
            item(self)?;
            if !self.eat(b',') {
                return self.eat(close).then_some(());
            }
        }
    }

    fn word(&mut self) -> Option<Json<'a>> {
        let is_part = |b: &u8| b.is_ascii_alphanumeric() || matches!(b, b'+' | b'-' | b'.');
        let digits = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let length = digits + self.rest.bytes().skip(digits).take_while(is_part).count();
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        match word {
            _ if digits > 0 && digits == length && !word.starts_with('0') => {
                Some(Json::Integer(word))
            }
            "null" => Some(Json::Null),
            "true" | "false" => Some(Json::Boolean(word == "true")),
            "NaN" | "Infinity" | "+Infinity" | "-Infinity" | "+INF" | "-INF"
                if self.syntax.non_numbers =>
            {
                Some(Json::Real(word))
            }
            _ => number(word, self.syntax.leading_zeros),
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Cow<'a, str>> {
        let quote = self
            .peek()
            .filter(|b| *b == b'"' || (*b == b'\'' && self.syntax.single_quotes))?;
        self.rest = &self.rest[1..];
        match plain_length(self.rest.as_bytes(), quote) {
            Some(end) if self.rest.as_bytes()[end] == quote => {
                let (plain, rest) = self.rest.split_at(end);
                self.rest = &rest[1..];
                Some(plain.into())
            }
            _ => self.unusual_string(quote),
        }
    }

    /// The rest of a string that has escapes or control characters.
    fn unusual_string(&mut self, quote: u8) -> Option<Cow<'a, str>> {
        let mut unescaped = String::new();
        loop {
            let (plain, rest) = self
                .rest
                .split_at(self.rest.bytes().position(|b| b == quote || b == b'\\')?);
            self.rest = &rest[1..];
            match rest.as_bytes()[0] {
                _ if !self.syntax.control_characters && plain.bytes().any(|b| b < b' ') => {
                    return None;
                }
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
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        match letter {
            'u' => {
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
            _ if letter == char::from(quote) => Some(letter),
            _ => {
                let known = ESCAPES
                    .iter()
                    .find(|(other, _)| char::from(*other) == letter);
                known
                    .map(|(_, plain)| char::from(*plain))
                    .or(self.syntax.any_escape.then_some(letter))
            }
        }
    }

    fn code_unit(&mut self) -> Option<u16> {
        let (digits, rest) = self.rest.split_at_checked(4)?;
        self.rest = rest;
        u16::from_str_radix(digits, 16).ok()
    }
}

fn number(word: &str, leading_zeros: bool) -> Option<Json<'_>> {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let unsigned = word.strip_prefix('-').unwrap_or(word).as_bytes();
    let mut rest = after_digits(unsigned)?;
    if !leading_zeros && unsigned[0] == b'0' && unsigned.len() - rest.len() > 1 {
        return None;
    }
    if rest.is_empty() {
        return Some(Json::Integer(word));
    }
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    if let [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] = rest {
        rest = after_digits(exponent)?;
    }
    rest.is_empty().then_some(Json::Real(word))
}
