//! Adding to dates and timestamps, the distances between them, and truncation.

use alluvium_error::{bail, err};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion_spark::function::datetime;

use super::{WEEKDAYS, any_timestamp, weekday, zone_of};
use crate::calendar::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, add_months,
    civil_from_days, days_from_civil, days_in_month, join_day, split_day,
};
use crate::columns::input::Input;
use crate::functions::memo::Memo;
use crate::functions::{BIGINT, BOOLEAN, Call, DATE, DOUBLE, Function, INT, STRING, scalar};
use crate::operators::shift;
use crate::time_zone::Tz;
use crate::types::{TIMESTAMP_NTZ, timestamp};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["date_add", "dateadd"], 2..=3, |call| {
        match call.args.len() {
            3 => call.delegate("timestampadd", call.args.clone()),
            _ => date_and_days(call)?.native(datetime::date_add()),
        }
    }),
    scalar(&["date_sub"], 2..=2, |call| {
        date_and_days(call)?.native(datetime::date_sub())
    }),
    // datafusion-spark fails where the difference passes 32 bits, and Spark wraps around.
    scalar(&["datediff", "date_diff"], 2..=3, |call| {
        match call.args.len() {
            3 => call.delegate("timestampdiff", call.args.clone()),
            _ => call.cast(&[DATE])?.returns(INT, |input| {
                input.map(|(end, start): (i32, i32)| end.wrapping_sub(start))
            }),
        }
    }),
    // datafusion-spark's `add_months` and `last_day` fail in the year 275760, which Spark's dates
    // reach.
    scalar(&["add_months"], 2..=2, |call| {
        call.cast(&[DATE, INT])?.monotonic(DATE, |input| {
            input.map(|(date, months)| {
                add_months(date, months).ok_or_else(|| input.overflow("`add_months`"))
            })
        })
    }),
    scalar(&["last_day"], 1..=1, |call| {
        call.cast(&[DATE])?.monotonic(DATE, |input| {
            input.map(|date: i32| {
                let (year, month, day) = civil_from_days(date);
                date.saturating_add((days_in_month(year, month) - day) as i32)
            })
        })
    }),
    // datafusion-spark gives NULL for an unknown day, where Spark in ANSI mode fails.
    scalar(&["next_day"], 2..=2, |call| {
        call.cast(&[DATE, STRING])?
            .checked(DATE, |input| input.map(next_day))
    }),
    scalar(&["months_between"], 2..=3, |call| {
        let call = call
            .or_default(2, true)
            .cast(&[timestamp(), timestamp(), BOOLEAN])?;
        call.returns(DOUBLE, |input| {
            input.map(|(end, start, rounded): (i64, i64, bool)| {
                let months = months_between(end, start, input.zone)?;
                Some(if rounded {
                    (months * 1e8 + 0.5).floor() / 1e8
                } else {
                    months
                })
            })
        })
    }),
    scalar(&["timestampadd"], 3..=3, |call| {
        let call = any_timestamp(call, 2)?
            .cast_at(0, &STRING)?
            .cast_at(1, &BIGINT)?;
        let result = call.type_of(2);
        call.checked(result, timestamp_add)
    }),
    scalar(&["timestampdiff", "timediff"], 3..=3, |call| {
        let has_no_zone = call.args[1..]
            .iter()
            .all(|arg| arg.data_type == TIMESTAMP_NTZ);
        let time = if has_no_zone {
            TIMESTAMP_NTZ
        } else {
            timestamp()
        };
        call.cast(&[STRING, time])?.returns(BIGINT, timestamp_diff)
    }),
    // datafusion-spark's `trunc` and `date_trunc` take no column as the unit, and fail on an
    // unknown unit, where Spark gives NULL.
    scalar(&["trunc"], 2..=2, trunc),
    scalar(&["date_trunc"], 2..=2, date_trunc),
];

fn date_and_days(call: Call) -> Result<Call> {
    use DataType::*;
    match call.type_of(1) {
        Int8 | Int16 | Int32 | Null | Utf8 | Utf8View => call.cast(&[DATE, INT]),
        _ => Err(call.wrong_type(1, "int")),
    }
}

fn next_day((date, name): (i32, &str)) -> Result<i32> {
    let is_named = |day: &&str| {
        [2, 3, day.len()]
            .iter()
            .any(|end| day[..*end].eq_ignore_ascii_case(name))
    };
    let Some(wanted) = WEEKDAYS.iter().position(is_named) else {
        bail!(
            ILLEGAL_DAY_OF_WEEK,
            "'{name:.200}' is not a day of the week."
        );
    };
    Ok(date.saturating_add((wanted as i32 - weekday(date) + 6) % 7 + 1))
}

/// Whole between the same days of the month or two last days, and else in months of 31 days.
fn months_between(end: i64, start: i64, zone: Tz) -> Option<f64> {
    let parts = |time: i64| {
        let date = split_day(zone.to_local(time)).0;
        let (year, month, day) = civil_from_days(date);
        let seconds = (time - zone.to_instant(join_day(date, 0)?)) / MICROS_PER_SECOND;
        let months = i64::from(year) * 12 + i64::from(month);
        Some((
            months,
            i64::from(day),
            day == days_in_month(year, month),
            seconds,
        ))
    };
    let (end_month, end_day, end_is_last, end_seconds) = parts(end)?;
    let (start_month, start_day, start_is_last, start_seconds) = parts(start)?;
    let seconds = match end_day == start_day || (end_is_last && start_is_last) {
        true => 0,
        false => (end_day - start_day) * 86_400 + end_seconds - start_seconds,
    };
    Some((end_month - start_month) as f64 + seconds as f64 / (31.0 * 86_400.0))
}

#[derive(Clone, Copy)]
enum Unit {
    Months(i32),
    Days(i32),
    Micros(i64),
}

impl Unit {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "year" | "yyyy" | "yy" => Self::Months(12),
            "quarter" => Self::Months(3),
            "month" | "mon" | "mm" => Self::Months(1),
            "week" => Self::Days(7),
            "day" | "dd" | "dayofyear" => Self::Days(1),
            "hour" => Self::Micros(MICROS_PER_HOUR),
            "minute" => Self::Micros(MICROS_PER_MINUTE),
            "second" => Self::Micros(MICROS_PER_SECOND),
            "millisecond" => Self::Micros(1000),
            "microsecond" => Self::Micros(1),
            _ => return None,
        })
    }

    fn required(name: &str) -> Result<Self> {
        Self::named(name).ok_or_else(|| {
            err!(
                INVALID_PARAMETER_VALUE::DATETIME_UNIT,
                "`{name}` is not a unit from YEAR down to MICROSECOND."
            )
            .into()
        })
    }

    /// The first day of the year, quarter, month or week.
    fn first_day(self, date: i32) -> Option<i32> {
        match self {
            Self::Months(months) => {
                let (year, month, _) = civil_from_days(date);
                days_from_civil(year, month - (month - 1) % months as u32, 1)
            }
            Self::Days(7) => date.checked_sub(weekday(date)),
            _ => None,
        }
    }

    fn truncate(self, time: i64, zone: Tz) -> Option<i64> {
        let local = zone.to_local(time);
        let micros = match self {
            Self::Micros(micros) => micros,
            Self::Days(1) => MICROS_PER_DAY,
            _ => return Some(zone.to_instant(join_day(self.first_day(split_day(local).0)?, 0)?)),
        };
        // An hour that the clocks show twice stays on its side of the change.
        let excess = local.rem_euclid(micros);
        let same_offset = time.checked_sub(excess)?;
        Some(match zone.offset_at(same_offset) == zone.offset_at(time) {
            true => same_offset,
            false => zone.to_instant(local - excess),
        })
    }
}

fn timestamp_add(input: &Input) -> Result<ArrayRef> {
    let (zone, mut units) = (zone_of(input, 2), Memo::new(Unit::required));
    let add = |unit: Unit, count: i64, time: i64| match unit {
        Unit::Months(months) => shift(time, months, count.try_into().ok()?, 0, 0, zone),
        Unit::Days(days) => shift(time, days, 0, count.try_into().ok()?, 0, zone),
        Unit::Micros(micros) => time.checked_add(micros.checked_mul(count)?),
    };
    input.map(|(unit, count, time): (&str, i64, i64)| {
        add(*units.get(unit)?, count, time).ok_or_else(|| input.overflow("`timestampadd`"))
    })
}

/// The whole units between two wall-clock times.
fn timestamp_diff(input: &Input) -> Result<ArrayRef> {
    let (zone, mut units) = (zone_of(input, 1), Memo::new(Unit::required));
    let in_long_months = |local: i64| {
        let (date, time) = split_day(local);
        let (year, month, day) = civil_from_days(date);
        let days = (i128::from(year) * 12 + i128::from(month)) * 32 + i128::from(day);
        days * i128::from(MICROS_PER_DAY) + i128::from(time)
    };
    input.map(|(unit, start, end): (&str, i64, i64)| {
        let (start, end) = (zone.to_local(start), zone.to_local(end));
        let (micros, day) = (
            i128::from(end) - i128::from(start),
            i128::from(MICROS_PER_DAY),
        );
        let count = match *units.get(unit)? {
            Unit::Months(months) => {
                (in_long_months(end) - in_long_months(start)) / (32 * day * i128::from(months))
            }
            Unit::Days(days) => micros / (day * i128::from(days)),
            Unit::Micros(unit) => micros / i128::from(unit),
        };
        i64::try_from(count).map_err(|_| input.overflow("`timestampdiff`"))
    })
}

/// An unknown unit gives NULL.
fn trunc(call: Call) -> Result<Expr> {
    let call = call.cast(&[DATE, STRING])?;
    let body = |input: &Input| {
        let mut units = Memo::new(|name| Ok(Unit::named(name)));
        input.map(|(date, unit): (i32, &str)| {
            Result::Ok(units.get(unit)?.and_then(|unit| unit.first_day(date)))
        })
    };
    match call
        .literal_text(1)
        .and_then(Unit::named)
        .and_then(|unit| unit.first_day(0))
    {
        Some(_) => call.monotonic(DATE, body),
        None => call.returns(DATE, body),
    }
}

fn date_trunc(call: Call) -> Result<Expr> {
    let mut call = call.cast(&[STRING, timestamp()])?;
    call.args.reverse();
    let body = |input: &Input| {
        let mut units = Memo::new(|name| Ok(Unit::named(name)));
        input.map(|(time, unit): (i64, &str)| {
            Result::Ok(
                units
                    .get(unit)?
                    .and_then(|unit| unit.truncate(time, input.zone)),
            )
        })
    };
    match call.literal_text(1).and_then(Unit::named).is_some() && call.zone().is_fixed() {
        true => call.monotonic(timestamp(), body),
        false => call.returns(timestamp(), body),
    }
}
