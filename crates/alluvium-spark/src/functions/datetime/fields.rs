//! The fields of dates, timestamps and intervals.

use alluvium_error::bail;
use alluvium_sql::IntervalUnit::{Day, Hour, Minute, Month, Second, Year};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::{MONTHS, WEEKDAYS, any_timestamp, weekday, zone_of};
use crate::calendar::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, civil_from_days,
    days_in_month,
};
use crate::columns::input::Input;
use crate::functions::call::{Body, null_of};
use crate::functions::{Call, DATE, DOUBLE, Function, INT, STRING, scalar};
use crate::interval::Units;
use crate::types::{DAY_TIME, YEAR_MONTH, is_interval, type_name};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["year"], 1..=1, |call| {
        call.cast(&[DATE])?
            .monotonic(INT, |input| input.map(|days| civil_from_days(days).0))
    }),
    scalar(&["quarter"], 1..=1, |call| {
        of_date(call, |input| {
            input.map(|days| (civil_from_days(days).1 as i32 + 2) / 3)
        })
    }),
    scalar(&["month"], 1..=1, |call| {
        of_date(call, |input| {
            input.map(|days| civil_from_days(days).1 as i32)
        })
    }),
    scalar(&["day", "dayofmonth"], 1..=1, |call| {
        of_date(call, |input| {
            input.map(|days| civil_from_days(days).2 as i32)
        })
    }),
    scalar(&["dayofyear"], 1..=1, |call| {
        of_date(call, |input| input.map(day_of_year))
    }),
    scalar(&["dayofweek"], 1..=1, |call| {
        of_date(call, |input| input.map(|days| (weekday(days) + 1) % 7 + 1))
    }),
    // datafusion-spark's dates end before Spark's: in the year 275760 it gives Monday for a
    // Saturday.
    scalar(&["weekday"], 1..=1, |call| {
        of_date(call, |input| input.map(weekday))
    }),
    scalar(&["weekofyear"], 1..=1, |call| {
        of_date(call, |input| {
            input.map(|days| (day_of_year(thursday(days)) + 6) / 7)
        })
    }),
    scalar(&["dayname"], 1..=1, |call| {
        call.cast(&[DATE])?.returns(STRING, |input| {
            input.map(|days| &WEEKDAYS[weekday(days) as usize][..3])
        })
    }),
    // datafusion-spark gives NULL in the year 275760.
    scalar(&["monthname"], 1..=1, |call| {
        call.cast(&[DATE])?.returns(STRING, |input| {
            input.map(|days| &MONTHS[civil_from_days(days).1 as usize - 1][..3])
        })
    }),
    // datafusion-spark's daylight saving time does not go on for ever: in July 2150 its `hour` is
    // wrong in New York, and its `minute` on Lord Howe Island.
    scalar(&["hour"], 1..=1, |call| {
        any_timestamp(call, 0)?
            .returns(INT, |input| of_time(input, MICROS_PER_DAY, MICROS_PER_HOUR))
    }),
    scalar(&["minute"], 1..=1, |call| {
        any_timestamp(call, 0)?.returns(INT, |input| {
            of_time(input, MICROS_PER_HOUR, MICROS_PER_MINUTE)
        })
    }),
    // datafusion-spark gives NULL in the year 287168, which Spark's timestamps reach.
    scalar(&["second"], 1..=1, |call| {
        any_timestamp(call, 0)?.returns(INT, |input| {
            of_time(input, MICROS_PER_MINUTE, MICROS_PER_SECOND)
        })
    }),
    // datafusion-spark gives the integer 3 for 3.5 seconds, where Spark gives 3.500000.
    scalar(&["date_part", "datepart"], 2..=2, date_part),
];

const SECONDS: DataType = DataType::Decimal128(8, 6);

fn of_date(call: Call, body: Body) -> Result<Expr> {
    call.cast(&[DATE])?.returns(INT, body)
}

/// The whole `unit`s since the last whole `larger` unit.
fn of_time(input: &Input, larger: i64, unit: i64) -> Result<ArrayRef> {
    let zone = zone_of(input, 0);
    input.map(|time| (zone.to_local(time).rem_euclid(larger) / unit) as i32)
}

pub(super) fn day_of_year(days: i32) -> i32 {
    let (year, month, day) = civil_from_days(days);
    ((1..month)
        .map(|month| days_in_month(year, month))
        .sum::<u32>()
        + day) as i32
}

/// An ISO week belongs to the year of its Thursday.
fn thursday(days: i32) -> i32 {
    days.saturating_add(3 - weekday(days))
}

fn date_part(call: Call) -> Result<Expr> {
    if call.constant(0, &STRING)?.is_null() {
        return null_of(&DOUBLE);
    }
    let (field, source) = (call.constant_text(0)?.to_lowercase(), call.type_of(1));
    let step = |name| call.step(name, &call.args[1..]);
    let field = match field.as_str() {
        "y" | "years" | "yr" | "yrs" => "year",
        "qtr" => "quarter",
        "mon" | "mons" | "months" => "month",
        "w" | "week" | "weeks" => "weekofyear",
        "d" | "days" => "day",
        "dow" => "dayofweek",
        "dow_iso" => "dayofweek_iso",
        "doy" => "dayofyear",
        "h" | "hours" | "hr" | "hrs" => "hour",
        "m" | "min" | "mins" | "minutes" => "minute",
        "s" | "sec" | "seconds" | "secs" => "second",
        other => other,
    };
    let has = |unit| Units::of(&source).is_some_and(|units| units.contains(unit));
    let year_month = |name| step(name).cast(&[YEAR_MONTH]);
    let day_time = |name| step(name).cast(&[DAY_TIME]);
    let unknown = || {
        bail!(
            INVALID_EXTRACT_FIELD,
            "A value of type {} has no field `{field}`.",
            type_name(&source)
        )
    };
    match field {
        "year" if has(Year) => {
            year_month("interval_year")?.returns(INT, |input| input.map(|months: i32| months / 12))
        }
        "month" if has(Month) => year_month("interval_month")?.returns(DataType::Int8, |input| {
            input.map(|months: i32| (months % 12) as i8)
        }),
        "day" if has(Day) => day_time("interval_day")?.returns(INT, |input| {
            input.map(|micros: i64| (micros / MICROS_PER_DAY) as i32)
        }),
        "hour" if has(Hour) => day_time("interval_hour")?.returns(DataType::Int8, |input| {
            input.map(|micros: i64| (micros / MICROS_PER_HOUR % 24) as i8)
        }),
        "minute" if has(Minute) => day_time("interval_minute")?.returns(DataType::Int8, |input| {
            input.map(|micros: i64| (micros / MICROS_PER_MINUTE % 60) as i8)
        }),
        "second" if has(Second) => day_time("interval_second")?.returns(SECONDS, |input| {
            input.map(|micros: i64| i128::from(micros % MICROS_PER_MINUTE))
        }),
        _ if is_interval(&source) => unknown(),
        "second" => any_timestamp(step("second_with_fraction"), 0)?.returns(SECONDS, |input| {
            let zone = zone_of(input, 0);
            input.map(|time| i128::from(zone.to_local(time).rem_euclid(MICROS_PER_MINUTE)))
        }),
        "yearofweek" => of_date(step(field), |input| {
            input.map(|days| civil_from_days(thursday(days)).0)
        }),
        "dayofweek_iso" => of_date(step(field), |input| input.map(|days| weekday(days) + 1)),
        "year" | "quarter" | "month" | "weekofyear" | "day" | "dayofweek" | "dayofyear"
        | "hour" | "minute" => call.delegate(field, &call.args[1..]),
        _ => unknown(),
    }
}
