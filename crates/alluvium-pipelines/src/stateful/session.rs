//! `session_window` on a stream. The rows of a session are held until the watermark has passed its
//! end, and then given all at once, each with its session. The aggregation above does the rest.
//!
//! One store has the rows by their key. Another has a timer for the end of each open session. A
//! timer whose session has grown since only causes a look.

use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_exec::Spool;
use alluvium_spark::{Session, filter};
use arrow::datatypes::DataType;
use datafusion::common::{Column, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};

use super::event_time::{EventTime, EventTimes};
use super::operator::{Entry, Operator, Round};
use crate::errors;
use crate::plans::{self, Needed};
use crate::state::{FOREVER, Keeps, Layout, NO_WATERMARK, Store, Wanted, payload, stored_form};

pub(super) struct Sessions {
    /// The rows before their sessions are known.
    pub input: LogicalPlan,
    /// The plan that adds the sessions to `input`.
    sessions: LogicalPlan,
    held: Vec<Column>,
    key: Expr,
    /// The end of the gap after a row.
    till: EventTime,
    window: EventTime,
}

impl Sessions {
    /// `plan` defines the column `name`. `times` are changed to those of the rows that are given.
    pub fn new(
        plan: &LogicalPlan,
        name: &str,
        session: &Session,
        needed: &Needed,
        times: &mut EventTimes,
    ) -> Result<Self> {
        let Some(since) = times.get(&session.since) else {
            return Err(
                errors::cannot_stream("The time of a session_window has no WATERMARK").into(),
            );
        };
        let till = since.at(Column::new_unqualified(&session.till));
        let window = EventTime {
            is_window: true,
            ..since.at(Column::new_unqualified(name))
        };
        *times = [(name.to_owned(), window.clone())].into();
        let input = plans::chain(plan)
            .filter(|node| node.schema().has_column(&till.column))
            .last();
        let input = input
            .ok_or_else(|| internal_datafusion_err!("a session has no rows"))?
            .clone();
        Ok(Self {
            held: needed.columns_of(&input),
            input,
            sessions: plan.clone(),
            key: ident(&session.key),
            till,
            window,
        })
    }

    fn values(&self) -> Vec<Expr> {
        self.held.iter().cloned().map(Expr::Column).collect()
    }

    /// The rows, old and new, of each key that has a new row or a timer that is due.
    async fn touched(
        &self,
        fresh: Option<Arc<Spool>>,
        [rows, timers]: &[Store; 2],
        round: &Round<'_>,
    ) -> Result<Option<(Arc<Spool>, LogicalPlan)>> {
        let mut hashes = Vec::new();
        for (found, column) in [(fresh.clone(), 0), (round.due(timers).await?, 2)] {
            if let Some(found) = found {
                hashes.extend_from_slice(Wanted::values_in(&found, column).await?.listed());
            }
        }
        if hashes.is_empty() {
            return Ok(None);
        }
        let known = rows
            .find(Wanted::only(hashes), NO_WATERMARK, round.driver)
            .await?;
        let parts = fresh
            .iter()
            .chain([&known])
            .map(|part| payload(part, &self.held));
        let all = plans::union_of(parts.collect::<Result<Vec<_>>>()?)?;
        Ok(Some((known, plans::widened(all, self.input.schema())?)))
    }
}

impl Operator for Sessions {
    fn layouts(&self) -> Vec<Layout> {
        let fields = self
            .input
            .schema()
            .iter()
            .filter(|column| self.held.contains(&Column::from(*column)));
        vec![
            Layout::of_types(
                "rows of open sessions",
                fields.map(|(_, field)| field.data_type().clone()).collect(),
                Keeps::Newest,
            ),
            Layout::of_types("ends of sessions", vec![DataType::Int64], Keeps::All),
        ]
    }

    fn run<'a>(
        &'a self,
        mut inputs: Vec<Option<LogicalPlan>>,
        stores: &'a mut [Store],
        round: &'a mut Round<'_>,
    ) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let stores: &mut [Store; 2] = stores
                .try_into()
                .map_err(|_| internal_datafusion_err!("sessions have two stores"))?;
            let hash = plans::stable_hash(
                round.context,
                std::slice::from_ref(&self.key),
                self.input.schema(),
            )?;
            let mut fresh = None;
            if let Some(rows) = inputs.remove(0) {
                let deadline = EventTime::deadline(Some(&self.till));
                let entry = Entry {
                    order: hash.clone(),
                    expiry: lit(FOREVER),
                    values: self.values(),
                    deadline,
                    weight: lit(1_i64),
                };
                fresh = Some(round.admit(rows, entry, &stores[0]).await?);
            }
            let Some((known, rows)) = self.touched(fresh, stores, round).await? else {
                return Ok(None);
            };
            let placed = plans::substituted(&self.sessions, |node| {
                Ok((*node == self.input).then(|| rows.clone()))
            })?;
            let names = [&self.held[..], std::slice::from_ref(&self.window.column)].concat();
            let placed = plans::select(placed, names.iter().cloned().map(Expr::Column))?;
            let placed = round.driver.spool(&placed).await.map(Arc::new)?;
            let end = EventTime::deadline(Some(&self.window));
            let part =
                |condition| filter(plans::renamed(plans::scan(&placed)?, &names)?, condition);

            let (open, [rows, timers]) = (part(end.clone().gt(lit(round.new)))?, stores);
            let kept = stored_form(open.clone(), hash.clone(), lit(FOREVER), self.values())?;
            rows.replace(
                &known,
                &rows.collect(&kept, round.driver).await?,
                round.driver,
            )
            .await?;
            let ends =
                LogicalPlanBuilder::from(stored_form(open, end.clone(), end.clone(), [hash])?)
                    .distinct()?
                    .build()?;
            timers.add(&timers.collect(&ends, round.driver).await?);
            (round.new > round.old)
                .then(|| part(end.lt_eq(lit(round.new))))
                .transpose()
        })
    }
}
