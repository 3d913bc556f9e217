//! Turns key values into ranks: their places among a sample, from 0 to 65535.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::error::Result;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// A sample holds from half of this many rows to all of them.
const SAMPLE_ROWS: usize = 1 << 16;
/// Ranks are even for the quantiles themselves and odd between them, so this many fit.
const MOST_QUANTILES: usize = 1 << 15;
/// The ranks of a row's keys; unused places are zero.
pub(super) type Point = [u16; MAX_KEYS];
pub(super) const MAX_KEYS: usize = 4;

/// An even sample of rows' keys, in a form that compares as bytes.
pub(crate) struct Sample {
    converters: Vec<RowConverter>,
    rows: Vec<Vec<OwnedRow>>,
    /// One row in so many is kept.
    stride: usize,
    skip: usize,
    seen: u64,
    random: StdRng,
}

impl Default for Sample {
    fn default() -> Self {
        // The same rows are always laid out alike.
        let random = StdRng::seed_from_u64(0);
        Self {
            converters: Vec::new(),
            rows: Vec::new(),
            stride: 1,
            skip: 0,
            seen: 0,
            random,
        }
    }
}

impl Sample {
    pub fn seen(&self) -> u64 {
        self.seen
    }

    pub fn offer(&mut self, keys: &[ArrayRef]) -> Result<()> {
        for key in &keys[self.converters.len()..] {
            self.converters.push(RowConverter::new(vec![SortField::new(
                key.data_type().clone(),
            )])?);
        }
        let (count, mut picked) = (keys[0].len(), Vec::new());
        while self.skip < count {
            picked.push(self.skip as u32);
            // Even steps could fall in with a period of the data.
            self.skip += self.random.random_range(1..2 * self.stride);
        }
        self.skip -= count;
        self.seen += count as u64;
        let picked = UInt32Array::from(picked);
        let convert = |(converter, key): (&RowConverter, &ArrayRef)| {
            converter.convert_columns(&[take(key, &picked, None)?])
        };
        let columns = self
            .converters
            .iter()
            .zip(keys)
            .map(convert)
            .collect::<Result<Vec<_>, _>>()?;
        self.rows.extend(
            (0..picked.len()).map(|row| columns.iter().map(|rows| rows.row(row).owned()).collect()),
        );
        while self.rows.len() > SAMPLE_ROWS {
            self.rows.retain(|_| self.random.random());
            self.stride *= 2;
        }
        Ok(())
    }

    /// A ranker that tells about `quantiles` values of each key apart, and the sample's own ranks.
    pub(super) fn finish(self, quantiles: usize) -> (Ranker, Vec<Point>) {
        let column = |key: usize| {
            Quantiles::of(
                self.rows.iter().map(|row| row[key].as_ref()).collect(),
                quantiles,
            )
        };
        let keys: Vec<_> = (0..self.converters.len()).map(column).collect();
        let point = |row: &Vec<OwnedRow>| {
            std::array::from_fn(|key| {
                keys.get(key)
                    .map_or(0, |scale| scale.rank(row[key].as_ref()))
            })
        };
        let points = self.rows.iter().map(point).collect();
        (
            Ranker {
                converters: self.converters,
                keys,
            },
            points,
        )
    }
}

/// Distinct values in order, each with its rank.
struct Quantiles {
    values: Vec<Box<[u8]>>,
    ranks: Vec<u16>,
}

impl Quantiles {
    fn of(mut sample: Vec<&[u8]>, count: usize) -> Self {
        sample.sort_unstable();
        let count = count.min(MOST_QUANTILES).min(sample.len());
        let mut quantiles = Self {
            values: Vec::new(),
            ranks: Vec::new(),
        };
        for place in 0..count {
            let value = sample[place * sample.len() / count];
            if quantiles.values.last().is_none_or(|last| **last != *value) {
                quantiles.values.push(value.into());
                quantiles
                    .ranks
                    .push((place * MOST_QUANTILES / count * 2) as u16);
            }
        }
        quantiles
    }

    fn rank(&self, value: &[u8]) -> u16 {
        match self
            .values
            .binary_search_by(|quantile| (**quantile).cmp(value))
        {
            Ok(index) => self.ranks[index],
            Err(0) => 0,
            Err(after) => self.ranks[after - 1] + 1,
        }
    }
}

pub(super) struct Ranker {
    converters: Vec<RowConverter>,
    keys: Vec<Quantiles>,
}

impl Ranker {
    pub fn points(&self, keys: &[ArrayRef]) -> Result<Vec<Point>> {
        let mut points = vec![Point::default(); keys[0].len()];
        for (key, (converter, quantiles)) in self.converters.iter().zip(&self.keys).enumerate() {
            let rows = converter.convert_columns(&keys[key..=key])?;
            for (point, row) in points.iter_mut().zip(&rows) {
                point[key] = quantiles.rank(row.as_ref());
            }
        }
        Ok(points)
    }
}
