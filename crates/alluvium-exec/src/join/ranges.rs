//! Finds the pairs of rows that may meet a condition such as `p.ts BETWEEN b.starts AND b.ends`, without
//! trying all pairs.
//!
//! Such a condition has a term `build.low <= probe.a` and a term `build.high >= probe.b`. That also
//! describes points on the build side, and ranges that overlap. The build rows are sorted by `low`, so
//! the first term holds for a prefix of them. Running maxima of `high` rule most of that prefix out.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Operator, Volatility};
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_plan::joins::utils::JoinFilter;
use itertools::Itertools;

use crate::ordinals::{has_ordinals, ordinals};

/// So many build rows share a maximum, by which they are skipped together.
const BLOCK: usize = 32;

/// The two sides of a comparison, each over its own input.
struct Term {
    build: PhysicalExprRef,
    probe: PhysicalExprRef,
}

/// Terms that a join's condition implies. At least one is there.
pub(super) struct Bounds {
    /// `build <= probe`.
    low: Option<Term>,
    /// `build >= probe`.
    high: Option<Term>,
}

impl Bounds {
    pub fn of(filter: &JoinFilter) -> Option<Self> {
        let (mut low, mut high) = (None, None);
        for test in comparisons(filter.expression()) {
            let (less, greater) = match test.op() {
                Operator::Lt | Operator::LtEq => (test.left(), test.right()),
                Operator::Gt | Operator::GtEq => (test.right(), test.left()),
                _ => continue,
            };
            low = low.or_else(|| Term::new(less, greater, filter));
            high = high.or_else(|| Term::new(greater, less, filter));
        }
        (low.is_some() || high.is_some()).then_some(Self { low, high })
    }

    pub fn index(&self, build: &RecordBatch) -> Index {
        let lows = keys(self.low.as_ref().map(|term| &term.build), build, i64::MIN);
        let highs = keys(self.high.as_ref().map(|term| &term.build), build, i64::MAX);
        let entries = (lows.into_iter().zip(highs).zip(0_u64..))
            .filter_map(|((low, high), row)| Some((low?, high?, row)));
        let (lows, highs, rows): (Vec<_>, Vec<_>, Vec<_>) = entries.sorted_unstable().multiunzip();
        let running = highs.iter().scan(i64::MIN, |most, high| {
            *most = (*high).max(*most);
            Some(*most)
        });
        Index {
            highest_so_far: running.collect(),
            highest_in_block: (highs
                .chunks(BLOCK)
                .filter_map(|block| block.iter().max().copied()))
            .collect(),
            lows,
            highs,
            rows,
        }
    }

    /// For each probe row, the greatest `low` and the least `high` of a match. `None` if it has none.
    pub fn limits(&self, probe: &RecordBatch) -> Vec<Option<(i64, i64)>> {
        let lows = keys(self.low.as_ref().map(|term| &term.probe), probe, i64::MAX);
        let highs = keys(self.high.as_ref().map(|term| &term.probe), probe, i64::MIN);
        (lows.into_iter().zip(highs))
            .map(|(low, high)| low.zip(high))
            .collect()
    }
}

impl Term {
    fn new(build: &PhysicalExprRef, probe: &PhysicalExprRef, filter: &JoinFilter) -> Option<Self> {
        let data_type = build.data_type(filter.schema()).ok()?;
        if !has_ordinals(&data_type) || data_type != probe.data_type(filter.schema()).ok()? {
            return None;
        }
        Some(Self {
            build: over_input(build, JoinSide::Left, filter)?,
            probe: over_input(probe, JoinSide::Right, filter)?,
        })
    }
}

/// The comparisons that hold wherever `condition` does. A term that can fail stands in a CASE.
fn comparisons(condition: &PhysicalExprRef) -> Vec<&BinaryExpr> {
    let terms = split_conjunction(condition).into_iter();
    let terms = terms.flat_map(|term| match term.downcast_ref::<CaseExpr>() {
        Some(guard) if let ([(_, term)], None) = (guard.when_then_expr(), guard.else_expr()) => {
            comparisons(term)
        }
        _ => Vec::from_iter(term.downcast_ref()),
    });
    terms.collect()
}

/// `expr` over the rows of `side`, if it reads those alone and is not random.
fn over_input(
    expr: &PhysicalExprRef,
    side: JoinSide,
    filter: &JoinFilter,
) -> Option<PhysicalExprRef> {
    let (places, columns) = (filter.column_indices(), collect_columns(expr));
    let is_random = |part: &PhysicalExprRef| {
        Ok(part
            .downcast_ref::<ScalarFunctionExpr>()
            .is_some_and(|call| {
                call.fun().signature().volatility == Volatility::Volatile
                    && !alluvium_spark::repair::only_hides(call.fun())
            }))
    };
    if columns.is_empty()
        || columns
            .iter()
            .any(|column| places[column.index()].side != side)
        || expr.exists(is_random).ok()?
    {
        return None;
    }
    let moved = Arc::clone(expr).transform_up(|part| {
        Ok(match part.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(Arc::new(Column::new(
                column.name(),
                places[column.index()].index,
            )) as _),
            None => Transformed::no(part),
        })
    });
    Some(moved.ok()?.data)
}

/// Each row's key, or `None` for a null. If the keys cannot be had, each is `open`, which rules nothing
/// out. An error is thus left to the whole condition, which may guard against it.
fn keys(expr: Option<&PhysicalExprRef>, rows: &RecordBatch, open: i64) -> Vec<Option<i64>> {
    let values = expr.and_then(|expr| expr.evaluate(rows).ok()?.into_array(rows.num_rows()).ok());
    let Some((keys, values)) = values.and_then(|values| Some((ordinals(&values)?, values))) else {
        return vec![Some(open); rows.num_rows()];
    };
    // The two zeros are equal, and their ordinals are neighbours.
    let slack = i64::from(values.data_type().is_floating()) * open.signum();
    let key = |(row, key): (usize, &i64)| values.is_valid(row).then(|| key.saturating_add(slack));
    keys.iter().enumerate().map(key).collect()
}

/// The build rows, in the order of their `low`.
pub(super) struct Index {
    lows: Vec<i64>,
    highs: Vec<i64>,
    rows: Vec<u64>,
    highest_so_far: Vec<i64>,
    highest_in_block: Vec<i64>,
}

impl Index {
    /// The entries outside which no row is within the limits.
    pub fn candidates(&self, (low, high): (i64, i64)) -> Range<usize> {
        let end = self.lows.partition_point(|own| *own <= low);
        self.highest_so_far[..end].partition_point(|own| *own < high)..end
    }

    /// Takes a block off `entries`, and adds those of its rows that reach `high` to `found`.
    pub fn scan_block(&self, entries: &mut Range<usize>, high: i64, found: &mut Vec<u64>) {
        let block = entries.start / BLOCK;
        let scanned = entries.start..entries.end.min((block + 1) * BLOCK);
        entries.start = scanned.end;
        if self.highest_in_block[block] >= high {
            found.extend(
                scanned
                    .filter(|at| self.highs[*at] >= high)
                    .map(|at| self.rows[at]),
            );
        }
    }
}
