//! Streaming queries that keep state: aggregations, `DISTINCT` and joins of two streams.
//!
//! The query is cut at each such node. The [`Operator`] that takes its place keeps rows in stores,
//! and the parts between operators run one batch at a time, like any query without state.
//!
//! A batch has two rounds. The first takes in the new rows under the old watermark. The second
//! moves the watermark to what those rows allow, and releases what it has passed. Spark does the
//! same in two batches.

mod aggregate;
mod distinct;
mod event_time;
mod join;
mod lineage;
mod operator;
mod session;
mod split;
mod update;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_log::TableLocation;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use self::event_time::Clock;
use self::operator::{Operator, Round};
pub(crate) use self::split::reads_stream;
use self::split::{Splitter, no_rows, source_of};
use self::update::Update;
use crate::plans::{self, Effect};
use crate::state::{Layout, NO_WATERMARK, State};

/// One operator, and the parts of the query that give it its rows.
struct Step {
    operator: Box<dyn Operator>,
    inputs: Vec<LogicalPlan>,
}

/// A streaming query, bound to one batch.
pub(crate) struct StreamPlan {
    /// Each comes after those whose rows it takes.
    steps: Vec<Step>,
    /// The part of the query above all operators. With `update`, the part below that.
    top: LogicalPlan,
    update: Option<Update>,
    clocks: Vec<Clock>,
    /// For each operator, what its rows were computed from.
    lineage: Vec<u64>,
}

/// What one batch has come to.
pub(crate) struct Advance {
    pub effect: Effect,
    pub state: State,
    pub late_rows: u64,
}

impl StreamPlan {
    /// Fails if `query` cannot be run one batch at a time.
    pub fn new(context: &Context, query: &LogicalPlan) -> Result<Self> {
        Splitter::new(context).split(query)
    }

    /// The plan of a query that is run once, on all its rows.
    pub fn whole(query: LogicalPlan) -> Self {
        Self {
            steps: Vec::new(),
            top: query,
            update: None,
            clocks: Vec::new(),
            lineage: Vec::new(),
        }
    }

    /// Whether later batches change rows that earlier ones wrote.
    pub fn changes_rows(&self) -> bool {
        self.update.is_some()
    }

    pub fn layouts(&self) -> Vec<Layout> {
        let layouts = self.steps.iter().flat_map(|step| step.operator.layouts());
        layouts
            .chain(self.update.iter().map(Update::layout))
            .collect()
    }

    /// Whether the state that `other` has kept means the same to this query.
    pub fn can_take_over(&self, other: &Self) -> bool {
        self.lineage == other.lineage
    }

    /// Runs the batch of this number, and writes its state. With `may_upsert`, rows that change
    /// are given by their keys where that is possible.
    pub async fn advance(
        &self,
        context: &Context<'_>,
        (table, old): (&TableLocation, &State),
        batch: i64,
        may_upsert: bool,
        driver: &Driver,
    ) -> Result<Advance> {
        let mut stores = old.open(table, self.layouts())?;
        if stores.is_empty() {
            return Ok(Advance {
                effect: Effect::Append(self.top.clone()),
                state: State::default(),
                late_rows: 0,
            });
        }
        let watermark = old.watermark.unwrap_or(NO_WATERMARK);
        let mut round = Round {
            context,
            driver,
            batch,
            old: watermark,
            new: watermark,
            late_rows: 0,
        };
        let (mut parts, mut state) = (Vec::new(), old.clone());
        for is_last in [false, true] {
            if is_last {
                self.move_watermark(&mut state);
                round.new = state.watermark.unwrap_or(NO_WATERMARK);
            }
            let (mut outputs, mut rest) = (Vec::new(), stores.as_mut_slice());
            for Step { operator, inputs } in &self.steps {
                let own;
                (own, rest) = rest.split_at_mut(operator.layouts().len());
                let inputs = inputs
                    .iter()
                    .map(|part| filled(part, &outputs, is_last))
                    .collect::<Result<_>>()?;
                outputs.push(operator.run(inputs, own, &mut round).await?);
            }
            parts.extend(filled(&self.top, &outputs, is_last)?);
        }
        let rows = plans::union(parts)?.unwrap_or_else(|| no_rows(&self.top));
        let effect = match (&self.update, stores.last_mut()) {
            (Some(update), Some(store)) => update.run(rows, store, may_upsert, &round).await?,
            _ => Effect::Append(rows),
        };
        let mut operators = self
            .steps
            .iter()
            .flat_map(|step| vec![&step.operator; step.operator.layouts().len()])
            .collect::<Vec<_>>()
            .into_iter();
        state.stores.clear();
        for store in &stores {
            let reduce = operators.next().and_then(|operator| operator.reduce());
            state.stores.push(
                store
                    .save(batch, round.new, reduce.as_deref(), driver)
                    .await?,
            );
        }
        Ok(Advance {
            effect,
            state,
            late_rows: round.late_rows,
        })
    }

    /// The watermark is the earliest that any `WATERMARK` allows, and never goes back.
    fn move_watermark(&self, state: &mut State) {
        if state.latest_times.len() != self.clocks.len() {
            state.latest_times = vec![None; self.clocks.len()];
        }
        let allowed = self
            .clocks
            .iter()
            .zip(&mut state.latest_times)
            .map(|(clock, latest)| {
                *latest = clock.latest().max(*latest);
                // Spark counts in whole milliseconds.
                latest.map(|time| (time - time.rem_euclid(1000)).saturating_sub(clock.delay))
            });
        state.watermark = state.watermark.max(allowed.min().flatten());
    }
}

/// `part` over the `outputs` of the operators. The sources have rows only in the first round.
/// `None` if none of its streams has any.
fn filled(
    part: &LogicalPlan,
    outputs: &[Option<LogicalPlan>],
    is_last: bool,
) -> Result<Option<LogicalPlan>> {
    let mut has_rows = false;
    let rows = plans::substituted(part, |node| {
        let rows = match source_of(node) {
            None => return Ok(None),
            Some(None) => (!is_last).then(|| node.clone()),
            Some(Some(step)) => outputs[step]
                .clone()
                .map(|rows| plans::widened(rows, node.schema()))
                .transpose()?,
        };
        has_rows |= rows.is_some();
        Ok(Some(rows.unwrap_or_else(|| no_rows(node))))
    })?;
    Ok(has_rows.then_some(rows))
}
