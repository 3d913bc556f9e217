//! Derives a filter on one side of a join, the target, from the keys of the other, so that its scan can skip
//! partitions, files, row groups and pages.
//!
//! For `ON t.id = s.id`, the filter is `t.id IN (3, 7)` if the source has few distinct ids, and
//! otherwise one or more ranges such as `t.id >= 3 AND t.id <= 9000`. It may pass rows that do not
//! match, but never rejects one that does.

use alluvium_exec::Spool;
use alluvium_spark::{has_subquery, unfenced};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, concat, filter, is_not_null, partition, sort};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{DFSchema, ExprSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{Accumulator, BinaryExpr, Expr, ExprSchemable, Operator, lit};
use datafusion::physical_expr::PhysicalExprRef;
use futures::TryStreamExt;

/// Up to this many distinct keys become an `IN` list; more become ranges.
const MAX_LISTED_KEYS: usize = 1024;
/// For a source with more rows than this, only the minimum and maximum of each key are kept.
const MAX_SORTED_ROWS: usize = 1 << 20;
/// A new range starts at a gap between keys that is wider than this fraction of `max - min`.
const GAP_SHARE: f64 = 1.0 / 16.0;

/// An equality between a column of the target and an expression over the source.
pub struct JoinKey {
    column: Expr,
    data_type: DataType,
    source: Expr,
    matches_null: bool,
}

impl JoinKey {
    /// The keys among the conjuncts of `on`.
    pub fn all_in(on: &Expr, source: &DFSchema, target: &DFSchema) -> Result<Vec<Self>> {
        let mut keys = Vec::new();
        for term in split_conjunction(on) {
            let Expr::BinaryExpr(BinaryExpr { left, op, right }) = unfenced(term) else {
                continue;
            };
            let is_equality = matches!(op, Operator::Eq | Operator::IsNotDistinctFrom);
            if !is_equality || term.is_volatile() || has_subquery(term) {
                continue;
            }
            for (one, other) in [(left, right), (right, left)] {
                if other
                    .column_refs()
                    .iter()
                    .all(|column| source.has_column(column))
                    && let Some((column, data_type)) = key_column(one, target)
                    && compares_alike(&data_type, &other.get_type(source)?)
                {
                    keys.push(Self {
                        column: column.clone(),
                        data_type,
                        source: other.as_ref().clone(),
                        matches_null: *op == Operator::IsNotDistinctFrom,
                    });
                }
            }
        }
        Ok(keys)
    }
}

/// If `expr` is a target column, bare or under a value-preserving cast: that column and its type.
fn key_column<'a>(expr: &'a Expr, target: &DFSchema) -> Option<(&'a Expr, DataType)> {
    let column = match expr {
        Expr::Cast(cast) => cast.expr.as_ref(),
        other => other,
    };
    let data_type = target
        .field_from_column(column.try_as_col()?)
        .ok()?
        .data_type();
    let keeps_values = compares_alike(data_type, &expr.get_type(target).ok()?);
    keeps_values.then(|| (column, data_type.clone()))
}

/// Whether a cast between the two types preserves values and their order, so that a key of one type
/// can bound a column of the other.
fn compares_alike(a: &DataType, b: &DataType) -> bool {
    let is_exact = a.is_decimal() || matches!(a, DataType::Date32 | DataType::Timestamp(..));
    (a.is_integer() && b.is_integer()) || (a.is_string() && b.is_string()) || (is_exact && a == b)
}

/// Accumulates the source's join keys batch by batch, and then builds the filter on the target.
pub struct KeyFilter {
    /// `None` if no row of the target may be skipped.
    keys: Option<Vec<Seen>>,
    rows: usize,
}

impl KeyFilter {
    /// `source` is the schema of the batches that will be added. Without `keys`, no row of the
    /// target may be skipped.
    pub fn new(
        keys: Option<Vec<JoinKey>>,
        source: &DFSchema,
        state: &SessionState,
    ) -> Result<Self> {
        let seen = |keys: Vec<_>| {
            keys.into_iter()
                .map(|key| Seen::new(key, source, state))
                .collect()
        };
        Ok(Self {
            keys: keys.map(seen).transpose()?,
            rows: 0,
        })
    }

    /// The filter for all rows of `source`.
    pub async fn over(mut self, source: &Spool) -> Result<Option<Expr>> {
        let mut batches = source.read();
        while self.wants_rows()
            && let Some(batch) = batches.try_next().await?
        {
            self.add(&batch)?;
        }
        self.finish(source.num_rows())
    }

    fn wants_rows(&self) -> bool {
        self.keys.as_ref().is_some_and(|keys| !keys.is_empty())
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        let keeps_all = self.rows <= MAX_SORTED_ROWS;
        (self.keys.iter_mut().flatten()).try_for_each(|key| key.add(batch, keeps_all))
    }

    /// Builds the filter. `rows` is the source's row count; an empty source matches nothing.
    pub fn finish(self, rows: usize) -> Result<Option<Expr>> {
        let Some(keys) = self.keys else {
            return Ok(None);
        };
        if rows == 0 {
            return Ok(Some(lit(false)));
        }
        let filters = keys.iter().map(|key| key.filter(rows <= MAX_SORTED_ROWS));
        Ok(conjunction(filters.collect::<Result<Vec<_>>>()?))
    }
}

/// The source values of one key that have been seen so far.
struct Seen {
    key: JoinKey,
    evaluator: PhysicalExprRef,
    values: Vec<ArrayRef>,
    has_null: bool,
}

impl Seen {
    fn new(key: JoinKey, source: &DFSchema, state: &SessionState) -> Result<Self> {
        Ok(Self {
            evaluator: state.create_physical_expr(key.source.clone(), source)?,
            key,
            values: Vec::new(),
            has_null: false,
        })
    }

    fn add(&mut self, batch: &RecordBatch, keeps_all: bool) -> Result<()> {
        let keys = self
            .evaluator
            .evaluate(batch)?
            .into_array(batch.num_rows())?;
        self.has_null |= keys.logical_null_count() > 0;
        // A key that the column's type cannot hold matches nothing, and becomes null here.
        self.values.push(cast(&keys, &self.key.data_type)?);
        if !keeps_all {
            self.values = vec![extremes(self.joined()?)?];
        }
        Ok(())
    }

    fn joined(&self) -> Result<ArrayRef> {
        Ok(concat(
            &self.values.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
        )?)
    }

    fn filter(&self, has_all: bool) -> Result<Expr> {
        let (keys, column) = (self.joined()?, &self.key.column);
        let sorted = sort(&filter(&keys, &is_not_null(&keys)?)?, None)?;
        let mut terms = covering_terms(column, &sorted, has_all)?;
        if self.has_null && self.key.matches_null {
            terms.push(column.clone().is_null());
        }
        Ok(disjunction(terms).unwrap_or(lit(false)))
    }
}

fn extremes(keys: ArrayRef) -> Result<ArrayRef> {
    let mut least = MinAccumulator::try_new(keys.data_type())?;
    let mut greatest = MaxAccumulator::try_new(keys.data_type())?;
    let keys = [keys];
    least.update_batch(&keys)?;
    greatest.update_batch(&keys)?;
    ScalarValue::iter_to_array([least.evaluate()?, greatest.evaluate()?])
}

/// Predicates on `column` whose disjunction is true for every key in `sorted`. If `complete` is
/// false, `sorted` is not the full set of keys, so one range spans it from first to last.
fn covering_terms(column: &Expr, sorted: &ArrayRef, complete: bool) -> Result<Vec<Expr>> {
    if sorted.is_empty() {
        return Ok(Vec::new());
    }
    let key = |index| ScalarValue::try_from_array(sorted, index).map(lit);
    let distinct = partition(std::slice::from_ref(sorted))?;
    if complete && distinct.len() <= MAX_LISTED_KEYS {
        let listed = distinct.ranges().into_iter().map(|run| key(run.start));
        return Ok(vec![
            column
                .clone()
                .in_list(listed.collect::<Result<_>>()?, false),
        ]);
    }
    let starts = if complete {
        cluster_starts(sorted)
    } else {
        vec![0]
    };
    let ends = starts.iter().skip(1).copied().chain([sorted.len()]);
    let range = |(&start, end): (&usize, usize)| {
        Ok((column.clone().gt_eq(key(start)?)).and(column.clone().lt_eq(key(end - 1)?)))
    };
    starts.iter().zip(ends).map(range).collect()
}

/// Splits `sorted` at wide gaps, and returns the index at which each run starts. Strings have no
/// numeric distance, so they form one run.
fn cluster_starts(sorted: &ArrayRef) -> Vec<usize> {
    let mut starts = vec![0];
    let positions = match sorted.data_type() {
        data_type if data_type.is_string() => return starts,
        data_type if data_type.is_temporal() => cast(sorted, &DataType::Int64),
        _ => Ok(sorted.clone()),
    };
    if let Ok(positions) = positions.and_then(|keys| cast(&keys, &DataType::Float64))
        && let positions @ [first, .., last] = &positions.as_primitive::<Float64Type>().values()[..]
    {
        let is_gap =
            |&next: &usize| positions[next] - positions[next - 1] > (last - first) * GAP_SHARE;
        starts.extend((1..positions.len()).filter(is_gap));
    }
    starts
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use datafusion::logical_expr::col;

    use super::*;

    fn terms(keys: impl IntoIterator<Item = i64>, complete: bool) -> Vec<String> {
        let sorted: ArrayRef = Arc::new(Int64Array::from_iter_values(keys));
        let terms = covering_terms(&col("k"), &sorted, complete).unwrap();
        terms
            .iter()
            .map(|term| term.to_string().replace("Int64", ""))
            .collect()
    }

    #[test]
    fn few_keys_are_listed_once_each() {
        assert_eq!(terms([1, 1, 900], true), ["k IN ([(1), (900)])"]);
    }

    #[test]
    fn many_keys_form_ranges_that_leave_out_wide_gaps() {
        assert_eq!(
            terms((0..2000).chain(90_000..90_010), true),
            ["k >= (0) AND k <= (1999)", "k >= (90000) AND k <= (90009)"]
        );
    }

    #[test]
    fn extremes_alone_give_one_range() {
        assert_eq!(terms([1, 5, 900], false), ["k >= (1) AND k <= (900)"]);
    }
}
