//! Which rows of a store to read, by their order: the hash of their key, or their time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use alluvium_exec::Spool;
use arrow::array::{AsArray, BooleanArray, Int64Array};
use arrow::datatypes::Int64Type;
use datafusion::error::Result;
use futures::TryStreamExt;

/// The lists are sorted, and have no repeats.
#[derive(Clone)]
pub(crate) enum Wanted {
    Only(Arc<[i64]>),
    AllBut(Arc<[i64]>),
    Within(RangeInclusive<i64>),
}

impl Wanted {
    pub fn all() -> Self {
        Self::AllBut(Arc::default())
    }

    pub fn only(values: Vec<i64>) -> Self {
        Self::Only(sorted(values))
    }

    /// The values in a column of `rows`.
    pub async fn values_in(rows: &Spool, column: usize) -> Result<Self> {
        let (mut values, mut batches) = (Vec::with_capacity(rows.num_rows()), rows.read());
        while let Some(batch) = batches.try_next().await? {
            values.extend_from_slice(batch.column(column).as_primitive::<Int64Type>().values());
        }
        Ok(Self::only(values))
    }

    /// The values that are listed, if only those are wanted.
    pub fn listed(&self) -> &[i64] {
        match self {
            Self::Only(values) => values,
            _ => &[],
        }
    }

    /// These, less the values that were `found`. A range stays as it is.
    pub fn without(&self, found: Vec<i64>) -> Self {
        match self {
            Self::Only(values) if !found.is_empty() => {
                let found = sorted(found);
                Self::Only(
                    values
                        .iter()
                        .copied()
                        .filter(|value| found.binary_search(value).is_err())
                        .collect(),
                )
            }
            Self::AllBut(values) => Self::AllBut(sorted([values.to_vec(), found].concat())),
            same => same.clone(),
        }
    }

    /// Whether a value from `first` to `last` may be wanted.
    pub(super) fn meets(&self, first: i64, last: i64) -> bool {
        match self {
            Self::Only(values) => !within(values, first, last).is_empty(),
            Self::AllBut(_) => true,
            Self::Within(range) => *range.start() <= last && first <= *range.end(),
        }
    }

    pub(super) fn mask(&self, orders: &Int64Array) -> BooleanArray {
        let first = arrow::compute::min(orders).unwrap_or(0);
        let last = arrow::compute::max(orders).unwrap_or(0);
        match self {
            Self::Within(range) => BooleanArray::from_unary(orders, |order| range.contains(&order)),
            Self::Only(values) | Self::AllBut(values) => {
                let (near, is_wanted) =
                    (within(values, first, last), matches!(self, Self::Only(_)));
                BooleanArray::from_unary(orders, |order| {
                    near.binary_search(&order).is_ok() == is_wanted
                })
            }
        }
    }
}

fn sorted(mut values: Vec<i64>) -> Arc<[i64]> {
    values.sort_unstable();
    values.dedup();
    values.into()
}

fn within(sorted: &[i64], first: i64, last: i64) -> &[i64] {
    let rest = &sorted[sorted.partition_point(|value| *value < first)..];
    &rest[..rest.partition_point(|value| *value <= last)]
}
