//! Turns key values into ranks: their places among a sample, from 0 to 65535.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use itertools::Itertools;

use super::MAX_KEYS;

/// Each quantile needs a rank, and so do the values between it and the next.
const MOST_QUANTILES: usize = 1 << 15;

/// The ranks of a row's keys; unused places are zero.
pub(super) type Point = [u16; MAX_KEYS];

/// The values of any orderable type, as bytes that compare as they do. Nulls come first.
pub(super) fn comparable(key: ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(key.data_type().clone())])?;
    Ok(converter.convert_columns(&[key])?)
}

pub(super) struct Ranker(Vec<Quantiles>);

impl Ranker {
    /// Takes the [`comparable`] values of a sample, key by key.
    pub fn new<'a>(keys: impl Iterator<Item = Vec<&'a [u8]>>, quantiles: usize) -> Self {
        Self(
            keys.map(|sample| Quantiles::of(sample, quantiles))
                .collect(),
        )
    }

    pub fn point(&self, row: &[Box<[u8]>]) -> Point {
        std::array::from_fn(|key| {
            self.0
                .get(key)
                .map_or(0, |quantiles| quantiles.rank(&row[key]))
        })
    }

    pub fn points(&self, keys: &[ArrayRef]) -> Result<Vec<Point>> {
        let mut points = vec![Point::default(); keys[0].len()];
        for (key, quantiles) in self.0.iter().enumerate() {
            for (point, row) in points.iter_mut().zip(&comparable(keys[key].clone())?) {
                point[key] = quantiles.rank(row.data());
            }
        }
        Ok(points)
    }
}

/// Distinct values in order.
struct Quantiles {
    values: Vec<Box<[u8]>>,
    /// The values' first bytes as numbers, which decide most searches at a fraction of the cost.
    heads: Vec<u128>,
    directory: Directory,
    /// Where each value's share of the rows begins, and then where the last one's ends.
    edges: Vec<usize>,
}

impl Quantiles {
    fn of(mut sample: Vec<&[u8]>, count: usize) -> Self {
        sample.sort_unstable();
        let count = count.min(MOST_QUANTILES).min(sample.len());
        let picked = (0..count).map(|place| {
            (
                sample[place * sample.len() / count],
                place * MOST_QUANTILES / count,
            )
        });
        let (values, mut edges): (Vec<_>, Vec<_>) = picked.dedup_by(|a, b| a.0 == b.0).unzip();
        edges.push(MOST_QUANTILES);
        let heads = values.iter().map(|value| head(value)).collect_vec();
        Self {
            directory: Directory::of(&heads),
            heads,
            values: values.into_iter().map(Into::into).collect(),
            edges,
        }
    }

    /// A common value ranks at the middle of its share, and has that rank to itself.
    fn rank(&self, value: &[u8]) -> u16 {
        let head = head(value);
        let near = self.directory.near(head);
        let mut index =
            near.start + self.heads[near.clone()].partition_point(|other| *other < head);
        if self.heads.get(index) == Some(&head) {
            let alike = self.heads[index..near.end].partition_point(|other| *other == head);
            let compare = |other: &[u8]| match other.len().max(value.len()) <= size_of_val(&head) {
                true => other.len().cmp(&value.len()),
                false => other.cmp(value),
            };
            match self.values[index..index + alike].binary_search_by(|other| compare(other)) {
                Ok(found) => {
                    return (self.edges[index + found] + self.edges[index + found + 1] - 1) as u16;
                }
                Err(before) => index += before,
            }
        }
        (2 * self.edges[index]).saturating_sub(1) as u16
    }
}

/// Cuts the span of sorted heads into equal steps, so that a search of numbers starts near its end.
struct Directory {
    least: u128,
    shift: u32,
    /// The first head of each step, and then the number of heads.
    starts: Vec<usize>,
}

impl Directory {
    fn of(heads: &[u128]) -> Self {
        // The first may be a null, which lies far below all values.
        let least = heads.get(1).copied().unwrap_or(0);
        let span = heads.last().map_or(0, |last| last - least);
        let steps = (4 * heads.len()).next_power_of_two();
        let mut directory = Self {
            least,
            shift: (u128::BITS - span.leading_zeros()).saturating_sub(steps.ilog2()),
            starts: vec![0; steps + 1],
        };
        let start = |step| heads.partition_point(|head| directory.step(*head) < step);
        directory.starts = (0..=steps).map(start).collect();
        directory
    }

    fn step(&self, head: u128) -> usize {
        let step = head.saturating_sub(self.least).unbounded_shr(self.shift);
        step.min(self.starts.len() as u128 - 2) as usize
    }

    /// The heads before these are smaller than `head`, and those after them larger.
    fn near(&self, head: u128) -> Range<usize> {
        let step = self.step(head);
        self.starts[step]..self.starts[step + 1]
    }
}

fn head(value: &[u8]) -> u128 {
    let mut head = [0; 16];
    let length = value.len().min(head.len());
    head[..length].copy_from_slice(&value[..length]);
    u128::from_be_bytes(head)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, Int64Array, StringViewArray};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The ranks of values among themselves.
    fn ranks(values: impl Array + 'static, quantiles: usize) -> Vec<u16> {
        let values: ArrayRef = Arc::new(values);
        let rows = comparable(Arc::clone(&values)).unwrap();
        let ranker = Ranker::new(
            [rows.iter().map(|row| row.data()).collect()].into_iter(),
            quantiles,
        );
        ranker
            .points(&[values])
            .unwrap()
            .iter()
            .map(|point| point[0])
            .collect()
    }

    #[test]
    fn only_the_order_of_values_counts() {
        let even = ranks(Int64Array::from_iter_values(0..60), 16);
        assert_eq!(even.iter().unique().count(), 32);
        let skewed = Int64Array::from_iter_values((0..60).map(|power| 1 << power));
        assert_eq!(ranks(skewed, 16), even);
        let prefixed = (0..60).map(|row| format!("{}{row:02}", "https://example.com/".repeat(20)));
        assert_eq!(ranks(StringViewArray::from_iter_values(prefixed), 16), even);
    }

    #[test]
    fn null_is_lowest_and_nan_highest() {
        let values = [f64::NEG_INFINITY, -1.0, 0.0, f64::INFINITY, f64::NAN].map(Some);
        let ranks = ranks(
            Float64Array::from_iter([None].into_iter().chain(values)),
            64,
        );
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
    }

    #[test]
    fn a_common_value_ranks_at_the_middle_of_its_share() {
        let ranks = ranks(
            Int64Array::from_iter_values((0..1024).map(|row| row.max(767))),
            64,
        );
        assert_eq!((ranks[0], ranks[767]), (24_575, 24_575));
        assert!(ranks[768] > 49_151);
    }

    #[test]
    fn the_finest_ranks_still_fit() {
        let ranks = ranks(Int64Array::from_iter_values(0..1 << 16), usize::MAX);
        assert!(ranks.into_iter().eq(0..=u16::MAX));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn ranks_never_contradict_values(
            prefix in 0..20_usize,
            tails in vec(vec(0..3_u8, 0..6), 1..80),
            sampled in 1..80_usize,
            count in 1..40_usize,
        ) {
            let values = tails.into_iter().map(|tail| [vec![1; prefix], tail].concat()).collect_vec();
            let quantiles = Quantiles::of(values.iter().take(sampled).map(Vec::as_slice).collect(), count);
            for (low, high) in values.iter().sorted().dedup().tuple_windows() {
                prop_assert!(quantiles.rank(low) <= quantiles.rank(high));
            }
            prop_assert!(quantiles.values.iter().map(|value| quantiles.rank(value)).all_unique());
        }
    }
}
