//! Dates and times as people write them. A year has four digits.

use alluvium_spark::Tz;
use alluvium_spark::text::{self, TimePatterns};
use chrono::{Datelike, Month, NaiveDate};

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;
const DAYS_BEFORE_1970: i32 = 719_163;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// The year is first or the month is a word, so there is no doubt.
    Evident,
    DayFirst,
    MonthFirst,
    /// Nothing has told the two apart, so only dates on which they agree are read.
    Undecided,
    /// By the options `dateFormat`, `timestampFormat` and `timestampNTZFormat`.
    Given,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Moment {
    /// Microseconds since 1970 on the wall clock.
    pub local: i64,
    pub zone: Option<Tz>,
    pub has_time: bool,
}

impl Order {
    pub(crate) fn parse(self, text: &str, patterns: &TimePatterns) -> Option<Moment> {
        if self == Self::Given {
            let (local, zone, has_time) = patterns.parse(text)?;
            return Some(Moment {
                local,
                zone,
                has_time,
            });
        }
        let (date, time) = iso_date(text).or_else(|| self.date(text))?;
        let local = i64::from(date.num_days_from_ce() - DAYS_BEFORE_1970) * MICROS_PER_DAY;
        if time.is_empty() {
            return Some(Moment {
                local,
                zone: None,
                has_time: false,
            });
        }
        let (micros, zone) = time_of_day(time.strip_prefix(['T', ' ', ','])?.trim_start())?;
        Some(Moment {
            local: local + micros,
            zone,
            has_time: true,
        })
    }

    /// The date, and the text after it.
    fn date(self, text: &str) -> Option<(NaiveDate, &str)> {
        let mut rest = text;
        let mut part = |is_first: bool| {
            let trimmed = if is_first {
                rest
            } else {
                rest.trim_start_matches(['/', '.', '-', ' ', ','])
            };
            let is_word = trimmed.starts_with(|c: char| c.is_ascii_alphabetic());
            let length = trimmed
                .bytes()
                .take_while(|byte| {
                    if is_word {
                        byte.is_ascii_alphabetic()
                    } else {
                        byte.is_ascii_digit()
                    }
                })
                .count();
            let gap = &rest[..rest.len() - trimmed.len()];
            rest = &trimmed[length..];
            (length > 0 && gap.len() <= 2).then_some((gap, &trimmed[..length]))
        };
        let ((_, a), (gap, b), (other_gap, c)) = (part(true)?, part(false)?, part(false)?);
        let named = |word: &str| {
            word.parse::<Month>()
                .ok()
                .map(|month| month.number_from_month())
        };
        let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| digits.len() <= 2);
        let is_numeric = gap == other_gap && ["/", ".", "-"].contains(&gap);
        let (year, month, day) = match (named(a), named(b), self) {
            (Some(month), _, _) => (c, month, b),
            (_, Some(month), _) if a.len() == 4 => (a, month, c),
            (_, Some(month), _) => (c, month, a),
            _ if !is_numeric => return None,
            // A version such as 2024.1.5 is no date.
            _ if a.len() == 4 => (
                a,
                number(b).filter(|_| gap != "." || b.len() + c.len() == 4)?,
                c,
            ),
            (_, _, Self::DayFirst) => (c, number(b)?, a),
            (_, _, Self::MonthFirst) => (c, number(a)?, b),
            (_, _, Self::Undecided) if number(a) == number(b) => (c, number(b)?, a),
            _ => return None,
        };
        let year = year.parse().ok().filter(|_| year.len() == 4)?;
        Some((NaiveDate::from_ymd_opt(year, month, number(day)?)?, rest))
    }
}

/// Nearly all dates are spelled so, and this is several times quicker than the general way.
fn iso_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1], _) = text.as_bytes().split_first_chunk()?
    else {
        return None;
    };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |value, digit| {
            Some(value * 10 + char::from(*digit).to_digit(10)?)
        })
    };
    let date = NaiveDate::from_ymd_opt(
        number(&[y0, y1, y2, y3])? as i32,
        number(&[m0, m1])?,
        number(&[d0, d1])?,
    )?;
    Some((date, &text[10..]))
}

fn time_of_day(text: &str) -> Option<(i64, Option<Tz>)> {
    const HALF_DAY: i64 = MICROS_PER_DAY / 2;
    let (clock, half) = match text.split_at_checked(text.len().saturating_sub(2)) {
        Some((clock, half)) if half.eq_ignore_ascii_case("am") => (clock.trim_end(), Some(0)),
        Some((clock, half)) if half.eq_ignore_ascii_case("pm") => {
            (clock.trim_end(), Some(HALF_DAY))
        }
        _ => (text, None),
    };
    let fraction = clock.split_once('.').map_or("", |(_, fraction)| fraction);
    let loses_digits = fraction
        .bytes()
        .take_while(u8::is_ascii_digit)
        .skip(6)
        .any(|digit| digit != b'0');
    let (micros, zone) =
        text::time_of_day(clock).filter(|_| clock.contains(':') && !loses_digits)?;
    Some((half.map_or(micros, |half| micros % HALF_DAY + half), zone))
}
