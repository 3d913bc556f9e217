//! Parsers for the values that the log holds as text, in statistics and partition values.

use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::Date32Type;
use chrono::{NaiveDateTime, Utc};

pub(crate) fn parse_date(text: &str) -> Option<i32> {
    Date32Type::parse(text)
}

/// Microseconds since the epoch. A time without a zone counts as UTC.
pub(crate) fn parse_timestamp(text: &str) -> Option<i64> {
    if let Ok(time) = string_to_datetime(&Utc, text) {
        return Some(time.timestamp_micros());
    }
    // Years outside 0000 to 9999 carry a sign, which Arrow's parser refuses.
    let time = ["%Y-%m-%dT%H:%M:%S%.fZ", "%Y-%m-%d %H:%M:%S%.f"]
        .iter()
        .find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())?;
    Some(time.and_utc().timestamp_micros())
}

/// Whether a timestamp has a zone or a UTC offset, as `2024-01-31T12:00:00Z` does.
pub(crate) fn has_time_zone(text: &str) -> bool {
    let time = text
        .split_once([' ', 'T', 't'])
        .map_or("", |(_, time)| time);
    time.contains(|c: char| !c.is_ascii_digit() && c != ':' && c != '.')
}

/// The digits of a number's mantissa, without the zeros at either end.
pub(crate) fn significant_digits(text: &str) -> usize {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .trim_matches(['-', '+', '0', '.'])
        .bytes()
        .filter(u8::is_ascii_digit)
        .count()
}

/// The floor and the ceiling of `text` times 10^`scale`. At scale 2, `1.234` gives `(123, 124)` and
/// `1.2` gives `(120, 120)`.
pub(crate) fn parse_decimal(text: &str, scale: u8) -> Option<(i128, i128)> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut wanted = i64::try_from(whole.len()).ok()? + i64::from(exponent) + i64::from(scale);
    let (mut value, mut inexact) = (0_i128, false);
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = digit.to_digit(10)?;
        if wanted > 0 {
            value = value.checked_mul(10)?.checked_add(digit.into())?;
            wanted -= 1;
        } else {
            inexact |= digit != 0;
        }
    }
    if wanted > 0 && value != 0 {
        value = value.checked_mul(10_i128.checked_pow(wanted.try_into().ok()?)?)?;
    }
    let above = value.checked_add(inexact.into())?;
    Some(if mantissa.starts_with('-') {
        (-above, -value)
    } else {
        (value, above)
    })
}

/// The largest unscaled value of a decimal with this precision.
pub(crate) fn largest_decimal(precision: u8) -> i128 {
    10_i128.saturating_pow(precision.into()) - 1
}
