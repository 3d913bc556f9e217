//! `sequence`, of integers, dates or timestamps.

use alluvium_error::{class, err};
use arrow::array::ArrayRef;
use datafusion::common::DataFusionError;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use crate::calendar::MICROS_PER_DAY;
use crate::cast::cast;
use crate::columns::input::Input;
use crate::columns::output::{List, check_length};
use crate::functions::{BIGINT, Call, DATE, Function, scalar};
use crate::interval::Units;
use crate::operators::shift;
use crate::time_zone::Tz;
use crate::types::{DAY_TIME, TIMESTAMP_NTZ, YEAR_MONTH, array_of, is_datetime};

pub(super) const FUNCTIONS: &[Function] = &[scalar(&["sequence"], 2..=3, sequence)];

fn sequence(mut call: Call) -> Result<Expr> {
    let ends_in_step = call.args.len() == 3;
    let interval = (call.args).pop_if(|step| ends_in_step && Units::of(&step.data_type).is_some());
    let (mut call, element) = call.unify_from(0)?;
    let (zone, has_step) = (call.zone(), call.args.len() == 3);
    let (call, computed, body): (_, _, fn(&Input) -> _) = match interval {
        None if element.is_integer() => (call.cast(&[BIGINT])?, BIGINT, integers),
        _ if is_datetime(&element) && !has_step => {
            let computed = if element == DATE {
                TIMESTAMP_NTZ
            } else {
                element.clone()
            };
            let step = interval
                .as_ref()
                .and_then(|step| Units::of(&step.data_type));
            call.args.extend(interval);
            let step = step.map_or(DAY_TIME, Units::widest);
            (
                call.cast(&[computed.clone(), computed.clone(), step])?,
                computed,
                times,
            )
        }
        _ => {
            let needed = "integers, or dates or timestamps with an interval as the step";
            return Err(call.mismatch(class::DATATYPE_MISMATCH::SEQUENCE_WRONG_INPUT_TYPES, needed));
        }
    };
    let computed = array_of(&computed);
    cast(
        call.checked(computed.clone(), body)?,
        &computed,
        &array_of(&element),
        zone,
    )
}

fn wrong_direction() -> DataFusionError {
    err!(
        INVALID_PARAMETER_VALUE::SEQUENCE_STEP,
        "Illegal sequence boundaries: the step must lead from the start towards the stop."
    )
    .into()
}

/// How many values there are from `start` to `stop`.
fn length(start: i64, stop: i64, step: i128) -> Result<usize> {
    let distance = i128::from(stop) - i128::from(start);
    match distance {
        0 => Ok(1),
        _ if distance.signum() != step.signum() => Err(wrong_direction()),
        _ => check_length(usize::try_from(distance / step + 1).unwrap_or(usize::MAX)),
    }
}

fn direction(start: i64, stop: i64) -> i64 {
    if start <= stop { 1 } else { -1 }
}

fn integers(input: &Input) -> Result<ArrayRef> {
    let values = |start: i64, stop, step: i64| {
        let indexes = 0..length(start, stop, step.into())? as i64;
        Result::Ok(List(
            indexes.map(move |index| start.wrapping_add(step.wrapping_mul(index))),
        ))
    };
    match input.args.len() {
        2 => input.map(|(start, stop)| values(start, stop, direction(start, stop))),
        _ => input.map(|(start, stop, step)| values(start, stop, step)),
    }
}

/// Each value is the start plus a multiple of the step, so a short month shifts no later one.
fn times(input: &Input) -> Result<ArrayRef> {
    let zone = if *input.args[0].data_type() == TIMESTAMP_NTZ {
        Tz::UTC
    } else {
        input.zone
    };
    let values = |start: i64, stop: i64, months: i32, micros: i64| {
        let shortest_step =
            i128::from(months) * 28 * i128::from(MICROS_PER_DAY) + i128::from(micros);
        // A change of the zone's offset can make room for one more.
        let most = length(start, stop, shortest_step)? as i32 + i32::from(start != stop);
        let (days, micros) = ((micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY);
        let value = move |n: i32| {
            shift(
                start,
                1,
                months.checked_mul(n)?,
                days.checked_mul(n)?,
                micros.checked_mul(n.into())?,
                zone,
            )
        };
        let within = start.min(stop)..=start.max(stop);
        Result::Ok(List(
            (0..most)
                .map_while(value)
                .take_while(move |time| within.contains(time)),
        ))
    };
    match input.args.get(2).map(|step| step.data_type()) {
        None => input
            .map(|(start, stop)| values(start, stop, 0, direction(start, stop) * MICROS_PER_DAY)),
        Some(&YEAR_MONTH) => input.map(|(start, stop, months)| values(start, stop, months, 0)),
        Some(_) => input.map(|(start, stop, micros)| values(start, stop, 0, micros)),
    }
}
