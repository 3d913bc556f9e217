//! Window functions that are computed for many whole partitions at once.
//!
//! DataFusion makes an accumulator for each partition and a `ScalarValue` for each row, which takes
//! five to twenty times as long. It still computes the windows that have a function without a kernel.

use std::ops::Range;
use std::sync::Arc;

use alluvium_spark::{Fold, fold_of};
use arrow::array::{Array, ArrayRef, Float64Array, RecordBatch, UInt64Array};
use arrow::compute::{concat, interleave, partition, take};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_window::cume_dist::cume_dist_udwf;
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::ntile::ntile_udwf;
use datafusion::functions_window::rank::{dense_rank_udwf, percent_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::SlidingAggregateWindowExpr;
use datafusion::physical_plan::windows::{
    PlainAggregateWindowExpr, StandardWindowExpr, WindowExpr, WindowUDFExpr,
};
use itertools::Itertools;

use super::folds::over_frames;
use super::frames::{Frame, Sorted};

pub(super) enum Kernel {
    RowNumber,
    Rank,
    DenseRank,
    /// A function of the positions of the row's peers, and of the partition's size.
    Share(fn(Range<usize>, usize) -> f64),
    Ntile(u64),
    /// The value of the row that is so many further on, or else the default.
    Shift(isize, ScalarValue),
    /// An aggregate of the whole partition.
    Total(Arc<AggregateFunctionExpr>),
    Frames(Fold, Frame),
}

impl Kernel {
    pub fn of(function: &dyn WindowExpr, schema: &Schema) -> Option<Self> {
        let any = function.as_any();
        if let Some(call) = any.downcast_ref::<StandardWindowExpr>() {
            let call = call.get_standard_func_expr().as_any().downcast_ref()?;
            return Self::of_call(call, function.field().ok()?.data_type());
        }
        let plain = any
            .downcast_ref()
            .map(PlainAggregateWindowExpr::get_aggregate_expr);
        let sliding = any
            .downcast_ref()
            .map(SlidingAggregateWindowExpr::get_aggregate_expr);
        let aggregate = plain.or(sliding).filter(|_| !may_have_filter(function))?;
        let frame = Frame::of(function, schema)?;
        if frame.is_whole_partition() {
            return Some(Self::Total(Arc::new(aggregate.clone())));
        }
        Some(Self::Frames(fold_of(aggregate)?, frame))
    }

    fn of_call(call: &WindowUDFExpr, result: &DataType) -> Option<Self> {
        let constant =
            |index: usize| Some(call.args().get(index)?.downcast_ref::<Literal>()?.value());
        let number = |index| i64::try_from(constant(index)?.cast_to(&DataType::Int64).ok()?).ok();
        let shift = |sign: isize| {
            // DataFusion shows these two only when it prints the call.
            let is_plain =
                format!("{call:?}").ends_with("is_reversed: false, ignore_nulls: false }");
            let default = if call.args().len() > 2 {
                constant(2)?
            } else {
                &ScalarValue::Null
            };
            let offset = if call.args().len() > 1 {
                i32::try_from(number(1)?).ok()?
            } else {
                1
            };
            let default = default.cast_to(result).ok()?;
            (is_plain && !result.is_null()).then_some(Self::Shift(sign * offset as isize, default))
        };
        Some(match call.fun() {
            own if *own == row_number_udwf() => Self::RowNumber,
            own if *own == rank_udwf() => Self::Rank,
            own if *own == dense_rank_udwf() => Self::DenseRank,
            own if *own == percent_rank_udwf() => {
                Self::Share(|peers, size| peers.start as f64 / (size as f64 - 1.0).max(1.0))
            }
            own if *own == cume_dist_udwf() => {
                Self::Share(|peers, size| peers.end as f64 / size as f64)
            }
            own if *own == ntile_udwf() => {
                Self::Ntile(number(0).filter(|count| *count > 0)? as u64)
            }
            own if *own == lag_udwf() => shift(-1)?,
            own if *own == lead_udwf() => shift(1)?,
            _ => return None,
        })
    }

    fn needs_peers(&self) -> bool {
        match self {
            Self::Rank | Self::DenseRank | Self::Share(_) => true,
            Self::Frames(_, frame) => frame.needs_peers(),
            _ => false,
        }
    }

    fn compute(&self, args: &[ArrayRef], sorted: &Sorted, result: &DataType) -> Result<ArrayRef> {
        let partitions = sorted.partitions.iter().cloned();
        Ok(match self {
            Self::RowNumber => numbers(partitions.flat_map(|all| 1..=all.len() as u64)),
            Self::Rank => numbers(by_peers(sorted, |peers, _, _| peers.start as u64 + 1)),
            Self::DenseRank => numbers(by_peers(sorted, |_, runs_before, _| runs_before + 1)),
            Self::Share(share) => {
                let shares = by_peers(sorted, |peers, _, size| share(peers, size));
                Arc::new(Float64Array::from(shares))
            }
            Self::Ntile(count) => numbers(partitions.flat_map(|all| {
                let size = all.len() as u64;
                (0..size).map(move |row| tile(row, size, *count))
            })),
            Self::Shift(offset, default) => {
                let mut places = Vec::with_capacity(sorted.rows);
                for all in partitions {
                    let shifted = |row: usize| {
                        row.checked_add_signed(*offset)
                            .filter(|row| all.contains(row))
                    };
                    places.extend(
                        all.clone()
                            .map(|row| shifted(row).map_or((1, 0), |row| (0, row))),
                    );
                }
                interleave(&[&args[0], &default.to_array()?], &places)?
            }
            Self::Total(aggregate) => {
                let mut groups = Vec::with_capacity(sorted.rows);
                (partitions.enumerate()).for_each(|(group, all)| groups.resize(all.end, group));
                let totals = totals(aggregate, args, &groups, sorted.partitions)?;
                take(
                    &totals,
                    &numbers(groups.into_iter().map(|group| group as u64)),
                    None,
                )?
            }
            Self::Frames(fold, frame) => {
                over_frames(*fold, &args[0], frame.ranges(sorted)?, result)?
            }
        })
    }
}

/// The kernels of all functions of one window.
pub(super) struct Kernels(Vec<(Kernel, Arc<dyn WindowExpr>)>);

impl Kernels {
    /// `None` unless each function has one.
    pub fn new(functions: &[Arc<dyn WindowExpr>], schema: &Schema) -> Option<Self> {
        let with_kernel = |function: &Arc<dyn WindowExpr>| {
            Some((Kernel::of(function.as_ref(), schema)?, Arc::clone(function)))
        };
        functions
            .iter()
            .map(with_kernel)
            .collect::<Option<_>>()
            .map(Self)
    }

    /// A column for each function, over `batches` of whole partitions, which are not empty.
    pub fn compute(&self, batches: &[RecordBatch]) -> Result<Vec<ArrayRef>> {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let column = |expr: &PhysicalExprRef| {
            let part = |batch: &RecordBatch| expr.evaluate(batch)?.into_array(batch.num_rows());
            let parts: Vec<_> = batches.iter().map(part).try_collect()?;
            Result::<_>::Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
        };
        let runs = |keys: &[ArrayRef]| match keys {
            [] => Ok(vec![Range {
                start: 0,
                end: rows,
            }]),
            _ => partition(keys).map(|runs| runs.ranges()),
        };
        let keys: Vec<_> = self.0[0]
            .1
            .partition_by()
            .iter()
            .map(column)
            .try_collect()?;
        let partitions = runs(&keys)?;
        let compute = |(kernel, function): &(Kernel, Arc<dyn WindowExpr>)| {
            let order = match kernel.needs_peers() || matches!(kernel, Kernel::Frames(..)) {
                true => function.order_by(),
                false => &[],
            };
            let order_keys: Vec<_> = order.iter().map(|key| column(&key.expr)).try_collect()?;
            let peers = kernel
                .needs_peers()
                .then(|| runs(&[&keys[..], &order_keys].concat()));
            let sorted = Sorted {
                partitions: &partitions,
                peers: &peers.transpose()?.unwrap_or_default(),
                order_keys: &order_keys,
                rows,
            };
            let args: Vec<_> = function.expressions().iter().map(column).try_collect()?;
            kernel.compute(&args, &sorted, function.field()?.data_type())
        };
        self.0.iter().map(compute).collect()
    }
}

fn numbers(numbers: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from(Vec::from_iter(numbers)))
}

/// For each row, a `value` of its peers' positions in their partition, of the number of runs of peers
/// before them, and of the partition's size.
fn by_peers<T: Copy>(sorted: &Sorted, value: impl Fn(Range<usize>, u64, usize) -> T) -> Vec<T> {
    let (mut values, mut runs) = (Vec::with_capacity(sorted.rows), sorted.peers.iter());
    for all in sorted.partitions {
        for (before, run) in (0..).zip(runs.take_while_ref(|run| run.start < all.end)) {
            let peers = run.start - all.start..run.end - all.start;
            values.resize(run.end, value(peers, before, all.len()));
        }
    }
    values
}

fn totals(
    aggregate: &AggregateFunctionExpr,
    args: &[ArrayRef],
    groups: &[usize],
    partitions: &[Range<usize>],
) -> Result<ArrayRef> {
    // For groups, DataFusion's `min` and `max` lose NaN.
    let loses_nan = aggregate
        .get_minmax_desc()
        .is_some_and(|(own, _)| own.data_type().is_floating());
    if partitions.len() > 1 && aggregate.groups_accumulator_supported() && !loses_nan {
        let mut totals = aggregate.create_groups_accumulator()?;
        totals.update_batch(args, groups, None, partitions.len())?;
        return totals.evaluate(EmitTo::All);
    }
    let total = |all: &Range<usize>| {
        let mut total = aggregate.create_accumulator()?;
        total.update_batch(
            &args
                .iter()
                .map(|arg| arg.slice(all.start, all.len()))
                .collect_vec(),
        )?;
        total.evaluate()
    };
    ScalarValue::iter_to_array(partitions.iter().map(total).collect::<Result<Vec<_>>>()?)
}

/// The tile of a row, from 1. If the rows do not divide evenly, the first tiles have one more.
pub(super) fn tile(row: u64, rows: u64, tiles: u64) -> u64 {
    let (small, large_tiles) = (rows / tiles, rows % tiles);
    match row.checked_sub(large_tiles * (small + 1)) {
        Some(rest) => large_tiles + rest / small + 1,
        None => row / (small + 1) + 1,
    }
}

/// DataFusion shows an aggregate's `FILTER` only when it prints the call.
pub(super) fn may_have_filter(function: &dyn WindowExpr) -> bool {
    !function.as_any().is::<StandardWindowExpr>()
        && !format!("{function:?}").ends_with("filter: None }")
}
