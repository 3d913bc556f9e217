//! Aggregates over the frame of each row, in constant time for a row however large the frames are.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use alluvium_spark::{Fold, exact_total};
use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, UInt64Array,
    make_comparator,
};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use datafusion::error::Result;

/// The aggregate of `values` over each of `frames`, whose starts and ends never go back.
pub(super) fn over_frames(
    fold: Fold,
    values: &ArrayRef,
    frames: impl Iterator<Item = Range<usize>>,
    result: &DataType,
) -> Result<ArrayRef> {
    let nulls = values.logical_nulls();
    let present = |row: usize| {
        nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(row))
            .then_some(row)
    };
    let pick = |rows: Vec<Option<usize>>| {
        let rows: UInt64Array = rows.into_iter().map(|row| Some(row? as u64)).collect();
        take(values, &rows, None)
    };
    Ok(match fold {
        Fold::Count => {
            let counts = slide(frames, |row| present(row).map(|_| 1_i64), |a, b| a + b);
            Arc::new(Int64Array::from_iter_values(
                counts.map(Option::unwrap_or_default),
            ))
        }
        Fold::ExactSum => {
            let longs = values.as_primitive_opt::<Int64Type>();
            let decimals = values.as_primitive_opt::<Decimal128Type>();
            let number = |row: usize| match longs {
                Some(longs) => Some(longs.value(row).into()),
                None => Some(decimals?.value(row)),
            };
            let term = |row| number(present(row)?).map(i256::from_i128);
            let totals = slide(frames, term, i256::wrapping_add);
            let totals: Decimal128Array = totals.map(|total| total.map(exact_total)).collect();
            Arc::new(totals.with_data_type(result.clone()))
        }
        Fold::FloatSum | Fold::FloatMean => {
            let numbers = values.as_primitive::<Float64Type>().values();
            let term = |row| present(row).map(|row| (numbers[row] + 0.0, 1.0));
            let totals = slide(frames, term, |a, b| (a.0 + b.0, a.1 + b.1));
            let finish = |(sum, count): (f64, f64)| {
                if fold == Fold::FloatSum {
                    sum
                } else {
                    sum / count
                }
            };
            Arc::new(
                totals
                    .map(|total| total.map(finish))
                    .collect::<Float64Array>(),
            )
        }
        Fold::Min | Fold::Max => {
            let compare =
                make_comparator(values, values, SortOptions::new(fold == Fold::Max, true))?;
            let best = |a, b| {
                if compare(a, b) == Ordering::Greater {
                    b
                } else {
                    a
                }
            };
            pick(slide(frames, present, best).collect())?
        }
        Fold::First { skips_nulls } | Fold::Last { skips_nulls } => {
            let candidate = |row| if skips_nulls { present(row) } else { Some(row) };
            let is_first = matches!(fold, Fold::First { .. });
            pick(slide(frames, candidate, |a, b| if is_first { a } else { b }).collect())?
        }
    })
}

/// Joins the terms of each frame, in their order. `None` for a frame without any.
///
/// Nothing is subtracted, which would not be exact for floats. The frame is a queue of two stacks: the
/// older rows as the total of each of their suffixes, and the newer ones as one total.
fn slide<T: Copy>(
    frames: impl Iterator<Item = Range<usize>>,
    term: impl Fn(usize) -> Option<T>,
    join: impl Fn(T, T) -> T,
) -> impl Iterator<Item = Option<T>> {
    let join = move |a: Option<T>, b: Option<T>| a.zip(b).map(|(a, b)| join(a, b)).or(a).or(b);
    // The suffix that starts `n` rows before `newer` is at `n - 1`.
    let (mut suffixes, mut newer, mut total) = (Vec::new(), 0..0, None);
    frames.map(move |frame| {
        if frame.start > newer.start {
            let mut suffix = None;
            suffixes.clear();
            suffixes.extend((frame.start..newer.end).rev().map(|row| {
                suffix = join(term(row), suffix);
                suffix
            }));
            let first = newer.end.max(frame.start);
            (newer, total) = (first..first, None);
        }
        total = (newer.end..frame.end).fold(total, |total, row| join(total, term(row)));
        newer.end = newer.end.max(frame.end);
        let older = (newer.start - frame.start).checked_sub(1);
        join(older.and_then(|at| suffixes[at]), total)
    })
}
