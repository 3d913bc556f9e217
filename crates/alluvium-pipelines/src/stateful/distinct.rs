//! `DISTINCT` on a stream: a row is given at once, and remembered so that its copies are not.
//!
//! With an event time among the columns, a row is forgotten once a copy of it would be late.

use alluvium_engine::Work;
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};

use super::event_time::{EventTime, EventTimes};
use super::operator::{Entry, Operator, Round};
use crate::plans;
use crate::state::{Keeps, Layout, Store, payload};

pub(super) struct Deduplicate {
    columns: Vec<Column>,
    time: Option<EventTime>,
    layout: Layout,
}

impl Deduplicate {
    pub fn new(input: &LogicalPlan, times: &EventTimes) -> Self {
        let columns = input.schema().columns();
        Self {
            time: EventTime::among(times, &columns),
            columns,
            layout: Layout::fixed("distinct rows", input, Keeps::All),
        }
    }
}

impl Operator for Deduplicate {
    fn layouts(&self) -> Vec<Layout> {
        vec![self.layout.clone()]
    }

    fn run<'a>(
        &'a self,
        mut inputs: Vec<Option<LogicalPlan>>,
        stores: &'a mut [Store],
        round: &'a mut Round<'_>,
    ) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let (Some(rows), store) = (inputs.remove(0), &mut stores[0]) else {
                return Ok(None);
            };
            let rows = LogicalPlanBuilder::from(rows).distinct()?.build()?;
            let (values, deadline) = (
                plans::values_of(&rows),
                EventTime::deadline(self.time.as_ref()),
            );
            let order = plans::stable_hash(round.context, &values, rows.schema())?;
            let entry = Entry {
                order,
                expiry: deadline.clone(),
                values,
                deadline,
                weight: lit(1_i64),
            };
            let mut fresh = round.admit(rows, entry, store).await?;
            let known = store.find_like(&fresh, round.old, round.driver).await?;
            if known.num_rows() > 0 {
                let (known, new) = (plans::scan(&known)?, plans::scan(&fresh)?);
                // The expiry is left out, as it may have been computed by an earlier query.
                let [known_keys, new_keys] =
                    [&known, &new].map(|side| plans::values_of(side).split_off(2));
                let unseen = plans::join_on_keys(
                    (known, &known_keys),
                    (new, &new_keys),
                    JoinType::RightAnti,
                )?;
                fresh = store.collect(&unseen, round.driver).await?;
            }
            store.add(&fresh);
            payload(&fresh, &self.columns).map(Some)
        })
    }
}
