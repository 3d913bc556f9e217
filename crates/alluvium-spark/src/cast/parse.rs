//! Strings to values, as Spark's casts read them. Malformed text gives `None`.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow::compute;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use chrono::Utc;
use datafusion::error::Result;

use super::number::{fits, rescale};
use crate::calendar::{MICROS_PER_SECOND, days_from_civil, join_day, split_day};
use crate::cast::interval as interval_text;
use crate::errors;
use crate::interval::Units;
use crate::time_zone::Tz;
use crate::types::CALENDAR_INTERVAL;

pub(super) fn from_strings(array: &ArrayRef, to: &DataType, tz: Tz) -> Result<ArrayRef> {
    use DataType::*;
    if *to == Binary {
        return Ok(compute::cast(array, to)?);
    }
    let views = compute::cast(array, &Utf8View)?;
    let texts = views.as_string_view();
    Ok(match to {
        Boolean => Arc::new(BooleanArray::from_iter(texts.iter().map(|t| boolean(t?)))),
        Int8 => each::<Int8Type>(texts, to, integer),
        Int16 => each::<Int16Type>(texts, to, integer),
        Int32 => each::<Int32Type>(texts, to, integer),
        Int64 => each::<Int64Type>(texts, to, integer),
        Float32 => each::<Float32Type>(texts, to, float),
        Float64 => each::<Float64Type>(texts, to, float),
        Decimal128(p, s) => each::<Decimal128Type>(texts, to, |text| decimal(text, *p, *s)),
        Date32 => each::<Date32Type>(texts, to, date),
        Timestamp(_, None) => each::<TimestampMicrosecondType>(texts, to, |t| Some(datetime(t)?.0)),
        Timestamp(..) => each::<TimestampMicrosecondType>(texts, to, |t| {
            timestamp(t, tz).or_else(|| time_today(t, tz))
        }),
        &CALENDAR_INTERVAL => {
            each::<IntervalMonthDayNanoType>(texts, to, interval_text::parse_calendar)
        }
        _ if let Some(units) = Units::of(to) => {
            let amounts = texts
                .iter()
                .map(|text| interval_text::parse_cast(text?, units));
            units.array(&amounts.collect())
        }
        _ => {
            return Err(errors::cannot_cast(&Utf8, to).into());
        }
    })
}

fn each<T: ArrowPrimitiveType>(
    texts: &StringViewArray,
    to: &DataType,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> ArrayRef {
    let values: PrimitiveArray<T> = texts.iter().map(|text| parse(text?)).collect();
    Arc::new(values.with_data_type(to.clone()))
}

fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c <= ' ' || c == '\x7f')
}

pub fn boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|w| w.eq_ignore_ascii_case(trim(text)));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        return Some(true);
    }
    is_one_of(["false", "f", "no", "n", "0"]).then_some(false)
}

fn integer<T: FromStr>(text: &str) -> Option<T> {
    trim(text).parse().ok()
}

pub fn float<T: FromStr>(text: &str) -> Option<T> {
    let text = match trim(text) {
        // The sign of a NaN would change its place in Arrow's order.
        "-NaN" => "NaN",
        text if text.eq_ignore_ascii_case("-nan") => return None,
        text => text,
    };
    let without_suffix = || {
        text.strip_suffix(['d', 'D', 'f', 'F'])
            .filter(|t| is_number(t))
    };
    text.parse().ok().or_else(|| without_suffix()?.parse().ok())
}

/// A number in decimal notation: `[+-]whole[.fraction][e[+-]exponent]`.
pub(crate) struct Digits<'a> {
    pub negative: bool,
    pub whole: &'a str,
    pub fraction: &'a str,
    pub exponent: i32,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (negative, text) = split_sign(trim(text));
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse().ok()?),
            None => (text, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
        (digits.peek().is_some() && digits.all(|b| b.is_ascii_digit())).then_some(Self {
            negative,
            whole,
            fraction,
            exponent,
        })
    }

    /// The value times ten to the `scale`, rounded half up.
    pub fn unscaled(&self, scale: i8) -> Option<i128> {
        let kept = self.whole.len() as i64 + i64::from(self.exponent) + i64::from(scale);
        let digits = self.whole.bytes().chain(self.fraction.bytes());
        let (mut value, mut missing) = (0_i128, kept);
        for digit in digits.map(|b| i128::from(b - b'0')) {
            if missing <= 0 {
                value = value.checked_add(i128::from(missing == 0 && digit >= 5))?;
                break;
            }
            value = value.checked_mul(10)?.checked_add(digit)?;
            missing -= 1;
        }
        if missing > 0 && value != 0 {
            value = rescale(value, missing.try_into().ok()?)?;
        }
        Some(if self.negative { -value } else { value })
    }
}

pub(crate) fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

pub(super) fn is_number(text: &str) -> bool {
    Digits::parse(text).is_some()
}

pub fn decimal(text: &str, precision: u8, scale: i8) -> Option<i128> {
    let value = Digits::parse(text)?.unscaled(scale)?;
    fits(value, precision).then_some(value)
}

/// `[+-]yyyy[-[m]m[-[d]d[( |T)anything]]]`, as days since 1970.
pub(crate) fn date(text: &str) -> Option<i32> {
    Some(date_prefix(trim(text))?.0)
}

/// A timestamp in the zone that it names, or else in `tz`.
pub(crate) fn timestamp(text: &str, tz: Tz) -> Option<i64> {
    let (local, zone) = datetime(text)?;
    Some(zone.unwrap_or(tz).to_instant(local))
}

/// `[T]h:m[:s[.fraction][zone]]`, which a cast takes for that time of today.
pub(crate) fn time_today(text: &str, tz: Tz) -> Option<i64> {
    let text = trim(text);
    let time = text
        .strip_prefix('T')
        .or(text.contains(':').then_some(text))?;
    let (micros, zone) = time_of_day(time)?;
    let zone = zone.unwrap_or(tz);
    let today = split_day(zone.to_local(Utc::now().timestamp_micros())).0;
    Some(zone.to_instant(join_day(today, micros)?))
}

/// `date[( |T)h[:m[:s[.fraction][zone]]]]`, as a wall-clock time and its zone.
pub fn datetime(text: &str) -> Option<(i64, Option<Tz>)> {
    let (days, Some(time)) = date_prefix(trim(text))? else {
        return Some((join_day(date(text)?, 0)?, None));
    };
    let (micros, zone) = time_of_day(time)?;
    Some((join_day(days, micros)?, zone))
}

/// `h[:m[:s[.fraction][zone]]]`, as microseconds since midnight and their zone.
pub fn time_of_day(mut rest: &str) -> Option<(i64, Option<Tz>)> {
    let mut seconds = 0;
    for (limit, unit) in [(24, 3600), (60, 60), (60, 1)] {
        seconds += i64::from(digits(&mut rest, 1, 2).filter(|value| *value < limit)?) * unit;
        if rest.is_empty() || unit == 1 {
            break;
        }
        rest = rest.strip_prefix(':')?;
    }
    let mut micros = seconds * MICROS_PER_SECOND;
    if let Some(fraction) = rest.strip_prefix('.') {
        let length = fraction.bytes().take_while(u8::is_ascii_digit).count();
        let places = fraction
            .bytes()
            .take(length)
            .zip([100_000, 10_000, 1000, 100, 10, 1]);
        micros += places
            .map(|(b, unit)| i64::from(b - b'0') * unit)
            .sum::<i64>();
        rest = &fraction[length..];
    }
    let zone = match rest.trim_start() {
        "" => None,
        zone => Some(Tz::parse(zone)?),
    };
    Some((micros, zone))
}

/// The date, and the text after its separator if it has one.
fn date_prefix(text: &str) -> Option<(i32, Option<&str>)> {
    let (negative, mut rest) = split_sign(text);
    let year = digits(&mut rest, 4, 7)? as i32;
    let mut month_and_day = [1, 1];
    for part in &mut month_and_day {
        if rest.is_empty() {
            break;
        }
        rest = rest.strip_prefix('-')?;
        *part = digits(&mut rest, 1, 2)?;
    }
    let [month, day] = month_and_day;
    let days = days_from_civil(if negative { -year } else { year }, month, day)?;
    match rest {
        "" => Some((days, None)),
        _ => Some((days, Some(rest.strip_prefix([' ', 'T'])?))),
    }
}

/// Takes the leading digits off `text`, if there are from `min` to `max` of them.
#[inline(always)]
fn digits(text: &mut &str, min: usize, max: usize) -> Option<u32> {
    let (mut number, mut length) = (0, 0);
    while length <= max
        && let Some(digit @ b'0'..=b'9') = text.as_bytes().get(length)
    {
        number = number * 10 + u32::from(digit - b'0');
        length += 1;
    }
    *text = &text[length..];
    (min..=max).contains(&length).then_some(number)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cast::format;

    proptest! {
        #[test]
        fn no_text_panics(text in "[-+0-9.:eTZ é]{0,30}") {
            let parsed = (date(&text), datetime(&text), decimal(&text, 38, 10));
            // Whatever is a timestamp is also a date.
            prop_assert!(parsed.1.is_none() || parsed.0.is_some());
        }

        #[test]
        fn timestamps_round_trip(micros: i64) {
            let mut text = String::new();
            format::write_datetime(&mut text, micros).unwrap();
            prop_assert_eq!(datetime(&text), Some((micros, None)));
        }

        #[test]
        fn decimals_round_trip(value in -(10_i128.pow(38) - 1)..10_i128.pow(38), scale in 0_i8..=38) {
            let mut text = String::new();
            format::write_decimal(&mut text, value, scale).unwrap();
            prop_assert_eq!(decimal(&text, 38, scale), Some(value));
        }
    }
}
