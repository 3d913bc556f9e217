//! Orders rows in memory by packing their keys into integers.
//!
//! Each key becomes a code of as few bits as its range of values needs, and a string becomes its rank.
//! The codes and the row's position then share one integer, so the sort compares nothing else:
//!
//! ```text
//! ORDER BY user_id, ts      [ user_id: 18 bits | ts: 45 bits | position: 21 bits ]
//! ```
//!
//! DataFusion sorts each batch and then merges hundreds of them by comparing bytes, which takes about
//! four times as long.

use std::collections::HashMap;
use std::ops::{BitOr, Shl};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use itertools::{Either, Itertools};

use crate::ordinals::{has_ordinals, ordinals};

/// The values of one key, batch by batch.
pub(super) struct Key {
    pub values: Vec<ArrayRef>,
    pub options: SortOptions,
}

pub(super) fn can_pack(data_type: &DataType) -> bool {
    has_ordinals(data_type) || matches!(data_type, DataType::Utf8 | DataType::Utf8View)
}

/// The most that [`order`] takes for a row, with keys of these types.
pub(super) fn bytes_per_row(types: &[DataType]) -> usize {
    let of_key = |key: &DataType| if key.is_string() { 64 } else { 9 };
    24 + types.iter().map(of_key).sum::<usize>()
}

/// The positions of `rows` rows in the order of `keys`. Equal rows keep their order.
///
/// `None` if a key has a value that cannot be packed.
pub(super) fn order(keys: &[Key], rows: u32) -> Option<Vec<u32>> {
    let fields: Vec<_> = keys.iter().map(fields_of).collect::<Option<_>>()?;
    let mut fields = fields.into_iter().flatten().collect_vec();
    let (mut order, position_bits) = ((0..rows).collect_vec(), bits_for(rows.into()));
    // Keys that do not fit in one integer take several passes, which start with the last keys.
    while !fields.is_empty() {
        let (mut first, mut bits) = (fields.len(), position_bits);
        while first > 0 && bits + fields[first - 1].bits <= u128::BITS {
            first -= 1;
            bits += fields[first].bits;
        }
        let packed = fields.split_off(first);
        order = match bits <= u64::BITS {
            true => sort_by::<u64>(&packed, &order, position_bits, |word| word as u32),
            false => sort_by::<u128>(&packed, &order, position_bits, |word| word as u32),
        };
    }
    Some(order)
}

/// A code for each row.
struct Field {
    codes: Vec<u64>,
    bits: u32,
}

fn bits_for(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

fn sort_by<W>(fields: &[Field], order: &[u32], position_bits: u32, low: fn(W) -> u32) -> Vec<u32>
where
    W: Copy + Ord + From<u64> + Shl<u32, Output = W> + BitOr<Output = W>,
{
    let word = |(position, row): (usize, &u32)| {
        let add = |word: W, field: &Field| word << field.bits | field.codes[*row as usize].into();
        fields.iter().fold(W::from(0), add) << position_bits | W::from(position as u64)
    };
    let mut words = order.iter().enumerate().map(word).collect_vec();
    words.sort_unstable();
    let mask = u32::MAX >> (u32::BITS - position_bits);
    (words.into_iter())
        .map(|word| order[(low(word) & mask) as usize])
        .collect()
}

/// Whether a row is null, and then its value. Either is left out if all rows agree in it.
fn fields_of(key: &Key) -> Option<Vec<Field>> {
    let mut values = Vec::with_capacity(key.values.iter().map(Array::len).sum());
    match key.values.first()?.data_type().is_string() {
        true => rank_strings(&key.values, &mut values),
        false => {
            for array in &key.values {
                values.extend_from_slice(&ordinals(array)?);
            }
        }
    }
    let mut fields = Vec::new();
    if key.values.iter().any(|array| array.null_count() > 0) {
        let is_valid = |array: &ArrayRef| {
            (0..array.len())
                .map(|row| array.is_valid(row))
                .collect_vec()
        };
        let valid = key.values.iter().flat_map(is_valid).collect_vec();
        let filler = valid.iter().position(|is| *is).map_or(0, |row| values[row]);
        let nulls = values.iter_mut().zip(&valid).filter(|(_, is)| !**is);
        nulls.for_each(|(value, _)| *value = filler);
        let code = |is_valid| u64::from(is_valid == key.options.nulls_first);
        let codes = valid.into_iter().map(code).collect();
        fields.push(Field { codes, bits: 1 });
    }
    let (least, greatest) = (*values.iter().min()?, *values.iter().max()?);
    let first = if key.options.descending {
        greatest
    } else {
        least
    };
    fields.extend((least < greatest).then(|| {
        Field {
            codes: values
                .into_iter()
                .map(|value| value.abs_diff(first))
                .collect(),
            bits: bits_for(greatest.abs_diff(least)),
        }
    }));
    Some(fields)
}

fn rank_strings(arrays: &[ArrayRef], ranks: &mut Vec<i64>) {
    let mut ids = HashMap::<&str, i64, ahash::RandomState>::default();
    for array in arrays {
        let strings = match array.as_string_view_opt() {
            Some(views) => Either::Left(views.iter()),
            None => Either::Right(array.as_string::<i32>().iter()),
        };
        ranks.extend(strings.map(|string| {
            let next = ids.len() as i64;
            *ids.entry(string.unwrap_or_default()).or_insert(next)
        }));
    }
    let mut rank_of_id = vec![0; ids.len()];
    for (rank, (_, id)) in (0..).zip(ids.into_iter().sorted_unstable()) {
        rank_of_id[id as usize] = rank;
    }
    ranks
        .iter_mut()
        .for_each(|id| *id = rank_of_id[*id as usize]);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{BooleanArray, Decimal128Array, Float64Array, Int64Array, StringViewArray};
    use arrow::compute::{LexicographicalComparator, SortColumn};
    use rand::prelude::*;

    use super::*;

    fn column(random: &mut StdRng, rows: usize) -> ArrayRef {
        fn some<T: Copy>(random: &mut StdRng, rows: usize, all: &[T]) -> Vec<Option<T>> {
            let (all, nulls) = (
                &all[..random.random_range(1..=all.len())],
                random.random_range(0..3),
            );
            let value = |_| {
                all.choose(random)
                    .copied()
                    .filter(|_| !random.random_ratio(nulls, 2))
            };
            (0..rows).map(value).collect()
        }
        let floats = [0.0, -0.0, 1.5, f64::NAN, f64::NEG_INFINITY, -2.0];
        match random.random_range(0..5) {
            0 => Arc::new(Int64Array::from(some(
                random,
                rows,
                &[3, -1, i64::MAX, i64::MIN],
            ))),
            1 => Arc::new(Float64Array::from(some(random, rows, &floats))),
            2 => Arc::new(BooleanArray::from(some(random, rows, &[true, false]))),
            3 => Arc::new(Decimal128Array::from(some(random, rows, &[7, -7, 1 << 62]))),
            _ => Arc::new(StringViewArray::from(some(
                random,
                rows,
                &["b", "", "é", "ba"],
            ))),
        }
    }

    #[test]
    fn rows_come_in_arrows_order() {
        for seed in 0..500 {
            let random = &mut StdRng::seed_from_u64(seed);
            let rows = random.random_range(1..70);
            let columns = (0..random.random_range(1..6)).map(|_| SortColumn {
                values: column(random, rows),
                options: Some(SortOptions::new(random.random(), random.random())),
            });
            let columns = columns.collect_vec();
            let keys = columns.iter().map(|SortColumn { values, options }| Key {
                values: vec![
                    values.slice(0, rows / 3),
                    values.slice(rows / 3, rows - rows / 3),
                ],
                options: options.unwrap(),
            });
            let arrow = LexicographicalComparator::try_new(&columns).unwrap();
            let expected =
                (0..rows as u32).sorted_by(|a, b| arrow.compare(*a as usize, *b as usize));
            let found = order(&keys.collect_vec(), rows as u32);
            assert_eq!(found, Some(expected.collect()), "seed {seed}");
        }
    }

    #[test]
    fn a_decimal_of_more_than_64_bits_is_left_to_datafusion() {
        let values = vec![Arc::new(Decimal128Array::from(vec![1, 1 << 64])) as _];
        let options = SortOptions::default();
        assert_eq!(order(&[Key { values, options }], 2), None);
    }
}
