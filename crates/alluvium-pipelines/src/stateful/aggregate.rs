//! An aggregation by event time. A group is given once, when the watermark has passed its end.
//!
//! Until then each batch only adds its own summary of the group, so it reads no state.

use alluvium_engine::Work;
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::event_time::EventTime;
use super::operator::{Entry, Operator, Reducer, Round};
use crate::plans;
use crate::state::{Keeps, Layout, NO_WATERMARK, Store, stored_form};
use crate::summary::Summary;

pub(super) struct Windows {
    summary: Summary,
    time: EventTime,
    /// The position of the event time among the keys.
    key: usize,
}

impl Windows {
    pub fn new(summary: Summary, time: EventTime) -> Result<Self> {
        let key = summary.aggregate.schema.index_of_column(&time.column)?;
        Ok(Self { summary, time, key })
    }

    /// When each group of `summary` ends. One without a time never would, so it counts as late.
    fn end(&self, summary: &LogicalPlan) -> Expr {
        let time = self
            .time
            .at(Column::from(summary.schema().qualified_field(self.key)));
        time.plus(time.lag, NO_WATERMARK)
    }
}

impl Operator for Windows {
    fn layouts(&self) -> Vec<Layout> {
        vec![self.summary.layout("open groups", Keeps::All)]
    }

    fn run<'a>(
        &'a self,
        mut inputs: Vec<Option<LogicalPlan>>,
        stores: &'a mut [Store],
        round: &'a mut Round<'_>,
    ) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let store = &mut stores[0];
            if let Some(rows) = inputs.remove(0) {
                let summary = self.summary.of(rows, round.batch)?;
                let entry = Entry {
                    order: self.end(&summary),
                    expiry: self.end(&summary),
                    values: plans::values_of(&summary),
                    deadline: self.end(&summary),
                    weight: self.summary.weight(&summary),
                };
                store.add(&round.admit(summary, entry, store).await?);
            }
            let answer = |due| {
                self.summary
                    .answer(self.summary.merged(self.summary.read(&due)?)?)
            };
            round.due(store).await?.map(answer).transpose()
        })
    }

    fn reduce(&self) -> Option<Reducer<'_>> {
        Some(Box::new(|rows| {
            let merged = self.summary.merged(self.summary.read(rows)?)?;
            stored_form(
                merged.clone(),
                self.end(&merged),
                self.end(&merged),
                plans::values_of(&merged),
            )
        }))
    }
}
