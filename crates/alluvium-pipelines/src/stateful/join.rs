//! A join of two streams. Each side keeps its rows by the hash of the join's keys, and each new row
//! is joined to what the other side has kept.
//!
//! If the condition bounds how far the other side's event time can lie ahead of a row's, the row is
//! *done* once the watermark has passed that bound: any later match would be late. An outer join
//! gives the row then if it has found no match. To know that, it keeps the other side's rows until
//! every row that they can match is done.

use datafusion::common::ExprSchema;
use datafusion::error::DataFusionError;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_exec::Spool;
use alluvium_spark::{plain_join, shifted_time, unfenced};
use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchemaRef, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self, BinaryExpr, Expr, Join, LogicalPlan, lit};

use super::event_time::{EventTime, EventTimes};
use super::operator::{Entry, Operator, Round};
use super::split::Part;
use crate::state::{FOREVER, Keeps, Layout, Store, Wanted, payload, stored_form};
use crate::{errors, plans};

const HOUR: i64 = 3_600_000_000;

struct Side {
    held: Vec<Column>,
    types: Vec<DataType>,
    hash: Expr,
    time: Option<EventTime>,
    /// How long after its event time a row is done, and how long it is kept. `None` is forever.
    done: Option<i64>,
    kept: Option<i64>,
    /// Whether its rows without a match are part of the result.
    is_outer: bool,
}

pub(super) struct StreamJoin {
    sides: [Side; 2],
    on: Expr,
    kind: JoinType,
    schema: DFSchemaRef,
}

/// That the event time of the other side is at most `ahead` after `own`.
struct Bound {
    side: usize,
    own: EventTime,
    other: EventTime,
    ahead: i64,
}

impl StreamJoin {
    /// `times` are changed to those of the result.
    pub fn new(
        context: &Context,
        join: &Join,
        inputs: &[Part],
        times: &mut EventTimes,
    ) -> Result<Self> {
        let (kind, on) = (join.join_type, join.filter.clone().unwrap_or(lit(true)));
        let is_outer = match kind {
            JoinType::Inner | JoinType::LeftSemi => [false, false],
            JoinType::Left | JoinType::LeftAnti => [true, false],
            JoinType::Right => [false, true],
            JoinType::Full => [true, true],
            _ => {
                return Err(errors::cannot_stream(
                    "The query tests one stream for the rows of another",
                )
                .into());
            }
        };
        let mut bounds = bounds(&on, inputs, context.env.time_zone.is_fixed());
        // One pair of columns decides.
        let pair = bounds.first().map(Bound::columns);
        bounds.retain(|bound| Some(bound.columns()) == pair);
        let tightest = |side| {
            bounds
                .iter()
                .filter(|bound| bound.side == side)
                .min_by_key(|bound| bound.ahead)
        };
        let done = |side| {
            tightest(side).map(|bound| {
                bound
                    .ahead
                    .saturating_add(bound.other.lag)
                    .max(bound.own.lag)
            })
        };
        let keys = equal_keys(&on, inputs);
        times.clear();
        let mut side = |side: usize| {
            let (Part { plan, needed, .. }, other) = (&inputs[side], 1 - side);
            let held = needed.columns_of(plan);
            let time = EventTime::among(
                &inputs[side].times,
                pair.as_ref().map_or(&held[..], |pair| &pair[side..=side]),
            );
            if is_outer[side] && done(side).is_none() {
                return Err(errors::cannot_stream("An outer join of two streams needs a WATERMARK on both, and a condition that bounds the one's time by the other's").into());
            }
            let is_asked_later = is_outer[other] || (kind == JoinType::LeftSemi && side == 1);
            let kept = match is_asked_later {
                true => done(side)
                    .zip(done(other))
                    .zip(tightest(side))
                    .map(|((own, other), bound)| own.max(other.saturating_add(bound.ahead))),
                false => done(side),
            };
            if let Some((time, lag)) = time.clone().zip(done(side))
                && join.schema.has_column(&time.column)
            {
                times.insert(time.column.name.clone(), EventTime { lag, ..time });
            }
            Ok::<_, DataFusionError>(Side {
                types: held
                    .iter()
                    .map(|column| Ok(plan.schema().field_from_column(column)?.data_type().clone()))
                    .collect::<Result<_>>()?,
                hash: plans::stable_hash(context, &keys[side], plan.schema())?,
                held,
                time,
                done: done(side),
                kept,
                is_outer: is_outer[side],
            })
        };
        Ok(Self {
            sides: [side(0)?, side(1)?],
            on,
            kind,
            schema: Arc::clone(&join.schema),
        })
    }

    fn rows(&self, side: usize, rows: &Arc<Spool>) -> Result<LogicalPlan> {
        payload(rows, &self.sides[side].held)
    }

    /// Joins `own`, of one side, to the rows `other` of the other.
    fn join(
        &self,
        own: LogicalPlan,
        side: usize,
        other: &Arc<Spool>,
        kind: JoinType,
    ) -> Result<LogicalPlan> {
        plain_join(
            own,
            self.rows(1 - side, other)?,
            kind,
            vec![self.on.clone()],
        )
    }

    /// The rows of the result that the `fresh` rows of `side` bring about.
    async fn matches(
        &self,
        side: usize,
        fresh: &Arc<Spool>,
        stores: &[Store],
        round: &Round<'_>,
    ) -> Result<Option<LogicalPlan>> {
        let find = |side: usize| stores[side].find_like(fresh, round.old, round.driver);
        if self.kind == JoinType::LeftAnti {
            return Ok(None);
        }
        let known = find(1 - side).await?;
        match (self.kind, side) {
            _ if known.num_rows() == 0 => return Ok(None),
            (JoinType::LeftSemi, 0) => {
                self.join(self.rows(0, fresh)?, 0, &known, JoinType::LeftSemi)
            }
            // A row that an earlier one has matched was given then.
            (JoinType::LeftSemi, _) => {
                let matched = self.join(self.rows(0, &known)?, 0, fresh, JoinType::LeftSemi)?;
                self.join(matched, 0, &find(1).await?, JoinType::LeftAnti)
            }
            _ => self.join(self.rows(side, fresh)?, side, &known, JoinType::Inner),
        }
        .map(Some)
    }

    /// The position of the store in which an outer side's rows wait until they are done.
    fn waiting(&self, side: usize) -> usize {
        2 + usize::from(side == 1 && self.sides[0].is_outer)
    }
}

impl Side {
    fn values(&self) -> Vec<Expr> {
        self.held.iter().cloned().map(Expr::Column).collect()
    }

    fn time_plus(&self, offset: Option<i64>, if_null: i64) -> Expr {
        self.time
            .as_ref()
            .zip(offset)
            .map_or(lit(FOREVER), |(time, offset)| time.plus(offset, if_null))
    }
}

impl Operator for StreamJoin {
    fn layouts(&self) -> Vec<Layout> {
        let layout = |purpose, side: &Side, more: &[DataType]| {
            Layout::of_types(purpose, [&side.types, more].concat(), Keeps::All)
        };
        let outer = self.sides.iter().filter(|side| side.is_outer);
        let waiting =
            outer.map(|side| layout("rows that wait for a match", side, &[DataType::Int64]));
        self.sides
            .iter()
            .map(|side| layout("rows of a join", side, &[]))
            .chain(waiting)
            .collect()
    }

    fn run<'a>(
        &'a self,
        inputs: Vec<Option<LogicalPlan>>,
        stores: &'a mut [Store],
        round: &'a mut Round<'_>,
    ) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let mut parts = Vec::new();
            for (index, rows) in inputs.into_iter().enumerate() {
                let (Some(rows), side) = (rows, &self.sides[index]) else {
                    continue;
                };
                // A row without a time matches nothing, and is done at the watermark's next move.
                let soon = round.old + 1;
                let entry = Entry {
                    order: side.hash.clone(),
                    expiry: side.time_plus(side.kept, soon),
                    values: side.values(),
                    deadline: EventTime::deadline(side.time.as_ref()),
                    weight: lit(1_i64),
                };
                let fresh = round.admit(rows, entry, &stores[index]).await?;
                parts.extend(self.matches(index, &fresh, stores, round).await?);
                stores[index].add(&fresh);
                if side.is_outer {
                    let (done, store) = (
                        side.time_plus(side.done, soon),
                        &mut stores[self.waiting(index)],
                    );
                    let values = side.values().into_iter().chain([side.hash.clone()]);
                    let waiting =
                        stored_form(self.rows(index, &fresh)?, done.clone(), done, values)?;
                    store.add(&store.collect(&waiting, round.driver).await?);
                }
            }
            for (index, side) in self.sides.iter().enumerate() {
                if side.is_outer
                    && let Some(done) = round.due(&stores[self.waiting(index)]).await?
                {
                    let hashes = Wanted::values_in(&done, 2 + side.held.len()).await?;
                    let others = stores[1 - index]
                        .find(hashes, round.old, round.driver)
                        .await?;
                    parts.push(self.join(
                        self.rows(index, &done)?,
                        index,
                        &others,
                        JoinType::LeftAnti,
                    )?);
                }
            }
            let parts = parts
                .into_iter()
                .map(|part| plans::widened(part, &self.schema));
            plans::union(parts.collect::<Result<_>>()?)
        })
    }
}

impl Bound {
    /// The left side's column, and the right side's.
    fn columns(&self) -> [Column; 2] {
        let mut columns = [self.own.column.clone(), self.other.column.clone()];
        columns.rotate_left(self.side);
        columns
    }
}

/// Each comparison among the conjuncts of `on`, with the left side's operand first.
fn comparisons<'a>(
    on: &'a Expr,
    inputs: &'a [Part],
) -> impl Iterator<Item = (&'a Expr, logical_expr::Operator, &'a Expr)> {
    let reads_only = |value: &Expr, side: usize| {
        let columns = value.column_refs();
        !columns.is_empty()
            && columns
                .iter()
                .all(|column| inputs[side].plan.schema().has_column(column))
    };
    split_conjunction(on)
        .into_iter()
        .flat_map(|term| split_conjunction(unfenced(term)))
        .filter_map(move |term| match unfenced(term) {
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if reads_only(left, 0) && reads_only(right, 1) =>
            {
                Some((left.as_ref(), *op, right.as_ref()))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if reads_only(left, 1) && reads_only(right, 0) =>
            {
                Some((right.as_ref(), op.swap()?, left.as_ref()))
            }
            _ => None,
        })
}

fn equal_keys(on: &Expr, inputs: &[Part]) -> [Vec<Expr>; 2] {
    use logical_expr::Operator::{Eq, IsNotDistinctFrom};
    let equalities =
        comparisons(on, inputs).filter(|(_, op, _)| matches!(op, Eq | IsNotDistinctFrom));
    let (left, right) = equalities
        .map(|(left, _, right)| (left.clone(), right.clone()))
        .unzip();
    [left, right]
}

fn bounds(on: &Expr, inputs: &[Part], days_are_equal: bool) -> Vec<Bound> {
    use logical_expr::Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let time = |value, side: usize| {
        let (column, shift) = shifted_time(value)?;
        Some((
            inputs[side].times.get(&column.name)?.at(column.clone()),
            shift,
        ))
    };
    let mut bounds = Vec::new();
    for (left, op, right) in comparisons(on, inputs) {
        let Some(((left, left_shift), (right, right_shift))) = time(left, 0).zip(time(right, 1))
        else {
            continue;
        };
        // Spark waits a millisecond longer for an inclusive bound. And a day may have 25 hours.
        let has_days =
            left_shift.unsigned_abs().max(right_shift.unsigned_abs()) >= 24 * HOUR.unsigned_abs();
        let slack = 1000 * i64::from(matches!(op, LtEq | GtEq))
            + 2 * HOUR * i64::from(has_days && !days_are_equal);
        let ahead = left_shift.saturating_sub(right_shift);
        if matches!(op, Eq | Gt | GtEq) {
            bounds.push(Bound {
                side: 0,
                own: left.clone(),
                other: right.clone(),
                ahead: ahead.saturating_add(slack),
            });
        }
        if matches!(op, Eq | Lt | LtEq) {
            bounds.push(Bound {
                side: 1,
                own: right,
                other: left,
                ahead: slack.saturating_sub(ahead),
            });
        }
    }
    bounds
}
