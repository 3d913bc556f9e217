//! Time zones, and conversion between instants and wall-clock times as Java does it.

use std::fmt;

use chrono::{DateTime, FixedOffset, MappedLocalTime, NaiveDateTime, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::calendar::MICROS_PER_SECOND;
use crate::error::{Error, Result};

/// A region's time zone or a fixed offset. Instants and wall-clock times are both
/// microseconds since 1970-01-01 00:00.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tz(Rules);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Rules {
    Fixed { seconds_east: i32 },
    Region(#[serde(with = "crate::wire::as_text")] chrono_tz::Tz),
}

impl Tz {
    pub const UTC: Self = Self(Rules::Fixed { seconds_east: 0 });

    /// Seconds east of UTC at an instant.
    pub fn offset_at(self, instant: i64) -> i32 {
        match self.0 {
            Rules::Fixed { seconds_east } => seconds_east,
            Rules::Region(zone) => seconds(zone.offset_from_utc_datetime(&clamped(instant))),
        }
    }

    /// The wall-clock time at an instant.
    pub fn to_local(self, instant: i64) -> i64 {
        instant.saturating_add(i64::from(self.offset_at(instant)) * MICROS_PER_SECOND)
    }

    /// The instant of a wall-clock time. A repeated time is its first occurrence, and a
    /// skipped time moves forward by the length of the gap.
    pub fn to_instant(self, local: i64) -> i64 {
        let offset = match self.0 {
            Rules::Fixed { seconds_east } => seconds_east,
            Rules::Region(zone) => match zone.offset_from_local_datetime(&clamped(local)) {
                MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(offset, _) => {
                    seconds(offset)
                }
                MappedLocalTime::None => {
                    self.offset_at(local.saturating_sub(crate::calendar::MICROS_PER_DAY))
                }
            },
        };
        local.saturating_sub(i64::from(offset) * MICROS_PER_SECOND)
    }

    /// Like [`Self::to_instant`], but a repeated time keeps the offset of `origin` if it can.
    pub(crate) fn to_instant_like(self, local: i64, origin: i64) -> i64 {
        let offset = self.offset_at(origin);
        let same_offset = local.saturating_sub(i64::from(offset) * MICROS_PER_SECOND);
        match self.offset_at(same_offset) == offset {
            true => same_offset,
            false => self.to_instant(local),
        }
    }

    /// Whether the offset never changes.
    pub fn is_fixed(self) -> bool {
        matches!(self.0, Rules::Fixed { .. })
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        if matches!(text, "Z" | "UTC" | "GMT" | "UT" | "Etc/UTC") {
            return Some(Self::UTC);
        }
        let prefixes = ["UTC", "GMT", "UT"];
        let offset = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
        if let Some(seconds_east) = parse_offset(offset.unwrap_or(text)) {
            return Some(Self(Rules::Fixed { seconds_east }));
        }
        match SHORT_IDS.iter().find(|(id, _)| *id == text) {
            Some((_, name)) => Self::parse(name),
            None => text.parse().ok().map(|zone| Self(Rules::Region(zone))),
        }
    }
}

impl fmt::Display for Tz {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rules::Fixed { seconds_east: 0 } => f.write_str("UTC"),
            Rules::Fixed { seconds_east } => FixedOffset::east_opt(seconds_east)
                .ok_or(fmt::Error)?
                .fmt(f),
            Rules::Region(zone) => f.write_str(zone.name()),
        }
    }
}

/// Reads a region (`Europe/Paris`), an offset (`+02:00`, `UTC-8`) or one of Java's short ids.
pub fn parse_time_zone(text: &str) -> Result<Tz> {
    Tz::parse(text).ok_or_else(|| Error::InvalidTimeZone { zone: text.into() }.into())
}

const SHORT_IDS: &[(&str, &str)] = &[
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// `+h`, `+hh:mm`, `+hhmm` and the same with seconds, up to 18 hours.
fn parse_offset(text: &str) -> Option<i32> {
    let (sign, digits) = match text.split_at_checked(1)? {
        ("+", digits) => (1, digits),
        ("-", digits) => (-1, digits),
        _ => return None,
    };
    if !digits.bytes().all(|b| b.is_ascii_digit() || b == b':') {
        return None;
    }
    let parts: Vec<&str> = match digits.len() {
        4 | 6 if !digits.contains(':') => {
            let starts = (0..digits.len()).step_by(2);
            starts.map(|start| &digits[start..start + 2]).collect()
        }
        _ => digits.split(':').collect(),
    };
    if parts.len() > 3 {
        return None;
    }
    let mut total = 0;
    for (part, unit) in parts.iter().zip([3600, 60, 1]) {
        let value: i32 = part.parse().ok().filter(|v| part.len() <= 2 && *v < 60)?;
        total += value * unit;
    }
    (total <= 18 * 3600).then_some(sign * total)
}

fn seconds(offset: impl Offset) -> i32 {
    offset.fix().local_minus_utc()
}

/// No zone changes its offset beyond the years that chrono can hold.
fn clamped(micros: i64) -> NaiveDateTime {
    const LIMIT: i64 = 1 << 40;
    let seconds = micros.div_euclid(MICROS_PER_SECOND).clamp(-LIMIT, LIMIT);
    let time = DateTime::from_timestamp(seconds, 0);
    time.unwrap_or_default().naive_utc()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_in_every_spelling() {
        for text in ["+05:30", "+0530", "+5:30", "UTC+05:30", "GMT+5:30"] {
            assert_eq!(parse_time_zone(text).unwrap().to_string(), "+05:30");
        }
        for text in ["", "+", "+19", "+01:60", "+1:2:3:4", "é", "Mars/Base"] {
            assert!(parse_time_zone(text).is_err(), "{text}");
        }
    }

    #[test]
    fn extreme_instants_have_an_offset() {
        let zone = parse_time_zone("Asia/Tokyo").unwrap();
        assert_eq!(zone.to_local(i64::MAX), i64::MAX);
        assert_eq!(zone.to_instant(i64::MIN), i64::MIN);
    }
}
