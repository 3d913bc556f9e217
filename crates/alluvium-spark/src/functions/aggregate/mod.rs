//! Aggregate functions.
//!
//! Nearly all are expressions over DataFusion's own aggregates, whose grouped accumulators are
//! fast: `max_by`, say, is the `max` of bytes that hold the key and the value. [`Adapted`] adds
//! what those lack. The others, and the sketches, are each a [`Mergeable`].

mod adapted;
mod bitmap;
mod collect;
mod covariance;
mod distinct;
mod ends;
mod extremes;
mod fold;
mod frames;
mod histogram;
mod java_random;
mod leaders;
mod mergeable;
mod percentile;
mod population;
mod quantiles;
mod statistics;
mod sum;
mod temporal;
mod vector;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions_aggregate::{
    approx_distinct, bit_and_or_xor, bool_and_or, count, first_last,
};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::utils::COUNT_STAR_EXPANSION;
use datafusion::logical_expr::{AggregateUDF, Expr, cast, lit};

pub(super) use self::adapted::Adapted;
pub(crate) use self::adapted::{origin_of, ranks_of};
pub use self::fold::{Fold, fold_of};
pub(super) use self::java_random::JavaRandom;
pub(super) use self::mergeable::{Batch, Mergeable};
pub(crate) use self::percentile::Ranks;
pub use self::sum::exact_total;
use super::conditional::choose;
use super::{BIGINT, BINARY, BOOLEAN, Call, DOUBLE, Function, MANY, aggregate};
use crate::columns::input::Input;
use crate::columns::output::Rows;
use crate::operators::float::{normalize, normalize_key};
use crate::types::Arg;

pub(super) const FUNCTIONS: &[&[Function]] = &[
    GENERAL,
    sum::FUNCTIONS,
    extremes::FUNCTIONS,
    collect::FUNCTIONS,
    percentile::FUNCTIONS,
    statistics::FUNCTIONS,
    histogram::FUNCTIONS,
    bitmap::FUNCTIONS,
    vector::FUNCTIONS,
];

const GENERAL: &[Function] = &[
    aggregate(&["count"], 1..=MANY, |call| Ok(count(call).expr)),
    aggregate(&["count_if"], 1..=1, |call| {
        let mut call = call.cast(&[BOOLEAN])?;
        call.args[0] = Arg::boolean(choose(call.take(0).expr, lit(true), None));
        Ok(count(call).expr)
    }),
    aggregate(&["approx_count_distinct"], 1..=2, approx_count_distinct),
    aggregate(&["first", "first_value", "any_value"], 1..=2, |call| {
        first_or_last(call, first_last::first_value_udaf())
    })
    .with_ignore_nulls(),
    aggregate(&["last", "last_value"], 1..=2, |call| {
        first_or_last(call, first_last::last_value_udaf())
    })
    .with_ignore_nulls(),
    aggregate(&["bool_and", "every"], 1..=1, |call| {
        Ok(Adapted::new(bool_and_or::bool_and_udaf(), BOOLEAN)
            .of(call.cast(&[BOOLEAN])?)
            .expr)
    }),
    aggregate(&["bool_or", "any", "some"], 1..=1, |call| {
        Ok(Adapted::new(bool_and_or::bool_or_udaf(), BOOLEAN)
            .of(call.cast(&[BOOLEAN])?)
            .expr)
    }),
    aggregate(&["bit_and"], 1..=1, |call| {
        bitwise(call, bit_and_or_xor::bit_and_udaf())
    }),
    aggregate(&["bit_or"], 1..=1, |call| {
        bitwise(call, bit_and_or_xor::bit_or_udaf())
    }),
    aggregate(&["bit_xor"], 1..=1, |call| {
        bitwise(call, bit_and_or_xor::bit_xor_udaf())
    }),
];

/// Applies an aggregate to the arguments of `call`, with its DISTINCT and IGNORE NULLS.
fn apply(function: Arc<AggregateUDF>, call: Call) -> Expr {
    let (distinct, nulls) = (call.distinct, call.ignore_nulls);
    let nulls = nulls.then_some(NullTreatment::IgnoreNulls);
    let args = call.args.iter().cloned().map(|arg| match distinct {
        true => normalize_key(arg).expr,
        false => arg.expr,
    });
    let args = args.collect();
    let function = AggregateFunction::new_udf(function, args, distinct, None, vec![], nulls);
    Expr::AggregateFunction(function)
}

/// Lists of these lengths, with NULL in place of an empty one.
fn lists_or_nulls(lengths: impl ExactSizeIterator<Item = usize>) -> Result<Rows> {
    let mut lists = Rows::with_capacity(lengths.len());
    for length in lengths {
        match length {
            0 => lists.push_null(),
            _ => lists.push(lists.end() + length)?,
        }
    }
    Ok(lists)
}

fn count(mut call: Call) -> Arg {
    let is_constant = |arg: &Arg| arg.as_literal().is_some_and(|value| !value.is_null());
    if call.distinct && call.args.len() > 1 {
        call.args = vec![tuple(&call)];
    } else if !call.distinct && call.args.iter().all(is_constant) {
        // Statistics answer only this spelling of `count(*)`.
        call.args = vec![Arg::literal(COUNT_STAR_EXPANSION)];
    }
    Arg::new(apply(count::count_udaf(), call), BIGINT)
}

/// The arguments as one value, which is null if any of them is.
fn tuple(call: &Call) -> Arg {
    fn encode(input: &Input) -> Result<ArrayRef> {
        let columns = input.all_expanded()?;
        let nulls = columns.iter().map(Array::logical_nulls);
        let nulls = nulls.fold(None, |all, one| {
            NullBuffer::union(all.as_ref(), one.as_ref())
        });
        let columns = columns.iter().map(normalize).collect::<Result<Vec<_>>>()?;
        extremes::encode(&columns, nulls)
    }
    let step = call.step("tuple_bytes", call.args.clone());
    step.step_result(BINARY, encode)
}

fn approx_count_distinct(call: Call) -> Result<Expr> {
    /// The relative standard deviation of DataFusion's sketch of 16,384 registers.
    const DEVIATION: f64 = 0.0082;
    let mut call = call.or_default(1, 0.05);
    let wanted = f64::try_from(call.constant(1, &DOUBLE)?).unwrap_or(0.0);
    call.args.truncate(1);
    call.distinct = wanted < DEVIATION;
    if call.distinct {
        return Ok(count(call).expr);
    }
    let data_type = call.type_of(0);
    if !(data_type.is_integer() || data_type.is_string()) {
        call.args = vec![tuple(&call)];
    }
    let sketch = Adapted::new(approx_distinct::approx_distinct_udaf(), DataType::UInt64);
    Ok(cast(sketch.of(call).expr, BIGINT))
}

fn first_or_last(call: Call, function: Arc<AggregateUDF>) -> Result<Expr> {
    let mut call = call.or_default(1, false);
    // Spark ignores it too.
    call.distinct = false;
    call.ignore_nulls |= call.constant(1, &BOOLEAN)? == true.into();
    call.args.truncate(1);
    let function = Adapted::new(function, call.type_of(0)).following_order();
    Ok(function.of(call).expr)
}

fn bitwise(call: Call, function: Arc<AggregateUDF>) -> Result<Expr> {
    if !call.type_of(0).is_integer() {
        return Err(call.wrong_type(0, "an integer"));
    }
    Ok(Adapted::new(function, call.type_of(0)).of(call).expr)
}
