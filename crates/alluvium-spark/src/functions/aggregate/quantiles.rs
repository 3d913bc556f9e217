//! `percentile_approx`, on the summary of Greenwald and Khanna, as in Spark.
//!
//! A summary keeps some of the values, each with the least and the greatest rank that it may have.
//! Of `n` values, it finds one whose rank is within `n / accuracy` of any that is asked for.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::error::Result;
use itertools::Itertools;

use super::extremes::flip;
use super::{Batch, Mergeable, lists_or_nulls};
use crate::columns::output::element_type;
use crate::functions::{BIGINT, DOUBLE};
use crate::interval::{Units, amounts};
use crate::operators::float::normal_double;

/// Values wait until there are this many. Up to here, the result is exact.
const WAITING_VALUES: usize = 16_384;

pub(super) struct Quantiles {
    pub fractions: Vec<f64>,
    pub accuracy: u64,
}

#[derive(Clone, Copy)]
struct Sample {
    value: i128,
    /// By how much its least rank exceeds that of the sample before.
    gap: u64,
    /// By how much its greatest rank exceeds its least.
    slack: u64,
}

/// Its vectors never shrink. Without `GROUP BY`, DataFusion adds up each growth of an accumulator,
/// and takes nothing off when it shrinks.
#[derive(Default)]
pub(super) struct Summary {
    /// In the order of their values. The first and the last have exact ranks.
    samples: Vec<Sample>,
    waiting: Vec<i128>,
}

impl Summary {
    fn add(&mut self, value: i128, accuracy: u64) {
        self.waiting.push(value);
        if self.waiting.len() >= WAITING_VALUES.max(self.samples.len()) {
            self.settle();
            self.thin_out(accuracy);
        }
    }

    fn count(&self) -> u64 {
        self.samples.iter().map(|sample| sample.gap).sum()
    }

    fn settle(&mut self) {
        if !self.waiting.is_empty() {
            let exact = |value| Sample {
                value,
                gap: 1,
                slack: 0,
            };
            let waiting = self
                .waiting
                .drain(..)
                .sorted_unstable()
                .map(exact)
                .collect_vec();
            self.merge(&waiting);
        }
    }

    /// Each sample takes on the doubt about how many of the other summary's values lie below it.
    fn merge(&mut self, others: &[Sample]) {
        let own = self.samples.drain(..).collect_vec();
        self.samples.reserve_exact(own.len() + others.len());
        let (mut first, mut second) = (&own[..], others);
        while let (Some(a), Some(b)) = (first.first(), second.first()) {
            let (sample, above) = match a.value <= b.value {
                true => (first.split_off_first(), b),
                false => (second.split_off_first(), a),
            };
            self.samples.extend(sample.map(|sample| Sample {
                slack: sample.slack + above.gap + above.slack - 1,
                ..*sample
            }));
        }
        self.samples.extend(first.iter().chain(second));
    }

    /// Folds each sample into the next, as long as the ranks of that one stay close enough.
    fn thin_out(&mut self, accuracy: u64) {
        let widest = 2 * self.count() / accuracy;
        let Some((least, others)) = self.samples.split_first() else {
            return;
        };
        let kept = others.iter().rev().copied().coalesce(|next, sample| {
            match sample.gap + next.gap + next.slack <= widest {
                true => Ok(Sample {
                    gap: sample.gap + next.gap,
                    ..next
                }),
                false => Err((next, sample)),
            }
        });
        let kept = kept.chain([*least]).collect_vec();
        self.samples.clear();
        self.samples.extend(kept.into_iter().rev());
    }

    /// The value whose rank is surest to be near the first that reaches `fraction`.
    fn at(&self, fraction: f64) -> Option<i128> {
        let wanted = ((fraction * self.count() as f64).ceil() as u64).max(1);
        let errors = self.samples.iter().scan(0, |least, sample| {
            *least += sample.gap;
            let error = wanted
                .abs_diff(*least)
                .max(wanted.abs_diff(*least + sample.slack));
            Some((error, sample.value))
        });
        errors.min().map(|(_, value)| value)
    }
}

impl Mergeable for Quantiles {
    type State = Summary;

    fn empty(&self) -> Result<Summary> {
        Ok(Summary::default())
    }

    fn update(&self, batch: Batch<Summary>) -> Result<()> {
        let keys = to_keys(&batch.input.expanded(0)?)?;
        batch.each_of(keys.iter(), |state, key| {
            state.add(key, self.accuracy);
            Ok(())
        })
    }

    /// The number of waiting values, those values, and then two numbers for each sample.
    fn encode(&self, state: &mut Summary) -> Result<Vec<u8>> {
        let ranks = |sample: &Sample| i128::from(sample.gap) << 64 | i128::from(sample.slack);
        let numbers = std::iter::once(state.waiting.len() as i128)
            .chain(state.waiting.iter().copied())
            .chain(
                state
                    .samples
                    .iter()
                    .flat_map(|sample| [sample.value, ranks(sample)]),
            );
        Ok(numbers.flat_map(i128::to_le_bytes).collect())
    }

    fn merge(&self, state: &mut Summary, partial: &[u8]) -> Result<()> {
        let mut numbers = partial
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(i128::from_le_bytes);
        let waiting = numbers.next().unwrap_or(0) as usize;
        (numbers.by_ref().take(waiting)).for_each(|value| state.add(value, self.accuracy));
        let samples = numbers.tuples().map(|(value, ranks)| Sample {
            value,
            gap: (ranks >> 64) as u64,
            slack: ranks as u64,
        });
        let samples = samples.collect_vec();
        if !samples.is_empty() {
            state.merge(&samples);
            if state.samples.len() > WAITING_VALUES {
                state.thin_out(self.accuracy);
            }
        }
        Ok(())
    }

    fn heap_size(state: &Summary) -> usize {
        state.samples.capacity() * size_of::<Sample>()
            + state.waiting.capacity() * size_of::<i128>()
    }

    fn finish(&self, states: &mut [Summary], result: &DataType) -> Result<ArrayRef> {
        let (mut keys, mut lengths) = (Vec::new(), Vec::new());
        for state in states {
            state.settle();
            let before = keys.len();
            keys.extend(
                self.fractions
                    .iter()
                    .filter_map(|fraction| state.at(*fraction)),
            );
            lengths.push(keys.len() - before);
        }
        lists_or_nulls(lengths.into_iter())?.nest(from_keys(keys, element_type(result)?)?, result)
    }
}

/// Integers that are in the same order as the values, and lose nothing of them.
fn to_keys(values: &ArrayRef) -> Result<Decimal128Array> {
    Ok(match values.data_type() {
        DataType::Decimal128(..) => values.as_primitive::<Decimal128Type>().clone(),
        floats if floats.is_floating() => (cast(values, &DOUBLE)?.as_primitive::<Float64Type>())
            .unary(|value| flip(normal_double(value).to_bits() as i64).into()),
        spans if Units::of(spans).is_some() => amounts(values)?.unary(i128::from),
        _ => (cast(values, &BIGINT)?.as_primitive::<Int64Type>()).unary(i128::from),
    })
}

fn from_keys(keys: Vec<i128>, data_type: &DataType) -> Result<ArrayRef> {
    if matches!(data_type, DataType::Decimal128(..)) {
        return Ok(Arc::new(
            Decimal128Array::from(keys).with_data_type(data_type.clone()),
        ));
    }
    let keys = Int64Array::from_iter_values(keys.into_iter().map(|key| key as i64));
    if data_type.is_floating() {
        let doubles: Float64Array = keys.unary(|key| f64::from_bits(flip(key) as u64));
        return Ok(cast(&doubles, data_type)?);
    }
    Ok(match Units::of(data_type) {
        Some(units) => units.array(&keys),
        None => cast(&keys, data_type)?,
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn merged_summaries_are_small_and_keep_their_accuracy() {
        let (count, sketch) = (
            200_000,
            Quantiles {
                fractions: Vec::new(),
                accuracy: 500,
            },
        );
        let mut shuffled = (1..=count).collect_vec();
        shuffled.shuffle(&mut StdRng::seed_from_u64(3));
        for values in [shuffled, (1..=count).collect(), (1..=count).rev().collect()] {
            let mut whole = Summary::default();
            for part in values.chunks(70_000) {
                let mut partial = Summary::default();
                part.iter()
                    .for_each(|value| partial.add(*value, sketch.accuracy));
                assert!(partial.samples.len() < 2000, "{}", partial.samples.len());
                sketch
                    .merge(&mut whole, &sketch.encode(&mut partial).unwrap())
                    .unwrap();
            }
            whole.settle();
            assert_eq!((whole.at(0.0), whole.at(1.0)), (Some(1), Some(count)));
            for percent in 1..100 {
                let found = whole.at(percent as f64 / 100.0).unwrap();
                assert!(
                    (found - count * percent / 100).abs() <= count / 500,
                    "{percent}: {found}"
                );
            }
        }
    }
}
