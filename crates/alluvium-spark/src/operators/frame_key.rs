//! The key of a `RANGE` frame that counts days or months from a timestamp.
//!
//! Those move the session's wall clock, but DataFusion adds them in UTC. So the window is ordered
//! by wall-clock times. That gives the same frames, except where a row or the edge of its frame is
//! in an hour that the clocks repeat or skip, which is an error.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound};
use serde::{Deserialize, Serialize};

use super::shift;
use crate::calendar::MICROS_PER_DAY;
use crate::cast::format::write_datetime;
use crate::errors::unsupported;
use crate::kernel::{Kernel, apply};
use crate::time_zone::Tz;
use crate::types::{Arg, TIMESTAMP_NTZ, timestamp};

/// What to order a window by, in place of `key`.
pub(crate) fn frame_key(key: Arg, ascending: bool, frame: &WindowFrame, zone: Tz) -> Arg {
    let forward = if ascending { 1 } else { -1 };
    let edges = [&frame.start_bound, &frame.end_bound].map(|bound| match bound {
        WindowFrameBound::Preceding(distance) => Edge::at(distance, -forward),
        WindowFrameBound::Following(distance) => Edge::at(distance, forward),
        WindowFrameBound::CurrentRow => Edge::default(),
    });
    let needs_zone = |edge: &Edge| edge.months != 0 || (edge.days != 0 && !zone.is_fixed());
    match key.data_type == timestamp() && zone != Tz::UTC && edges.iter().any(needs_zone) {
        true => apply(FrameKey { edges, zone }, vec![key.expr], TIMESTAMP_NTZ),
        false => key,
    }
}

/// How far the edge of a frame is from its row.
#[derive(Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Edge {
    sign: i32,
    months: i32,
    days: i32,
    micros: i64,
}

impl Edge {
    fn at(distance: &ScalarValue, sign: i32) -> Self {
        let ScalarValue::IntervalMonthDayNano(Some(span)) = distance else {
            return Self::default();
        };
        let micros = span.nanoseconds / 1000;
        Self {
            sign,
            months: span.months,
            days: span.days + (micros / MICROS_PER_DAY) as i32,
            micros: micros % MICROS_PER_DAY,
        }
    }

    /// Whether the edge from `instant` is at the one instant that its wall-clock time stands for.
    fn is_unambiguous(&self, instant: i64, zone: Tz) -> bool {
        let moved = |time, zone| shift(time, self.sign, self.months, self.days, self.micros, zone);
        let edges = moved(instant, zone).zip(moved(zone.to_local(instant), Tz::UTC));
        edges.is_some_and(|(edge, local)| {
            zone.to_local(edge) == local && zone.to_instant(local) == edge
        })
    }
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FrameKey {
    edges: [Edge; 2],
    zone: Tz,
}

impl Kernel for FrameKey {
    fn name(&self) -> &str {
        "checked_frame_key"
    }

    fn invoke(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let (instants, zone) = (
            args[0].as_primitive::<TimestampMicrosecondType>(),
            self.zone,
        );
        let locals = instants.try_unary::<_, TimestampMicrosecondType, _>(|instant| {
            let mut edges = self.edges.iter();
            let local = zone.to_local(instant);
            if zone.to_instant(local) == instant
                && edges.all(|edge| edge.is_unambiguous(instant, zone))
            {
                return Ok(local);
            }
            let mut time = String::new();
            write_datetime(&mut time, local)?;
            Err(unsupported(format!(
                "A RANGE frame of days or months with an edge where the clocks of {zone} change \
                 (from the row at {time}; order by `CAST(key AS TIMESTAMP_NTZ)` or by \
                 `unix_seconds(key)` instead)"
            )))
        })?;
        Ok(Arc::new(locals))
    }
}
