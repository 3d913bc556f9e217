//! When a watch refreshes a table that has a `SCHEDULE` or a `TRIGGER ON UPDATE`.

use alluvium_engine::bind::Context;
use alluvium_error::{bail, err};
use alluvium_spark::{Tz, parse_time_zone};
use alluvium_sql::{Schedule, parse_schedule};
use chrono::DateTime;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use datafusion::error::Result;

/// The table property that holds the clause as it was written.
pub(crate) const PROPERTY: &str = "alluvium.schedule";

/// All times are in milliseconds.
pub(crate) enum Timetable {
    Every(i64),
    Cron(Box<Cron>, Tz),
    /// With the least time between two refreshes that change the table.
    OnUpdate(i64),
}

impl Timetable {
    pub fn new(context: &Context, clause: &str) -> Result<Self> {
        Ok(match parse_schedule(clause)? {
            Schedule::Every(interval) if interval.is_zero() => {
                bail!(INVALID_SCHEDULE, "EVERY needs a positive number")
            }
            Schedule::Every(interval) => Self::Every(interval.as_millis() as i64),
            Schedule::Cron(pattern, zone) => {
                Self::cron(&pattern, parse_time_zone(zone.as_deref().unwrap_or("UTC"))?)?
            }
            Schedule::OnUpdate(None) => Self::OnUpdate(0),
            Schedule::OnUpdate(Some(pause)) => {
                Self::OnUpdate(context.expr_binder().duration(&pause)? / 1000)
            }
        })
    }

    fn cron(pattern: &str, zone: Tz) -> Result<Self> {
        let quartz = CronParser::builder()
            .seconds(Seconds::Required)
            .year(Year::Optional)
            .alternative_weekdays(true)
            .sloppy_ranges(true)
            .build();
        let invalid = |cause| {
            err!(
                INVALID_SCHEDULE,
                "'{pattern}' is not a pattern of Quartz, which has seconds, minutes, hours, day, month and weekday: {cause}"
            )
        };
        Ok(Self::Cron(
            Box::new(quartz.parse(pattern).map_err(invalid)?),
            zone,
        ))
    }

    /// Whether a refresh that finds nothing new also starts the wait for the next.
    pub fn counts_idle_refreshes(&self) -> bool {
        !matches!(self, Self::OnUpdate(_))
    }

    pub fn is_due(&self, last: i64, now: i64) -> bool {
        match self {
            Self::Every(pause) | Self::OnUpdate(pause) => now.saturating_sub(last) >= *pause,
            Self::Cron(pattern, zone) => {
                let next = DateTime::from_timestamp_micros(zone.to_local(last * 1000))
                    .and_then(|local| pattern.find_next_occurrence(&local.naive_utc(), false).ok());
                next.is_some_and(|next| {
                    zone.to_instant(next.and_utc().timestamp_micros()) <= now * 1000
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(time: &str) -> i64 {
        DateTime::parse_from_rfc3339(time)
            .unwrap()
            .timestamp_millis()
    }

    #[test]
    fn a_pattern_is_read_as_quartz_does_in_its_zone() {
        // In Quartz the second weekday is Monday.
        let mondays =
            Timetable::cron("0 30 6 ? * 2 *", parse_time_zone("Europe/Berlin").unwrap()).unwrap();
        let last = millis("2025-01-01T00:00:00Z");
        assert!(!mondays.is_due(last, millis("2025-01-06T05:29:59Z")));
        assert!(mondays.is_due(last, millis("2025-01-06T05:30:00Z")));
        assert!(!mondays.is_due(
            millis("2025-01-06T05:30:00.200Z"),
            millis("2025-01-12T23:00:00Z")
        ));
        assert!(
            Timetable::cron("0 0/15 * * * ?", Tz::UTC)
                .unwrap()
                .is_due(last, last + 900_000)
        );
        assert!(Timetable::cron("0 * * * *", Tz::UTC).is_err());
    }
}
