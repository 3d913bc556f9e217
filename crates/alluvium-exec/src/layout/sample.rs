//! An even sample of rows' keys, in bounded memory.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use datafusion::error::Result;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::ranks::{Point, Ranker, comparable};

/// A sample is halved when it has more rows than this.
const MOST_ROWS: usize = 1 << 16;
/// Long keys halve it sooner, though not from this few rows.
const MOST_BYTES: usize = 16 << 20;
const FEWEST_ROWS: usize = 1 << 10;

pub(super) struct Sample {
    /// Each row's keys, as bytes that compare as the values do.
    rows: Vec<Vec<Box<[u8]>>>,
    bytes: usize,
    /// One row in so many is kept.
    stride: usize,
    skip: usize,
    seen: u64,
    random: StdRng,
}

impl Default for Sample {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            bytes: 0,
            stride: 1,
            skip: 0,
            seen: 0,
            random: StdRng::seed_from_u64(0),
        }
    }
}

impl Sample {
    /// The number of rows that were offered.
    pub fn seen(&self) -> u64 {
        self.seen
    }

    pub fn offer(&mut self, keys: &[ArrayRef]) -> Result<()> {
        let (count, mut picked) = (keys[0].len(), Vec::new());
        while self.skip < count {
            picked.push(self.skip as u32);
            // Even steps could fall in with a period of the data.
            self.skip += self.random.random_range(1..2 * self.stride);
        }
        self.skip -= count;
        self.seen += count as u64;
        let picked = UInt32Array::from(picked);
        let columns = keys.iter().map(|key| comparable(take(key, &picked, None)?));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..picked.len() {
            let row: Vec<_> = columns
                .iter()
                .map(|key| key.row(row).data().into())
                .collect();
            self.bytes += size(&row);
            self.rows.push(row);
        }
        while self.rows.len() > MOST_ROWS
            || (self.bytes > MOST_BYTES && self.rows.len() > FEWEST_ROWS)
        {
            self.rows.retain(|_| self.random.random());
            self.bytes = self.rows.iter().map(|row| size(row)).sum();
            self.stride *= 2;
        }
        Ok(())
    }

    /// A ranker that tells about `quantiles` values of each key apart, and the sample's own ranks.
    pub fn finish(self, quantiles: usize) -> (Ranker, Vec<Point>) {
        let column = |key: usize| self.rows.iter().map(|row| &*row[key]).collect();
        let ranker = Ranker::new(
            (0..self.rows.first().map_or(0, Vec::len)).map(column),
            quantiles,
        );
        let points = self.rows.iter().map(|row| ranker.point(row)).collect();
        (ranker, points)
    }
}

fn size(row: &[Box<[u8]>]) -> usize {
    row.iter().map(|key| key.len()).sum()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, StringViewArray};

    use super::*;

    fn numbers(values: impl Iterator<Item = i32>) -> [ArrayRef; 1] {
        [Arc::new(Int32Array::from_iter_values(values))]
    }

    #[test]
    fn late_rows_count_as_much_as_early_ones() {
        let mut sample = Sample::default();
        for start in (0..400_000).step_by(8000) {
            sample.offer(&numbers(start..start + 8000)).unwrap();
        }
        assert_eq!(sample.seen(), 400_000);
        let (ranker, points) = sample.finish(1024);
        assert!((MOST_ROWS / 2..=MOST_ROWS).contains(&points.len()));
        let quartiles = ranker
            .points(&numbers((1..4).map(|quarter| quarter * 100_000)))
            .unwrap();
        for (point, quarter) in quartiles.iter().zip(1..) {
            assert!(point[0].abs_diff(quarter * 16_384) < 1000, "{point:?}");
        }
    }

    #[test]
    fn long_keys_make_a_smaller_sample() {
        let mut sample = Sample::default();
        let texts = (0..1000).map(|row| format!("{row:04000}"));
        let keys: [ArrayRef; 1] = [Arc::new(StringViewArray::from_iter_values(texts))];
        for _ in 0..10 {
            sample.offer(&keys).unwrap();
            assert!(sample.rows.iter().map(|row| size(row)).sum::<usize>() <= MOST_BYTES);
        }
        assert!(sample.rows.len() > FEWEST_ROWS);
    }
}
