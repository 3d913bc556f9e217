//! Spark's date patterns, which are those of Java's `DateTimeFormatter`, and formatting by them.

use std::fmt::{self, Write};
use std::iter::Peekable;
use std::str::Chars;

use alluvium_error::{Class, Error, class};
use datafusion::common::DataFusionError;
use datafusion::error::Result;

use super::fields::day_of_year;
use super::{MONTHS, WEEKDAYS, weekday};
use crate::calendar::{MICROS_PER_SECOND, civil_from_days, split_day};
use crate::cast::format::write_padded;
use crate::errors::unsupported;
use crate::time_zone::Tz;

const MAX_NESTING: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Pattern(pub(super) Vec<Item>);

#[derive(Debug, Clone)]
pub(super) enum Item {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
    Optional(Vec<Item>),
}

impl Pattern {
    pub fn for_formatting(text: &str) -> Result<Self> {
        Self::new(text, "")
    }

    pub fn for_parsing(text: &str) -> Result<Self> {
        Self::new(text, "EFqQ")
    }

    fn new(text: &str, refused: &'static str) -> Result<Self> {
        let chars = text.chars().peekable();
        Reader {
            text,
            chars,
            refused,
        }
        .items(0)
        .map(Self)
    }

    /// An instant as the clocks of `zone` show it.
    pub fn format(&self, instant: i64, zone: Tz) -> Result<String> {
        let (date, time) = split_day(zone.to_local(instant));
        let (year, month, day) = civil_from_days(date);
        let moment = Moment {
            instant,
            zone,
            date,
            year,
            month,
            day,
            time,
        };
        let mut out = String::with_capacity(32);
        // Only a zone without a name fails.
        moment.write(&self.0, &mut out).map_err(|_| {
            unsupported(format!(
                "The pattern letter z for the zone {zone} in the year {year} (VV gives its id, \
                 and XXX its offset)"
            ))
        })?;
        Ok(out)
    }
}

struct Reader<'a> {
    text: &'a str,
    chars: Peekable<Chars<'a>>,
    /// The letters that have no meaning for this use.
    refused: &'static str,
}

impl Reader<'_> {
    fn items(&mut self, depth: usize) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        while let Some(c) = self.chars.next() {
            match c {
                '\'' => self.quoted(&mut items)?,
                '[' if depth < MAX_NESTING => items.push(Item::Optional(self.items(depth + 1)?)),
                ']' if depth > 0 => break,
                '[' | ']' | '{' | '}' | '#' => {
                    return Err(self.invalid(&format!("{c} must be in quotes")));
                }
                'a'..='z' | 'A'..='Z' => items.push(self.field(c)?),
                _ => items.push(Item::Literal(c)),
            }
        }
        Ok(items)
    }

    /// Two quotes stand for one, inside quotes or not.
    fn quoted(&mut self, items: &mut Vec<Item>) -> Result<()> {
        if self.chars.next_if_eq(&'\'').is_some() {
            items.push(Item::Literal('\''));
            return Ok(());
        }
        while let Some(c) = self.chars.next() {
            if c == '\'' && self.chars.next_if_eq(&'\'').is_none() {
                return Ok(());
            }
            items.push(Item::Literal(c));
        }
        Err(self.invalid("a quote is not closed"))
    }

    fn field(&mut self, letter: char) -> Result<Item> {
        let count = 1 + std::iter::from_fn(|| self.chars.next_if_eq(&letter)).count();
        let fits = match letter {
            'a' | 'F' => count == 1,
            'V' => count == 2,
            'O' => count == 1 || count == 4,
            'd' | 'h' | 'H' | 'k' | 'K' | 'm' | 's' => count <= 2,
            'D' | 'z' => count <= 3,
            'G' | 'M' | 'L' | 'E' | 'Q' | 'q' => count <= 4,
            'X' | 'x' | 'Z' => count <= 5,
            'y' => count <= 6,
            'S' => count <= 9,
            'Y' | 'W' | 'w' | 'u' | 'e' | 'c' => {
                let reason = format!("{letter} counts in weeks; use y for the year, or `extract`");
                return Err(self.error(
                    class::INCONSISTENT_BEHAVIOR_CROSS_VERSION::DATETIME_WEEK_BASED_PATTERN,
                    &reason,
                ));
            }
            _ => return Err(self.invalid(&format!("the letter {letter} must be in quotes"))),
        };
        let reason = match (fits, self.refused.contains(letter)) {
            (true, false) => return Ok(Item::Field(letter, count)),
            (false, _) => format!("{letter} cannot stand {count} time(s)"),
            (_, true) => format!("{letter} is for formatting only"),
        };
        Err(self.error(
            class::INCONSISTENT_BEHAVIOR_CROSS_VERSION::DATETIME_PATTERN_RECOGNITION,
            &reason,
        ))
    }

    fn invalid(&self, reason: &str) -> DataFusionError {
        self.error(class::INVALID_DATETIME_PATTERN, reason)
    }

    fn error(&self, class: Class, reason: &str) -> DataFusionError {
        Error::new(
            class,
            format!(
                "The date pattern '{:.200}' is not valid: {reason}.",
                self.text
            ),
        )
        .into()
    }
}

struct Moment {
    instant: i64,
    zone: Tz,
    date: i32,
    year: i32,
    month: u32,
    day: u32,
    /// Microseconds since midnight.
    time: i64,
}

impl Moment {
    fn write(&self, items: &[Item], out: &mut String) -> fmt::Result {
        items.iter().try_for_each(|item| match item {
            Item::Literal(c) => out.write_char(*c),
            Item::Optional(items) => self.write(items, out),
            Item::Field(letter, count) => self.write_field(*letter, *count, out),
        })
    }

    fn write_field(&self, letter: char, count: usize, out: &mut String) -> fmt::Result {
        let name = |name: &'static str| if count == 4 { name } else { &name[..3] };
        let (seconds, quarter) = (self.time / MICROS_PER_SECOND, self.month.div_ceil(3));
        let hour = seconds / 3600;
        let number: i64 = match (letter, count) {
            ('y', 2) => (self.year % 100).abs().into(),
            ('y', _) => {
                let is_long = count >= 4 && self.year >= 10_i32.pow(count as u32);
                out.push_str(if self.year < 0 {
                    "-"
                } else if is_long {
                    "+"
                } else {
                    ""
                });
                self.year.abs().into()
            }
            ('M' | 'L', ..=2) => self.month.into(),
            ('Q' | 'q', ..=2) => quarter.into(),
            ('d', _) => self.day.into(),
            ('D', _) => day_of_year(self.date).into(),
            ('F', _) => ((self.day - 1) % 7 + 1).into(),
            ('H', _) => hour,
            ('k', _) => (hour + 23) % 24 + 1,
            ('K', _) => hour % 12,
            ('h', _) => (hour + 11) % 12 + 1,
            ('m', _) => seconds / 60 % 60,
            ('s', _) => seconds % 60,
            ('S', _) => self.time % MICROS_PER_SECOND * 1000 / 10_i64.pow(9 - count as u32),
            ('M' | 'L', _) => return out.write_str(name(MONTHS[self.month as usize - 1])),
            ('E', _) => return out.write_str(name(WEEKDAYS[weekday(self.date) as usize])),
            ('Q' | 'q', 3) => return write!(out, "Q{quarter}"),
            ('Q' | 'q', _) => {
                return write!(
                    out,
                    "{} quarter",
                    ["1st", "2nd", "3rd", "4th"][quarter as usize - 1]
                );
            }
            ('a', _) => return out.write_str(if hour < 12 { "AM" } else { "PM" }),
            ('G', _) => return out.write_str(eras(count)[usize::from(self.year > 0)]),
            ('V', _) => return write!(out, "{}", self.zone),
            ('z', _) => return self.write_zone_name(out),
            _ => return write_offset(self.zone.offset_at(self.instant), letter, count, out),
        };
        write_padded(out, number.unsigned_abs(), count)
    }

    fn write_zone_name(&self, out: &mut String) -> fmt::Result {
        out.write_str(&self.zone.abbreviation_at(self.instant).ok_or(fmt::Error)?)
    }
}

pub(super) fn eras(count: usize) -> [&'static str; 2] {
    if count == 4 {
        ["Before Christ", "Anno Domini"]
    } else {
        ["BC", "AD"]
    }
}

fn write_offset(offset: i32, letter: char, count: usize, out: &mut String) -> fmt::Result {
    let (sign, size) = (if offset < 0 { '-' } else { '+' }, offset.abs());
    let (hours, minutes, seconds) = (size / 3600, size / 60 % 60, size % 60);
    let is_gmt = matches!((letter, count), ('O', _) | ('Z', 4));
    if is_gmt {
        out.push_str("GMT");
    }
    let (width, separator, always_minutes, may_have_seconds) = match (letter, count) {
        _ if offset == 0 && is_gmt => return Ok(()),
        ('X', _) | ('Z', 5) if offset == 0 => return out.write_char('Z'),
        ('O', 1) => (1, ":", false, true),
        ('X' | 'x', 1) => (2, "", false, false),
        ('X' | 'x', 2) | ('Z', ..=3) => (2, "", true, false),
        ('X' | 'x', 3) => (2, ":", true, false),
        ('X' | 'x', 4) => (2, "", true, true),
        _ => (2, ":", true, true),
    };
    let shows_seconds = may_have_seconds && seconds != 0;
    write!(out, "{sign}{hours:0width$}")?;
    if always_minutes || minutes != 0 || shows_seconds {
        write!(out, "{separator}{minutes:02}")?;
    }
    if shows_seconds {
        write!(out, "{separator}{seconds:02}")?;
    }
    Ok(())
}
