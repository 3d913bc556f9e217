//! Percentiles. The exact ones are taken from the list of a group's values.

use alluvium_error::{bail, class};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::Mergeable;
use super::collect::{list_of, ordered_value};
use super::extremes::flip;
use super::quantiles::Quantiles;
use super::temporal::{as_double, from_doubles};
use crate::columns::input::{Column, Input, Span};
use crate::columns::output::{List, Pick, element_type, nest};
use crate::functions::call::{Body, null_of};
use crate::functions::conditional::choose;
use crate::functions::keys::Keys;
use crate::functions::{BIGINT, Call, DOUBLE, Function, aggregate};
use crate::interval::Units;
use crate::operators::float::{normal_double, normalize};
use crate::types::{Arg, MAX_PRECISION, array_of, is_datetime, is_interval};

pub(super) const FUNCTIONS: &[Function] = &[
    aggregate(&["median"], 1..=1, |call| {
        percentile(call.or_default(1, 0.5), false, Method::Continuous)
    }),
    aggregate(&["percentile"], 2..=3, |call| match call.args.len() {
        2 => percentile(call, false, Method::Continuous),
        _ => percentile(call, false, Method::Weighted),
    }),
    aggregate(&["percentile_cont"], 1..=1, |call| {
        let (call, descending) = ordered_value(call)?;
        percentile(call, descending, Method::Continuous)
    })
    .with_within_group(),
    aggregate(&["percentile_disc"], 1..=1, |call| {
        let (call, descending) = ordered_value(call)?;
        percentile(call, descending, Method::Discrete)
    })
    .with_within_group(),
    aggregate(
        &["percentile_approx", "approx_percentile"],
        2..=3,
        percentile_approx,
    ),
];

/// The second argument as a list of fractions.
fn fractions(call: &Call) -> Result<ScalarValue> {
    let is_list = matches!(call.type_of(1), DataType::List(_));
    let given = call.constant(1, &if is_list { array_of(&DOUBLE) } else { DOUBLE })?;
    if given.is_null() {
        let class = class::DATATYPE_MISMATCH::UNEXPECTED_NULL;
        return Err(call.mismatch(class, "a percentage, not NULL"));
    }
    let fractions = match is_list {
        true => given,
        false => ScalarValue::List(ScalarValue::new_list_nullable(&[given], &DOUBLE)),
    };
    let list = fractions.to_array()?;
    let values = list.as_list::<i32>().value(0);
    let values = values.as_primitive::<Float64Type>();
    if values.null_count() > 0 {
        return Err(call.wrong_type(1, "an array without nulls"));
    }
    if !values
        .values()
        .iter()
        .all(|value| (0.0..=1.0).contains(value))
    {
        return Err(call.out_of_range("percentages from 0 to 1"));
    }
    Ok(fractions)
}

/// A call that gives the values at some ranks, as a list of doubles.
#[derive(Debug, Clone)]
pub(crate) struct Ranks {
    pub fractions: Vec<f64>,
    pub descending: bool,
    /// Whether a fraction that falls between two values gives a value between them.
    pub interpolates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Continuous,
    Weighted,
    Discrete,
}

impl Method {
    fn body(self) -> Body {
        match self {
            Self::Continuous => continuous,
            Self::Weighted => weighted,
            Self::Discrete => discrete,
        }
    }

    /// `constants` are those of [`percentiles`].
    pub fn ranks(self, constants: &[ScalarValue]) -> Option<Ranks> {
        let ranks = Ranks {
            fractions: values_of(&constants[0]).ok()?,
            descending: constants[1] == true.into(),
            interpolates: self == Self::Continuous,
        };
        (self != Self::Weighted && !ranks.fractions.is_empty()).then_some(ranks)
    }
}

/// A list with a double for each fraction.
fn percentiles(call: &Call, descending: bool, method: Method) -> Result<Arg> {
    let constants = vec![fractions(call)?, descending.into()];
    let result = array_of(&DOUBLE);
    let is_empty = values_of(&constants[0])?.is_empty();
    let (list, call) = list_of(call.clone())?;
    let list = list.then(&call, constants, result.clone(), method.body());
    let list = list.of_percentiles(method).of(call);
    Ok(match is_empty {
        // Spark gives NULL for no fractions. The aggregate stays, as it makes the query one.
        true => Arg::new(choose(list.expr.is_null(), null_of(&result)?, None), result),
        false => list,
    })
}

/// The list, or its only element if the call gave a single fraction.
fn as_asked(call: &Call, list: Arg) -> Result<Expr> {
    match call.type_of(1) {
        DataType::List(_) => Ok(list.expr),
        _ => call.delegate("get", [list, Arg::literal(0)]),
    }
}

/// Computes in doubles, even for intervals.
fn percentile(call: Call, descending: bool, method: Method) -> Result<Expr> {
    let units = Units::of(&call.type_of(0));
    let mut call = match units {
        Some(_) => as_double(call),
        None => call.cast_at(0, &DOUBLE)?,
    };
    if call.args.len() == 3 {
        call.args[0] = with_frequency(&call)?;
    }
    let mut list = percentiles(&call, descending, method)?;
    if let Some(units) = units {
        let step = call.step("intervals_of_doubles", [list]);
        list = step.step_result(array_of(&units.widest()), |input| {
            let lists = input.args[0].as_list::<i32>();
            let intervals =
                from_doubles(lists.values().as_primitive(), element_type(input.result)?)?;
            nest(
                lists.offsets().clone(),
                intervals,
                lists.nulls().cloned(),
                input.result,
            )
        });
    }
    as_asked(&call, list)
}

/// A value and its frequency in the upper and lower half of one number, which sorts by the value.
fn with_frequency(call: &Call) -> Result<Arg> {
    const PAIR: DataType = DataType::Decimal128(MAX_PRECISION, 0);
    if !(call.type_of(2).is_integer() || call.type_of(2).is_null()) {
        return Err(call.wrong_type(2, "an integer"));
    }
    let step = call.step(
        "with_frequency",
        [0, 2].map(|index| call.args[index].clone()),
    );
    let pair = step.cast(&[DOUBLE, BIGINT])?.checked(PAIR, |input| {
        input.map(|(value, frequency): (f64, i64)| -> Result<_> {
            if frequency < 0 {
                bail!(
                    NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION,
                    "The frequency of a value cannot be negative, but is {frequency}."
                );
            }
            let rank = flip(normal_double(value).to_bits() as i64);
            Ok((frequency > 0).then(|| i128::from(rank) << 64 | i128::from(frequency)))
        })
    });
    Ok(Arg::new(pair?, PAIR))
}

fn percentile_approx(call: Call) -> Result<Expr> {
    let mut call = call.or_default(2, 10_000);
    let Some(accuracy @ 1..) = call.constant_int(2)? else {
        return Err(call.out_of_range("an accuracy above 0"));
    };
    let data_type = call.type_of(0);
    if !(data_type.is_numeric() || is_datetime(&data_type) || is_interval(&data_type)) {
        call = call.cast_at(0, &DOUBLE)?;
    }
    let sketch = Quantiles {
        fractions: values_of(&fractions(&call)?)?,
        accuracy: accuracy as u64,
    };
    let result = array_of(&call.type_of(0));
    as_asked(
        &call,
        Arg::new(sketch.of(call.clone(), 1, result.clone())?, result),
    )
}

fn values_of(fractions: &ScalarValue) -> Result<Vec<f64>> {
    let values = fractions.to_array()?.as_list::<i32>().value(0);
    Ok(values.as_primitive::<Float64Type>().values().to_vec())
}

/// The value at a `position` that lies between those of `low` and `high`.
fn interpolate(position: f64, low: f64, high: f64) -> f64 {
    match position.fract() > 0.0 && high != low {
        true => (position.ceil() - position) * low + position.fract() * high,
        false => low,
    }
}

/// Like [`continuous`], for the pairs of [`with_frequency`].
fn weighted(input: &Input) -> Result<ArrayRef> {
    let (pairs, fractions) = (input.elements(0)?, input.elements(1)?);
    let pairs = pairs.as_primitive::<Decimal128Type>().values();
    let fractions = fractions.as_primitive::<Float64Type>().values();
    input.map(|list: Span| -> Result<_> {
        let mut total = 0_i64;
        // Each value, and how many are at most as great.
        let mut steps = Vec::with_capacity(list.len());
        for pair in pairs[list].iter().copied().sorted_unstable() {
            let Some(sum) = total.checked_add(pair as i64) else {
                bail!(
                    ARITHMETIC_OVERFLOW,
                    "The sum of the frequencies does not fit in bigint."
                );
            };
            total = sum;
            steps.push((f64::from_bits(flip((pair >> 64) as i64) as u64), total));
        }
        let value_at = |position: f64| {
            let step = steps.partition_point(|(_, count)| *count <= position as i64);
            steps[step.min(steps.len() - 1)].0
        };
        let percentiles = fractions.iter().map(|fraction| {
            let position = (total - 1) as f64 * fraction;
            interpolate(position, value_at(position), value_at(position.ceil()))
        });
        Ok((total > 0).then(|| List(percentiles.collect_vec())))
    })
}

/// Interpolates between the two nearest values.
fn continuous(input: &Input) -> Result<ArrayRef> {
    let (values, fractions) = (normalize(&input.elements(0)?)?, input.elements(1)?);
    let values = values.as_primitive::<Float64Type>().values();
    let fractions = fractions.as_primitive::<Float64Type>().values();
    input.map(|(list, _, descending): (Span, Span, bool)| {
        let mut values = values[list].to_vec();
        let last = values.len().checked_sub(1)?;
        let order = |a: &f64, b: &f64| {
            if descending {
                b.total_cmp(a)
            } else {
                a.total_cmp(b)
            }
        };
        let percentiles = fractions.iter().map(|fraction| {
            let position = last as f64 * fraction;
            let (_, &mut low, above) = values.select_nth_unstable_by(position as usize, order);
            let high = above.iter().copied().min_by(order);
            interpolate(position, low, high.unwrap_or(low))
        });
        Some(List(percentiles.collect_vec()))
    })
}

/// The first value at which the cumulative distribution reaches the fraction.
fn discrete(input: &Input) -> Result<ArrayRef> {
    let (values, fractions) = (input.elements(0)?, input.elements(1)?);
    let (keys, fractions) = (Keys::of(&values)?, Column::<f64>::new(&fractions)?);
    input.pick_many(
        &[values],
        |(list, wanted, descending): (Span, Span, bool)| {
            let mut list = list.collect_vec();
            let count = list.len();
            let picks = wanted.map(|fraction| -> Pick {
                let rank = (fractions.get(fraction).unwrap_or(0.0) * count as f64).ceil() as usize;
                let rank = rank.clamp(1, count);
                let index = if descending { count - rank } else { rank - 1 };
                (
                    0,
                    *list.select_nth_unstable_by_key(index, |i| keys.get(*i)).1,
                )
            });
            Ok((count > 0).then(|| picks.collect_vec()))
        },
    )
}
