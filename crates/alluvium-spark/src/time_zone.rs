//! Time zones, and conversion between instants and wall-clock times as Java does it.

use std::fmt;

use alluvium_error::err;
use chrono::{DateTime, FixedOffset, MappedLocalTime, NaiveDateTime, Offset, TimeZone};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::calendar::{
    MICROS_PER_DAY, MICROS_PER_SECOND, civil_from_days, days_from_civil, split_day,
};

/// A region's time zone or a fixed offset. Instants and wall-clock times are both
/// microseconds since 1970-01-01 00:00.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tz(Rules);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Rules {
    Fixed { seconds_east: i32 },
    Region(#[serde(with = "crate::serde_forms::as_text")] chrono_tz::Tz),
}

impl Tz {
    pub const UTC: Self = Self(Rules::Fixed { seconds_east: 0 });

    /// Seconds east of UTC at an instant.
    pub fn offset_at(self, instant: i64) -> i32 {
        match self.0 {
            Rules::Fixed { seconds_east } => seconds_east,
            Rules::Region(zone) => seconds(zone.offset_from_utc_datetime(&in_table(instant))),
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
            Rules::Region(zone) => match zone.offset_from_local_datetime(&in_table(local)) {
                MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(offset, _) => {
                    seconds(offset)
                }
                MappedLocalTime::None => self.offset_at(local.saturating_sub(MICROS_PER_DAY)),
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

    /// The abbreviation at an instant, such as `CEST`, where Java is known to have the same. Java
    /// has names of its own for the zones that the tz database only numbers, and no former names.
    pub(crate) fn abbreviation_at(self, instant: i64) -> Option<String> {
        const NAMED_OTHERWISE: [&str; 4] = [
            "Africa/Windhoek",
            "America/Adak",
            "America/Atka",
            "US/Aleutian",
        ];
        /// 1972. Before, the two disagree on which times count as daylight saving time.
        const START: i64 = 730 * MICROS_PER_DAY;
        let Rules::Region(zone) = self.0 else {
            return Some(self.to_string());
        };
        let name_at = |time| zone.offset_from_utc_datetime(&in_table(time)).to_string();
        let name = name_at(instant);
        let is_current = [60, 240]
            .iter()
            .any(|days| name_at(TABLE_END - days * MICROS_PER_DAY) == name);
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic());
        (instant >= START && is_word && is_current && !NAMED_OTHERWISE.contains(&zone.name()))
            .then_some(name)
    }

    /// Like [`Self::parse`], but with the abbreviations that Java reads by the pattern `z` in place
    /// of its short ids. Those that several countries claim, such as IST and BST, are left out.
    pub(crate) fn parse_name(text: &str) -> Option<Self> {
        let is_named = |names: &&str| names.split(' ').any(|name| name.eq_ignore_ascii_case(text));
        match ABBREVIATIONS.iter().find(|(names, _)| is_named(names)) {
            Some((_, zone)) => Self::parse(zone),
            None if SHORT_IDS.iter().any(|(id, _)| *id == text) => None,
            None => Self::parse(text),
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
    Tz::parse(text).ok_or_else(|| {
        err!(
            INVALID_TIMEZONE,
            "`{text}` is not a time zone. Give a region such as Europe/Paris, or an offset such \
             as +02:00."
        )
        .into()
    })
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

const ABBREVIATIONS: &[(&str, &str)] = &[
    ("AEST AEDT AET", "Australia/Sydney"),
    ("AKST AKDT", "America/Juneau"),
    ("AST ADT", "America/Halifax"),
    ("AWST", "Australia/Perth"),
    ("BRT BRST", "America/Sao_Paulo"),
    ("CAT", "Africa/Maputo"),
    ("CET CEST MET MEST", "Europe/Paris"),
    ("CST CDT", "America/Chicago"),
    ("EAT", "Africa/Nairobi"),
    ("EET EEST", "Europe/Bucharest"),
    ("EST EDT", "America/New_York"),
    ("HKT", "Asia/Hong_Kong"),
    ("HST", "Pacific/Honolulu"),
    ("JST", "Asia/Tokyo"),
    ("KST", "Asia/Seoul"),
    ("MSK", "Europe/Moscow"),
    ("MST MDT", "America/Denver"),
    ("NST NDT", "America/St_Johns"),
    ("NZST NZDT", "Pacific/Auckland"),
    ("PST PDT", "America/Los_Angeles"),
    ("SAST", "Africa/Johannesburg"),
    ("SGT", "Asia/Singapore"),
    ("WAT", "Africa/Lagos"),
    ("WET WEST", "Atlantic/Canary"),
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

/// 2099-03-01. chrono-tz's table of transitions ends with that year.
const TABLE_END: i64 = 47_176 * MICROS_PER_DAY;

/// A time that the table covers, and at which every zone has the same
/// offset as at `micros`.
fn in_table(micros: i64) -> NaiveDateTime {
    /// In seconds. It is within chrono's range, and before any zone's first transition.
    const START: i64 = -1 << 40;
    let micros = match micros {
        ..TABLE_END => micros,
        _ => in_twin_year(micros).unwrap_or(TABLE_END),
    };
    let time = DateTime::from_timestamp(micros.div_euclid(MICROS_PER_SECOND).max(START), 0);
    time.unwrap_or_default().naive_utc()
}

/// The same time in a year whose dates from March on fall on the same weekdays, so that rules such
/// as "the last Sunday in March" give the same dates. The years from 2088 to 2098 have all seven
/// such calendars, and only the rules that go on for ever.
#[cold]
fn in_twin_year(micros: i64) -> Option<i64> {
    let (year, month, _) = civil_from_days(split_day(micros).0);
    let march = days_from_civil(year - i32::from(month < 3), 3, 1)?;
    let mut distances = (2088..=2098).filter_map(|twin| Some(march - days_from_civil(twin, 3, 1)?));
    Some(micros - i64::from(distances.find(|days| days % 7 == 0)?) * MICROS_PER_DAY)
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

    /// The calendar repeats every 400 years, so these late times must agree with the table.
    #[test]
    fn daylight_saving_time_never_ends() {
        let cycle = 146_097 * MICROS_PER_DAY;
        let [start, end] = [2040, 2068].map(|year| i64::from(days_from_civil(year, 1, 1).unwrap()));
        for name in [
            "Europe/Paris",
            "Australia/Lord_Howe",
            "America/Santiago",
            "Africa/Cairo",
        ] {
            let zone = parse_time_zone(name).unwrap();
            for time in (start * 24..end * 24)
                .step_by(11)
                .map(|hour| hour * 3600 * MICROS_PER_SECOND)
            {
                assert_eq!(
                    zone.offset_at(time + cycle),
                    zone.offset_at(time),
                    "{name} at {time}"
                );
                assert_eq!(
                    zone.to_instant(time + 19 * cycle),
                    zone.to_instant(time) + 19 * cycle
                );
            }
        }
    }

    #[test]
    fn extreme_instants_have_an_offset() {
        let zone = parse_time_zone("Asia/Tokyo").unwrap();
        assert_eq!(zone.to_local(i64::MAX), i64::MAX);
        assert_eq!(zone.to_instant(i64::MIN), i64::MIN);
    }
}
