//! Java's regular expressions, translated for `fancy-regex`.
//!
//! That crate runs a pattern in linear time unless it has look-around or back references.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use alluvium_error::err;
use datafusion::common::DataFusionError;
use datafusion::error::Result;
use fancy_regex::{Captures, Regex, RegexBuilder};

const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const LINE_END: &str = r"[\n\r\x{85}\x{2028}\x{2029}]";
const BACKTRACK_LIMIT: usize = 50_000_000;
const CACHED_PATTERNS: usize = 64;

pub(super) struct JavaRegex {
    text: String,
    /// Right for text in which no line end can matter to `^` or `$`.
    plain: Regex,
    /// Needs look-around, so it is slower.
    with_line_ends: Option<Regex>,
    is_multiline: bool,
}

thread_local! {
    /// Patterns are arguments, so without this each batch would compile its own.
    static COMPILED: RefCell<HashMap<String, Rc<JavaRegex>>> = RefCell::default();
}

/// Remembers the pattern of the row before, which is nearly always the same.
#[derive(Default)]
pub(super) struct Patterns(Option<Rc<JavaRegex>>);

impl Patterns {
    pub fn get(&mut self, pattern: &str) -> Result<&JavaRegex> {
        let regex = match self.0.take() {
            Some(last) if last.text == pattern => last,
            _ => COMPILED.with_borrow_mut(|compiled| {
                if let Some(regex) = compiled.get(pattern) {
                    return Ok(Rc::clone(regex));
                }
                if compiled.len() == CACHED_PATTERNS {
                    compiled.clear();
                }
                let regex = Rc::new(JavaRegex::new(pattern)?);
                compiled.insert(pattern.into(), Rc::clone(&regex));
                Result::<_>::Ok(regex)
            })?,
        };
        Ok(self.0.insert(regex))
    }
}

impl JavaRegex {
    fn new(pattern: &str) -> Result<Self> {
        let invalid = |reason: String| {
            err!(
                INVALID_PARAMETER_VALUE::PATTERN,
                "'{pattern:.200}' is not a valid regular expression: {reason}."
            )
        };
        let translate = |line_ends| {
            let translated = Translator::new(pattern, line_ends).run();
            translated
                .ok_or_else(|| invalid("an escape, group or flag is wrong or not supported".into()))
        };
        let compile = |translated: &str| {
            let regex = RegexBuilder::new(translated)
                .backtrack_limit(BACKTRACK_LIMIT)
                .build();
            regex.map_err(|error| invalid(error.to_string()))
        };
        let (plain, exact) = (translate(false)?, translate(true)?);
        Ok(Self {
            text: pattern.into(),
            plain: compile(&plain.out)?,
            with_line_ends: (exact.out != plain.out)
                .then(|| compile(&exact.out))
                .transpose()?,
            is_multiline: exact.was_multiline,
        })
    }

    fn for_text(&self, text: &str) -> &Regex {
        match &self.with_line_ends {
            Some(exact) if text.ends_with(LINE_ENDS) => exact,
            Some(exact) if self.is_multiline && (text.is_empty() || text.contains(LINE_ENDS)) => {
                exact
            }
            _ => &self.plain,
        }
    }

    /// Without the whole match.
    pub fn group_count(&self) -> usize {
        self.plain.captures_len() - 1
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.plain
            .capture_names()
            .position(|other| other == Some(name))
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.for_text(text).is_match(text).map_err(gave_up)
    }

    pub fn find_all(&self, text: &str) -> impl Iterator<Item = Result<Range<usize>>> {
        let regex = self.for_text(text);
        successive(text, move |start| {
            Ok(regex
                .find_from_pos(text, start)?
                .map(|found| (found.range(), found.range())))
        })
    }

    pub fn capture_all<'t>(&self, text: &'t str) -> impl Iterator<Item = Result<Captures<'t>>> {
        let regex = self.for_text(text);
        successive(text, move |start| {
            let groups = regex.captures_from_pos(text, start)?;
            Ok(groups.and_then(|groups| Some((groups.get(0)?.range(), groups))))
        })
    }
}

/// Unlike Rust's, Java's search finds an empty match right after another match.
fn successive<T>(
    text: &str,
    find: impl Fn(usize) -> fancy_regex::Result<Option<(Range<usize>, T)>>,
) -> impl Iterator<Item = Result<T>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let found = find(next.take()?).map_err(gave_up).transpose()?;
        Some(found.map(|(range, found)| {
            next = match range.is_empty() {
                true => text[range.end..]
                    .chars()
                    .next()
                    .map(|c| range.end + c.len_utf8()),
                false => Some(range.end),
            };
            found
        }))
    })
}

fn gave_up(error: fancy_regex::Error) -> DataFusionError {
    err!(
        INVALID_PARAMETER_VALUE::PATTERN,
        "A regular expression backtracks too much ({error}). Simplify it."
    )
    .into()
}

/// The flags that change what this module writes.
#[derive(Clone, Copy, Default)]
struct Flags {
    dot_matches_all: bool,
    multiline: bool,
    unicode_classes: bool,
    ignore_case: bool,
    unicode_case: bool,
}

impl Flags {
    /// What `(?i)` alone asks for. Rust has no such flag, so both cases are written out.
    fn folds_ascii(self) -> bool {
        self.ignore_case && !self.unicode_case
    }

    fn folds_unicode(self) -> bool {
        self.ignore_case && self.unicode_case
    }
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    line_ends: bool,
    flags: Flags,
    outer_flags: Vec<Flags>,
    class_depth: usize,
    /// The `a` of `[a-z]`, until the `z` is read.
    range_start: Option<char>,
    was_multiline: bool,
}

impl<'a> Translator<'a> {
    fn new(pattern: &'a str, line_ends: bool) -> Self {
        Self {
            rest: pattern,
            out: String::new(),
            line_ends,
            flags: Flags::default(),
            outer_flags: Vec::new(),
            class_depth: 0,
            range_start: None,
            was_multiline: false,
        }
    }

    fn run(mut self) -> Option<Self> {
        while let Some(c) = self.next() {
            match c {
                '\\' => self.escape()?,
                '[' => self.open_class(),
                ']' if self.class_depth > 0 => {
                    self.class_depth -= 1;
                    self.out.push(']');
                }
                // Rust gives `[:alpha:]`, `--` and `~~` a meaning inside a class.
                ':' | '~' if self.class_depth > 0 => self.literal(c),
                '-' if self.class_depth > 0 && self.out.ends_with('-') => self.literal(c),
                _ if self.class_depth > 0 => self.character(c, c.encode_utf8(&mut [0; 4])),
                '(' => self.open_group()?,
                ')' => {
                    self.flags = self.outer_flags.pop()?;
                    self.out.push(')');
                }
                '.' if self.flags.dot_matches_all => self.out.push_str("(?s:.)"),
                '.' => self.out.extend(["[^", LINE_END, "]"]),
                '^' if self.flags.multiline && self.line_ends => {
                    self.out
                        .extend([r"(?:\A|(?<=", LINE_END, r"))(?!(?<=\r)\n)(?!\z)"]);
                }
                '$' => self.end_anchor(self.flags.multiline),
                _ => self.character(c, c.encode_utf8(&mut [0; 4])),
            }
        }
        Some(self)
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .inspect(|rest| self.rest = rest)
            .is_some()
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(before)
    }

    fn literal(&mut self, c: char) {
        self.character(c, &format!(r"\x{{{:x}}}", u32::from(c)));
    }

    /// Writes `c`, and the other case of the letters that it stands for if only ASCII is folded.
    fn character(&mut self, c: char, spelling: &str) {
        if !self.flags.folds_ascii() {
            return self.out.push_str(spelling);
        }
        let start = self.range_start.take();
        let opens_range = self.class_depth > 0
            && start.is_none()
            && !self.rest.starts_with("-]")
            && !self.rest.starts_with("-[")
            && self.eat("-");
        if opens_range {
            self.range_start = Some(c);
            return self.out.extend([spelling, "-"]);
        }
        let letters = (b'A'..=b'z').filter(u8::is_ascii_alphabetic);
        let letters =
            letters.filter(|letter| (start.unwrap_or(c)..=c).contains(&char::from(*letter)));
        let others: String = letters.map(|letter| char::from(letter ^ 0x20)).collect();
        match self.class_depth {
            _ if others.is_empty() => self.out.push_str(spelling),
            0 => self.out.extend(["[", spelling, &others, "]"]),
            _ => self.out.extend([spelling, "[", &others, "]"]),
        }
    }

    /// Without the multiline flag, `$` also matches before a last line end.
    fn end_anchor(&mut self, multiline: bool) {
        match (self.line_ends, multiline) {
            (false, _) => self.out.push_str(r"\z"),
            (true, true) => self.out.extend([r"(?!(?<=\r)\n)(?=", LINE_END, r"|\z)"]),
            (true, false) => self
                .out
                .extend([r"(?!(?<=\r)\n)(?=(?:\r\n|", LINE_END, r")?\z)"]),
        }
    }

    fn open_class(&mut self) {
        self.class_depth += 1;
        self.out.push('[');
        if self.eat("^") {
            self.out.push('^');
        }
        if self.eat("]") {
            self.literal(']');
        }
    }

    fn open_group(&mut self) -> Option<()> {
        let outer = self.flags;
        let is_flag = |c: char| c.is_ascii_alphabetic() || c == '-';
        let Some(rest) = self
            .rest
            .strip_prefix('?')
            .filter(|rest| rest.starts_with(is_flag))
        else {
            self.outer_flags.push(outer);
            self.out.push('(');
            let after_bracket = self.rest.strip_prefix("?<").unwrap_or_default();
            if after_bracket.starts_with(|c: char| c.is_ascii_alphabetic()) {
                let name = self.until(">")?;
                self.out.extend([name, ">"]);
            }
            return Some(());
        };
        let (flags, rest) = rest.split_at(rest.find([')', ':'])?);
        let (mut on, mut kept) = (true, String::new());
        for flag in flags.chars() {
            match flag {
                '-' => on = false,
                's' => self.flags.dot_matches_all = on,
                'm' => self.flags.multiline = on,
                'U' => (self.flags.unicode_classes, self.flags.unicode_case) = (on, on),
                'i' => self.flags.ignore_case = on,
                'u' => self.flags.unicode_case = on,
                'x' => kept += if on { "(?x)" } else { "(?-x)" },
                _ => return None,
            }
        }
        match (outer.folds_unicode(), self.flags.folds_unicode()) {
            (false, true) => kept += "(?i)",
            (true, false) => kept += "(?-i)",
            _ => {}
        }
        self.was_multiline |= self.flags.multiline;
        self.rest = &rest[1..];
        if rest.starts_with(':') {
            self.outer_flags.push(outer);
            self.out.push_str("(?:");
        }
        self.out.push_str(&kept);
        Some(())
    }

    fn escape(&mut self) -> Option<()> {
        let c = self.next()?;
        let is_unicode = self.flags.unicode_classes;
        match c {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' if is_unicode => self.out.extend(['\\', c]),
            'd' | 'D' => self.class(c, "0-9"),
            's' | 'S' => self.class(c, r"\x20\t-\r"),
            'w' | 'W' => self.class(c, "0-9A-Za-z_"),
            'h' | 'H' => self.class(c, r"\t\x{180e}\p{Zs}"),
            'v' | 'V' => self.class(c, r"\n-\r\x{85}\x{2028}\x{2029}"),
            'R' => self.out.push_str(r"(?:\r\n|[\n-\r\x{85}\x{2028}\x{2029}])"),
            'p' | 'P' => self.property(c)?,
            'Z' => self.end_anchor(false),
            'Q' => {
                let quoted = self
                    .until(r"\E")
                    .unwrap_or_else(|| std::mem::take(&mut self.rest));
                quoted.chars().for_each(|c| self.literal(c));
            }
            // A back reference would compare exactly, whatever the flags.
            'k' | '1'..='9' if self.flags.ignore_case => return None,
            'A' | 'z' | 'b' | 'B' | 'k' | '1'..='9' => self.out.extend(['\\', c]),
            _ => {
                let c = self.escaped_character(c)?;
                self.literal(c);
            }
        }
        Some(())
    }

    fn escaped_character(&mut self, c: char) -> Option<char> {
        match c {
            'a' => Some('\x07'),
            'e' => Some('\x1b'),
            't' => Some('\t'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            'f' => Some('\x0c'),
            'x' if self.eat("{") => char::from_u32(u32::from_str_radix(self.until("}")?, 16).ok()?),
            'x' => char::from_u32(self.number(2, 16)?.into()),
            'c' => char::from_u32(u32::from(self.next()?) ^ 64),
            '0' => {
                let most = if self.rest.starts_with(['0', '1', '2', '3']) {
                    3
                } else {
                    2
                };
                let digits = self.rest.chars().take(most).take_while(|c| c.is_digit(8));
                char::from_u32(self.number(digits.count(), 8)?.into())
            }
            'u' => {
                let first = self.number(4, 16)?;
                let is_pair = (0xd800..0xdc00).contains(&first) && self.eat(r"\u");
                let second = if is_pair { self.number(4, 16) } else { None };
                char::decode_utf16([first].into_iter().chain(second))
                    .next()?
                    .ok()
            }
            _ => Some(c).filter(|c| !c.is_ascii_alphabetic()),
        }
    }

    fn number(&mut self, digits: usize, radix: u32) -> Option<u16> {
        let (digits, rest) = self.rest.split_at_checked(digits)?;
        self.rest = rest;
        u16::from_str_radix(digits, radix).ok()
    }

    /// A capital `letter` negates.
    fn class(&mut self, letter: char, members: &str) {
        let open = if letter.is_ascii_uppercase() {
            "[^"
        } else {
            "["
        };
        self.out.extend([open, members, "]"]);
    }

    fn property(&mut self, letter: char) -> Option<()> {
        const POSIX: [&str; 13] = [
            "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print",
            "Blank", "Cntrl", "XDigit", "Space",
        ];
        let name: String = if self.eat("{") {
            self.until("}")?.into()
        } else {
            self.next()?.to_string()
        };
        let name = match name.as_str() {
            other if !self.flags.ignore_case => other,
            "Lower" | "Upper" if !self.flags.unicode_classes => "Alpha",
            "Lu" | "Ll" | "Lt" | "IsLu" | "IsLl" | "IsLt" => "LC",
            "IsLowercase" | "IsUppercase" | "IsTitlecase" => "Cased",
            other => other,
        };
        let members = match POSIX.contains(&name) && !self.flags.unicode_classes {
            true => format!("[:{}:]", name.to_ascii_lowercase()),
            false => format!(r"\p{{{}}}", name.strip_prefix("Is").unwrap_or(name)),
        };
        self.class(letter, &members);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(100))]

        #[test]
        fn quoted_text_matches_only_itself(text in r"[ -DF-~é\n]{1,8}") {
            let regex = JavaRegex::new(&format!(r"\A\Q{text}\E\z")).unwrap();
            prop_assert!(regex.is_match(&text).unwrap());
            let longer = text + "x";
            prop_assert!(!regex.is_match(&longer).unwrap());
        }

        #[test]
        fn matches_lie_in_order_whatever_the_pattern(pattern in r"[\\a0upQ{}()?:m^$.*\[\]é-]{0,7}") {
            if let Ok(regex) = JavaRegex::new(&pattern) {
                let found: Vec<_> = regex.find_all("aé\r\n").map(|found| found.unwrap()).collect();
                prop_assert!(found.is_sorted_by(|a, b| a.end <= b.start));
            }
        }
    }
}
