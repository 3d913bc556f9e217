//! The frame of each row of some whole, sorted partitions.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::windows::WindowExpr;

use crate::ordinals::ordinals;

const MICROS_PER_DAY: i128 = 86_400_000_000;

/// Rows, and how they fall into partitions and into runs of peers, which sort the same.
pub(super) struct Sorted<'a> {
    pub partitions: &'a [Range<usize>],
    pub peers: &'a [Range<usize>],
    pub order_keys: &'a [ArrayRef],
    pub rows: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Partition,
    Peers,
    /// So many rows after the current one.
    Rows(i64),
    /// Where the key is so much further on than the current one.
    Distance(i128),
}

pub(super) struct Frame {
    start: Edge,
    end: Edge,
    is_descending: bool,
    nulls_first: bool,
}

impl Frame {
    /// `None` for a distance in months, or between keys that are no integers, dates or timestamps.
    pub fn of(function: &dyn WindowExpr, schema: &Schema) -> Option<Self> {
        let (frame, order) = (function.get_window_frame(), function.order_by());
        let edge = |bound: &WindowFrameBound| {
            let (distance, sign) = match bound {
                _ if bound.is_unbounded() => return Some(Edge::Partition),
                WindowFrameBound::CurrentRow if frame.units == WindowFrameUnits::Rows => {
                    return Some(Edge::Rows(0));
                }
                WindowFrameBound::CurrentRow => return Some(Edge::Peers),
                WindowFrameBound::Preceding(distance) => (distance, -1),
                WindowFrameBound::Following(distance) => (distance, 1),
            };
            match (frame.units, distance, order) {
                (WindowFrameUnits::Rows, ScalarValue::UInt64(rows), _) => {
                    Some(Edge::Rows(sign * i64::from(u32::try_from((*rows)?).ok()?)))
                }
                (WindowFrameUnits::Range, _, [key]) => {
                    let size = in_units_of(&key.expr.data_type(schema).ok()?, distance)?;
                    Some(Edge::Distance(i128::from(sign) * size))
                }
                _ => None,
            }
        };
        let options = order.first().map(|key| key.options).unwrap_or_default();
        Some(Self {
            start: edge(&frame.start_bound)?,
            end: edge(&frame.end_bound)?,
            is_descending: options.descending,
            nulls_first: options.nulls_first,
        })
    }

    pub fn is_whole_partition(&self) -> bool {
        (self.start, self.end) == (Edge::Partition, Edge::Partition)
    }

    pub fn needs_peers(&self) -> bool {
        self.start == Edge::Peers || self.end == Edge::Peers
    }

    /// Neither the starts nor the ends ever go back.
    pub fn ranges(&self, sorted: &Sorted) -> Result<impl Iterator<Item = Range<usize>> + use<>> {
        let starts = self.positions(self.start, false, sorted)?;
        let ends = self.positions(self.end, true, sorted)?;
        Ok((starts.into_iter().zip(ends)).map(|(start, end)| start..end.max(start)))
    }

    /// For each row, the first row of its frame, or the first one after it.
    fn positions(&self, edge: Edge, is_end: bool, sorted: &Sorted) -> Result<Vec<usize>> {
        let mut positions = Vec::with_capacity(sorted.rows);
        let mut repeat = |runs: &[Range<usize>]| {
            for run in runs {
                positions.resize(run.end, if is_end { run.end } else { run.start });
            }
        };
        match edge {
            Edge::Partition => repeat(sorted.partitions),
            Edge::Peers => repeat(sorted.peers),
            Edge::Rows(offset) => {
                for all in sorted.partitions {
                    let moved = all
                        .clone()
                        .map(|row| row as i64 + offset + i64::from(is_end));
                    positions
                        .extend(moved.map(|row| (row.max(0) as usize).clamp(all.start, all.end)));
                }
            }
            Edge::Distance(distance) => {
                let keys = self.rising_keys(&sorted.order_keys[0])?;
                for all in sorted.partitions {
                    let mut position = all.start;
                    for row in all.clone() {
                        // The frame of a null key is the other nulls.
                        let distance = if sorted.order_keys[0].is_null(row) {
                            0
                        } else {
                            distance
                        };
                        let limit = keys[row] + distance + i128::from(is_end);
                        position += keys[position..all.end]
                            .iter()
                            .take_while(|key| **key < limit)
                            .count();
                        positions.push(position);
                    }
                }
            }
        }
        Ok(positions)
    }

    /// Numbers that rise within each partition, with nulls further off than any distance reaches.
    fn rising_keys(&self, keys: &ArrayRef) -> Result<Vec<i128>> {
        let numbers = ordinals(keys)
            .ok_or_else(|| internal_datafusion_err!("a frame's key has no distances"))?;
        let sign = if self.is_descending { -1 } else { 1 };
        let null = if self.nulls_first {
            -1 << 100
        } else {
            1 << 100
        };
        let rising = |(row, key): (usize, &i64)| match keys.is_null(row) {
            true => null,
            false => sign * i128::from(*key),
        };
        Ok(numbers.iter().enumerate().map(rising).collect())
    }
}

fn in_units_of(key: &DataType, distance: &ScalarValue) -> Option<i128> {
    match (key, distance) {
        _ if key.is_signed_integer() => Some(
            i64::try_from(distance.cast_to(&DataType::Int64).ok()?)
                .ok()?
                .into(),
        ),
        (_, ScalarValue::IntervalMonthDayNano(Some(span))) if span.months == 0 => match key {
            DataType::Date32 if span.nanoseconds == 0 => Some(span.days.into()),
            // In another zone a day may have 23 hours.
            DataType::Timestamp(TimeUnit::Microsecond, zone)
                if span.nanoseconds % 1000 == 0
                    && zone.as_deref().is_none_or(|zone| zone == "UTC") =>
            {
                Some(i128::from(span.days) * MICROS_PER_DAY + i128::from(span.nanoseconds / 1000))
            }
            _ => None,
        },
        _ => None,
    }
}
