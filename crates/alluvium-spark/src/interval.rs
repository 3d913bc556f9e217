//! Intervals as text: `'1 02:03' DAY TO MINUTE`, `'3 days 2 hours'`, and back.

use std::fmt::{self, Write};

use arrow::datatypes::{IntervalDayTime, IntervalMonthDayNano};
use datafusion::common::ScalarValue;

use crate::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use crate::cast::format::{write_fraction, write_time};
use crate::cast::parse::{Digits, split_sign};

/// The units of an interval, largest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Year,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
}

impl Unit {
    pub fn parse(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase();
        Some(match word.strip_suffix('s').unwrap_or(&word) {
            "year" => Self::Year,
            "month" => Self::Month,
            "week" => Self::Week,
            "day" => Self::Day,
            "hour" => Self::Hour,
            "minute" => Self::Minute,
            "second" => Self::Second,
            "millisecond" => Self::Millisecond,
            "microsecond" => Self::Microsecond,
            _ => return None,
        })
    }

    fn counts_months(self) -> bool {
        self <= Self::Month
    }

    /// In months or microseconds.
    fn length(self) -> i64 {
        match self {
            Self::Year => 12,
            Self::Month | Self::Microsecond => 1,
            Self::Week => 7 * MICROS_PER_DAY,
            Self::Day => MICROS_PER_DAY,
            Self::Hour => MICROS_PER_HOUR,
            Self::Minute => MICROS_PER_MINUTE,
            Self::Second => MICROS_PER_SECOND,
            Self::Millisecond => 1000,
        }
    }

    /// So many of this unit, in months or microseconds. Only seconds may have a fraction.
    fn times(self, count: &str) -> Option<i128> {
        let digits = Digits::parse(count).filter(|_| !count.contains(['e', 'E']))?;
        match self {
            Self::Second => {
                let fraction = digits.fraction.get(..6).unwrap_or(digits.fraction);
                Digits { fraction, ..digits }.unscaled(6)
            }
            _ if count.contains('.') => None,
            _ => digits.unscaled(0)?.checked_mul(self.length().into()),
        }
    }

    /// The field that follows this one, with the separator before it.
    fn next_field(self) -> Option<(char, Self)> {
        match self {
            Self::Year => Some(('-', Self::Month)),
            Self::Day => Some((' ', Self::Hour)),
            Self::Hour => Some((':', Self::Minute)),
            Self::Minute => Some((':', Self::Second)),
            _ => None,
        }
    }
}

/// The interval of `amount` months or microseconds whose smallest unit is `last`.
fn value(amount: i64, last: Unit) -> Option<ScalarValue> {
    Some(match last {
        Unit::Year | Unit::Month => ScalarValue::IntervalYearMonth(Some(amount.try_into().ok()?)),
        Unit::Week | Unit::Day => {
            let days = IntervalDayTime::new((amount / MICROS_PER_DAY) as i32, 0);
            ScalarValue::IntervalDayTime(Some(days))
        }
        _ => ScalarValue::DurationMicrosecond(Some(amount)),
    })
}

/// `INTERVAL 'text' first TO last`.
pub(crate) fn parse_fields(text: &str, first: Unit, last: Unit) -> Option<ScalarValue> {
    value(fields_amount(text, first, last)?, last)
}

fn fields_amount(text: &str, first: Unit, last: Unit) -> Option<i64> {
    let (negative, mut rest) = split_sign(text.trim());
    let (mut unit, mut total, mut limit) = (first, 0_i128, i128::from(u64::MAX));
    loop {
        let (count, next) = if unit == last {
            (rest, None)
        } else {
            let (separator, next) = unit.next_field()?;
            let (count, after) = rest.split_once(separator)?;
            rest = after;
            (count, Some(next))
        };
        let count = Some(count).filter(|count| !count.starts_with(['+', '-']))?;
        total += unit.times(count).filter(|amount| *amount < limit)?;
        limit = unit.length().into();
        match next {
            Some(next) => unit = next,
            None => return (if negative { -total } else { total }).try_into().ok(),
        }
    }
}

/// `INTERVAL '1 day 2 hours'`. Months do not mix with days and smaller units.
pub(crate) fn parse_units(text: &str) -> Option<ScalarValue> {
    let mut words = text.split_whitespace().peekable();
    words.next_if(|word| word.eq_ignore_ascii_case("interval"));
    let (mut total, mut last) = (0_i64, None::<Unit>);
    while let Some(word) = words.next() {
        let count = match word {
            "+" | "-" => format!("{word}{}", words.next()?),
            _ => word.to_owned(),
        };
        let unit = Unit::parse(words.next()?)?;
        if last.is_some_and(|last| last.counts_months() != unit.counts_months()) {
            return None;
        }
        total = total.checked_add(unit.times(&count)?.try_into().ok()?)?;
        last = last.max(Some(unit));
    }
    value(total, last?)
}

/// The months or microseconds in a string that is cast to an interval from `first` to `last`:
/// its bare fields, or a whole literal.
pub(crate) fn parse_cast(text: &str, first: Unit, last: Unit) -> Option<i64> {
    let Some((keyword, rest)) = text.split_once('\'') else {
        return fields_amount(text, first, last);
    };
    let (fields, units) = rest.split_once('\'')?;
    let (from, to) = match units.split_whitespace().collect::<Vec<_>>()[..] {
        [unit] => (Unit::parse(unit)?, Unit::parse(unit)?),
        [from, word, to] if word.eq_ignore_ascii_case("to") => {
            (Unit::parse(from)?, Unit::parse(to)?)
        }
        _ => return None,
    };
    let amount = fields_amount(fields, from, to).filter(|_| first <= from && to <= last)?;
    match keyword
        .to_ascii_lowercase()
        .split_whitespace()
        .collect::<Vec<_>>()[..]
    {
        ["interval"] | ["interval", "+"] => Some(amount),
        ["interval", "-"] => amount.checked_neg(),
        _ => None,
    }
}

pub(crate) fn write_year_month(out: &mut impl Write, months: i32) -> fmt::Result {
    let (sign, months) = (if months < 0 { "-" } else { "" }, months.unsigned_abs());
    write!(
        out,
        "INTERVAL '{sign}{}-{}' YEAR TO MONTH",
        months / 12,
        months % 12
    )
}

pub(crate) fn write_day_time(out: &mut impl Write, micros: i64) -> fmt::Result {
    let sign = if micros < 0 { "-" } else { "" };
    write!(out, "INTERVAL '{sign}{} ", (micros / MICROS_PER_DAY).abs())?;
    write_time(out, (micros % MICROS_PER_DAY).abs())?;
    out.write_str("' DAY TO SECOND")
}

pub(crate) fn write_calendar(out: &mut impl Write, value: IntervalMonthDayNano) -> fmt::Result {
    let micros = value.nanoseconds / 1000;
    let parts = [
        (i64::from(value.months / 12), "years"),
        (i64::from(value.months % 12), "months"),
        (i64::from(value.days), "days"),
        (micros / MICROS_PER_HOUR, "hours"),
        (micros % MICROS_PER_HOUR / MICROS_PER_MINUTE, "minutes"),
    ];
    let mut separator = "";
    for (count, unit) in parts.into_iter().filter(|(count, _)| *count != 0) {
        write!(out, "{separator}{count} {unit}")?;
        separator = " ";
    }
    let micros = micros % MICROS_PER_MINUTE;
    if micros == 0 && !separator.is_empty() {
        return Ok(());
    }
    let sign = if micros < 0 { "-" } else { "" };
    write!(out, "{separator}{sign}{}", micros.abs() / MICROS_PER_SECOND)?;
    write_fraction(out, micros.abs() % MICROS_PER_SECOND)?;
    out.write_str(" seconds")
}
