//! How many rows a node gives, and how many different values its columns have.
//!
//! Delta's log has counts of rows and the bounds of columns, but no counts of distinct values. So an
//! integer column is taken to fill its range, and any other key of a join to refer to the smaller table.

use alluvium_spark::repair::only_hides;
use datafusion::common::{JoinSide, JoinType, ScalarValue};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

use super::Plan;
use super::selectivity::{OTHER_CONDITION, selectivity};

/// For a source that tells nothing of its size.
const UNKNOWN_ROWS: f64 = 1e6;
const BYTES_PER_ROW: f64 = 100.0;
const ELEMENTS_PER_ROW: f64 = 4.0;

#[derive(Clone)]
pub(super) struct Estimate {
    pub rows: f64,
    pub columns: Vec<Values>,
}

/// The values of a column in the table that it comes from, before any filter.
#[derive(Clone, Copy)]
pub(super) struct Values {
    pub table_rows: f64,
    /// Of an integer or a date.
    pub bounds: Option<(f64, f64)>,
}

impl Values {
    fn unknown(table_rows: f64) -> Self {
        let bounds = None;
        Self { table_rows, bounds }
    }

    /// How many values fit between the bounds.
    fn span(self) -> Option<f64> {
        self.bounds
            .map(|(least, greatest)| (greatest - least + 1.0).max(1.0))
    }

    pub fn distinct(self) -> Option<f64> {
        self.span().map(|span| span.min(self.table_rows))
    }
}

/// One side of an equality between two inputs.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub values: Values,
    /// The rows of its input.
    pub rows: f64,
}

/// Of how many pairs of rows one has equal keys.
pub(super) fn pairs_per_match(a: Key, b: Key) -> f64 {
    let smaller = std::cmp::min_by(a.values, b.values, |a, b| {
        a.table_rows.total_cmp(&b.table_rows)
    });
    // Keys that refer to the smaller table have the gaps that its own have.
    let density = smaller
        .distinct()
        .zip(smaller.span())
        .map_or(1.0, |(distinct, span)| distinct / span);
    let distinct = |key: Key| {
        let known = key.values.distinct().zip(key.values.span());
        let all = known.map_or(smaller.table_rows, |(distinct, span)| {
            distinct.min(span * density)
        });
        // A filter may keep just the keys that the other side has, as a year of a calendar does, or a
        // random sample. The geometric mean lies between those two.
        (all * all.min(key.rows)).sqrt()
    };
    distinct(a).max(distinct(b)).max(1.0)
}

/// The same for several equalities. They are seldom independent: together they mostly make one table's key.
pub(super) fn pairs_per_match_of_all(keys: impl Iterator<Item = (Key, Key)>) -> f64 {
    let (mut best, mut product, mut smallest_table) = (1.0_f64, 1.0, f64::MAX);
    for (a, b) in keys {
        let own = pairs_per_match(a, b);
        (best, product) = (best.max(own), product * own);
        smallest_table = smallest_table
            .min(a.values.table_rows)
            .min(b.values.table_rows);
    }
    best.max(product.min(smallest_table))
}

pub(super) fn as_number(value: &ScalarValue) -> Option<f64> {
    match *value {
        ScalarValue::Int8(number) => number.map(f64::from),
        ScalarValue::Int16(number) => number.map(f64::from),
        ScalarValue::Int32(number) | ScalarValue::Date32(number) => number.map(f64::from),
        ScalarValue::Int64(number) => number.map(|number| number as f64),
        _ => None,
    }
}

/// The column that `expr` gives, perhaps in another type.
pub(super) fn column_of(expr: &PhysicalExprRef) -> Option<usize> {
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        return column_of(cast.expr());
    }
    match expr.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) if only_hides(call.fun()) => column_of(call.args().first()?),
        _ => expr.downcast_ref().map(Column::index),
    }
}

impl Estimate {
    pub fn of(node: &Plan, inputs: &[Self]) -> Result<Self> {
        let mut estimate = match inputs {
            [] => Self::of_source(node)?,
            [input] => input.through(node),
            [left, right] if let Some(joined) = Self::of_join(node, left, right) => joined,
            [first, ..] => Self {
                rows: inputs.iter().map(|input| input.rows).sum(),
                columns: first.columns.clone(),
            },
        };
        let limit = node.fetch().map_or(f64::MAX, |rows| rows as f64);
        estimate.rows = estimate.rows.min(limit).max(1.0);
        (estimate.columns).resize(node.schema().fields().len(), Values::unknown(estimate.rows));
        Ok(estimate)
    }

    pub fn key(&self, expr: &PhysicalExprRef) -> Key {
        let values = column_of(expr).and_then(|index| self.columns.get(index).copied());
        Key {
            values: values.unwrap_or(Values::unknown(self.rows)),
            rows: self.rows,
        }
    }

    fn of_source(node: &Plan) -> Result<Self> {
        let known = StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new())?;
        let by_size = known
            .total_byte_size
            .get_value()
            .map(|bytes| *bytes as f64 / BYTES_PER_ROW);
        let rows = (known.num_rows.get_value().map(|rows| *rows as f64)).or(by_size);
        let rows = rows.unwrap_or(UNKNOWN_ROWS).max(1.0);
        let columns = known.column_statistics.iter().map(|column| {
            let [least, greatest] =
                [&column.min_value, &column.max_value].map(|bound| as_number(bound.get_value()?));
            Values {
                table_rows: rows,
                bounds: least.zip(greatest),
            }
        });
        let columns = columns.collect();
        Ok(Self { rows, columns })
    }

    fn through(&self, node: &Plan) -> Self {
        if let Some(filter) = node.downcast_ref::<FilterExec>() {
            let rows = self.rows * selectivity(filter.predicate(), self);
            return Self {
                rows,
                ..self.clone()
            }
            .projected(filter.projection().as_deref());
        }
        if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let columns = projection
                .expr()
                .iter()
                .map(|column| self.key(&column.expr).values);
            let columns = columns.collect();
            return Self { columns, ..*self };
        }
        if let Some(groups) = node.downcast_ref::<AggregateExec>() {
            return self.grouped(groups);
        }
        let factor = if node.is::<UnnestExec>() {
            ELEMENTS_PER_ROW
        } else {
            1.0
        };
        let rows = self.rows * factor;
        Self {
            rows,
            ..self.clone()
        }
    }

    fn grouped(&self, groups: &AggregateExec) -> Self {
        let keys = groups
            .group_expr()
            .expr()
            .iter()
            .map(|(key, _)| self.key(key).values);
        let distinct = keys
            .clone()
            .map(|key| key.distinct().unwrap_or(key.table_rows));
        let rows = match groups.mode() {
            AggregateMode::Final | AggregateMode::FinalPartitioned => self.rows,
            _ => distinct.product::<f64>().min(self.rows),
        };
        let columns = keys.map(|key| Values {
            table_rows: key.table_rows.min(rows),
            ..key
        });
        let columns = columns.collect();
        Self { rows, columns }
    }

    fn of_join(node: &Plan, left: &Self, right: &Self) -> Option<Self> {
        use JoinType::*;
        let (kind, on, has_filter, projection) =
            if let Some(join) = node.downcast_ref::<HashJoinExec>() {
                (
                    join.join_type,
                    join.on(),
                    join.filter.is_some(),
                    join.projection.as_deref(),
                )
            } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
                (
                    *join.join_type(),
                    &[][..],
                    join.filter().is_some(),
                    join.projection().as_deref(),
                )
            } else {
                node.is::<CrossJoinExec>()
                    .then_some((Inner, &[][..], false, None))?
            };
        let keys = on.iter().map(|(a, b)| (left.key(a), right.key(b)));
        let share = if has_filter { OTHER_CONDITION } else { 1.0 };
        let matches = left.rows * right.rows * share / pairs_per_match_of_all(keys);
        let rows = match kind {
            Inner => matches,
            Left => matches.max(left.rows),
            Right => matches.max(right.rows),
            Full => matches.max(left.rows).max(right.rows),
            LeftSemi => matches.min(left.rows),
            RightSemi => matches.min(right.rows),
            LeftAnti | LeftMark => left.rows,
            RightAnti | RightMark => right.rows,
        };
        let sides = node.children();
        let (_, places) = build_join_schema(&sides[0].schema(), &sides[1].schema(), &kind);
        let columns = places.iter().map(|place| match place.side {
            JoinSide::Left => left.columns[place.index],
            JoinSide::Right => right.columns[place.index],
            JoinSide::None => Values::unknown(rows),
        });
        let columns = columns.collect();
        Some(Self { rows, columns }.projected(projection))
    }

    fn projected(mut self, kept: Option<&[usize]>) -> Self {
        if let Some(kept) = kept {
            self.columns = kept.iter().map(|index| self.columns[*index]).collect();
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(rows: f64, table_rows: f64, span: Option<f64>) -> Key {
        let bounds = span.map(|span| (1.0, span));
        let values = Values { table_rows, bounds };
        Key { values, rows }
    }

    #[test]
    fn each_row_finds_the_one_that_it_refers_to() {
        for span in [Some(1000.0), Some(64_000.0), None] {
            let lines = key(8000.0, 8000.0, span);
            assert_eq!(pairs_per_match(lines, key(1000.0, 1000.0, span)), 1000.0);
            // A filter on the orders leaves fewer pairs, of which the same share matches.
            assert_eq!(pairs_per_match(lines, key(10.0, 1000.0, span)), 1000.0);
        }
    }
}
