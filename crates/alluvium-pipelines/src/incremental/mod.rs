//! Brings a materialized view up to date from the changes of its tables.
//!
//! The changes are rows with a sign, which [`delta`] carries up through the query. How they reach
//! the view depends on its [`Shape`].

mod changes;
mod delta;
mod shape;

use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_exec::Spool;
use alluvium_log::TableLocation;
use alluvium_spark::{filter, same_values};
use datafusion::common::{Column, JoinType};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

pub(crate) use self::changes::Changes;
use self::delta::{Deltas, signed, with_sign};
pub(crate) use self::shape::Shape;
use crate::plans::{self, Effect, Needed};
use crate::state::{Keeps, Layout, NO_WATERMARK, State, Store, Wanted};
use crate::summary::Summary;

/// One refresh of a view.
pub(crate) struct Maintenance<'a> {
    pub context: &'a Context<'a>,
    pub query: &'a LogicalPlan,
    pub table: &'a TableLocation,
    pub batch: i64,
    pub driver: &'a Driver,
}

impl Shape {
    /// Whether following `changes` means finding rows in the view by their values.
    pub fn compares_rows(&self, query: &LogicalPlan, changes: &Changes) -> bool {
        match self {
            Self::Rows => !changes.only_appends() || !shape::only_grows(query),
            Self::Totals {
                is_linear_above, ..
            } => *is_linear_above,
            Self::Groups { .. } => true,
        }
    }

    pub fn layouts(&self) -> Vec<Layout> {
        match self {
            Self::Totals { summary, .. } => vec![summary.layout("groups", Keeps::Newest)],
            _ => Vec::new(),
        }
    }
}

impl Maintenance<'_> {
    /// All rows of the view, and the state from which it can be followed.
    pub async fn in_full(&self, shape: Option<&Shape>) -> Result<(Effect, State)> {
        let Some(shape @ Shape::Totals { summary, .. }) = shape else {
            return Ok((Effect::Replace(self.query.clone()), State::default()));
        };
        let mut store = State::default()
            .open(self.table, shape.layouts())?
            .remove(0);
        let totals = self
            .collect(
                summary,
                summary.of(summary.aggregate.input.as_ref().clone(), 0)?,
                &store,
            )
            .await?;
        store.add(&totals);
        Ok((self.answer(summary, &totals)?, self.save(store).await?))
    }

    /// What `changes` do to the `view`, or `None` if nothing, and its new state.
    pub async fn follow(
        &self,
        shape: &Shape,
        changes: &Changes,
        view: LogicalPlan,
        state: &State,
    ) -> Result<(Option<Effect>, State)> {
        let mut deltas = Deltas {
            changes,
            driver: self.driver,
            given: None,
        };
        let everything = Needed::all_of(self.query);
        match shape {
            Shape::Rows => {
                let effect = |rows| match shape.compares_rows(self.query, changes) {
                    true => Ok(Effect::Signed(vec![rows])),
                    false => {
                        plans::renamed(rows, &self.query.schema().columns()).map(Effect::Append)
                    }
                };
                Ok((
                    deltas
                        .of(self.query, everything)
                        .await?
                        .map(effect)
                        .transpose()?,
                    State::default(),
                ))
            }
            Shape::Groups { input, keys } => {
                let (shown, columns): (Vec<usize>, Vec<Column>) = keys.iter().cloned().unzip();
                let Some(touched) = deltas.touched(input, &columns).await? else {
                    return Ok((None, State::default()));
                };
                let columns: Vec<_> = columns.into_iter().map(Expr::Column).collect();
                let rows =
                    plans::with_keys_of(input.clone(), &columns, &touched, self.driver).await?;
                let new = plans::substituted(self.query, |node| {
                    Ok((node == input).then(|| rows.clone()))
                })?;
                let shown: Vec<_> = shown
                    .into_iter()
                    .map(|index| Expr::from(view.schema().qualified_field(index)))
                    .collect();
                let old = plans::with_keys_of(view, &shown, &touched, self.driver).await?;
                Ok((
                    Some(Effect::Signed(vec![
                        with_sign(new, 1)?,
                        with_sign(old, -1)?,
                    ])),
                    State::default(),
                ))
            }
            Shape::Totals {
                summary,
                is_linear_above,
            } => {
                let mut store = state.open(self.table, shape.layouts())?.remove(0);
                let Some([old, new]) = self.new_totals(summary, &deltas, &store).await? else {
                    return Ok((None, state.clone()));
                };
                store.replace(&old, &new, self.driver).await?;
                let effect = if *is_linear_above {
                    let groups =
                        |totals, sign| with_sign(summary.answer(summary.read(totals)?)?, sign);
                    deltas.given = Some((
                        summary,
                        plans::union_of([groups(&new, 1)?, groups(&old, -1)?])?,
                    ));
                    deltas
                        .of(self.query, everything)
                        .await?
                        .map(|rows| Effect::Signed(vec![rows]))
                } else {
                    Some(self.answer(
                        summary,
                        &store.find(Wanted::all(), NO_WATERMARK, self.driver).await?,
                    )?)
                };
                Ok((effect, self.save(store).await?))
            }
        }
    }

    /// The totals of the groups that have changed, before and after.
    async fn new_totals(
        &self,
        summary: &Summary,
        deltas: &Deltas<'_>,
        store: &Store,
    ) -> Result<Option<[Arc<Spool>; 2]>> {
        let (node, input) = (
            LogicalPlan::Aggregate(summary.aggregate.clone()),
            summary.aggregate.input.as_ref(),
        );
        let needed = Needed::default().below(&node, input)?;
        let (added, removed) = if deltas.changes.only_appends() && shape::only_grows(input) {
            (deltas.of(input, needed).await?, None)
        } else {
            let rows = deltas.held(input, needed).await?.map(|(_, rows)| rows);
            let part = |sign| rows.clone().map(|rows| signed(rows, sign)).transpose();
            (part(1)?, part(-1)?)
        };
        let Some(added) = added else {
            return Ok(None);
        };
        let mut parts = vec![summary.of(added, 0)?];
        let removed = match removed {
            Some(rows) => Some(self.collect(summary, summary.of(rows, 0)?, store).await?),
            None => None,
        };
        if let Some(removed) = &removed {
            parts.push(summary.negated(summary.read(removed)?)?);
        }
        let difference = self
            .collect(summary, plans::union_of(parts)?, store)
            .await?;
        let old = store
            .find_like(&difference, NO_WATERMARK, self.driver)
            .await?;
        let merged = summary.merged(plans::union_of([
            summary.read(&old)?,
            summary.read(&difference)?,
        ])?)?;
        let new = self.collect(summary, merged, store).await?;
        match removed {
            Some(removed) => Ok(Some([
                old,
                self.mended(summary, new, &removed, store).await?,
            ])),
            None => Ok(Some([old, new])),
        }
    }

    /// `totals`, of which those that the `removed` rows have spoiled are computed from the tables.
    async fn mended(
        &self,
        summary: &Summary,
        totals: Arc<Spool>,
        removed: &Arc<Spool>,
        store: &Store,
    ) -> Result<Arc<Spool>> {
        let keys = |rows: &LogicalPlan| plans::values_of(rows)[..summary.key_count()].to_vec();
        let (merged, removed) = (summary.read(&totals)?, summary.read(removed)?);
        let Some(is_spoiled) = summary.is_spoiled(&merged, &removed) else {
            return Ok(totals);
        };
        let on = conjunction(same_values(&keys(&merged), &keys(&removed))).unwrap_or(lit(true));
        let pairs = alluvium_spark::join(merged.clone(), removed, JoinType::Inner, on)?;
        let spoiled = plans::select(filter(pairs, is_spoiled)?, plans::values_of(&merged))?;
        let spoiled = Arc::new(self.driver.spool(&spoiled).await?);
        if spoiled.num_rows() == 0 {
            return Ok(totals);
        }
        let (input, known) = (
            summary.aggregate.input.as_ref().clone(),
            plans::scan(&spoiled)?,
        );
        let rows = plans::with_keys_of(input, &summary.aggregate.group_expr, &spoiled, self.driver)
            .await?;
        let sound = plans::join_on_keys(
            (known.clone(), &keys(&known)),
            (merged.clone(), &keys(&merged)),
            JoinType::RightAnti,
        )?;
        self.collect(
            summary,
            plans::union_of([sound, summary.of(rows, 0)?])?,
            store,
        )
        .await
    }

    async fn collect(
        &self,
        summary: &Summary,
        totals: LogicalPlan,
        store: &Store,
    ) -> Result<Arc<Spool>> {
        summary
            .collect_by_key(self.context, totals, store, self.driver)
            .await
    }

    fn answer(&self, summary: &Summary, totals: &Arc<Spool>) -> Result<Effect> {
        summary
            .put_into(self.query, summary.answer(summary.read(totals)?)?)
            .map(Effect::Replace)
    }

    async fn save(&self, store: Store) -> Result<State> {
        let stores = vec![
            store
                .save(self.batch, NO_WATERMARK, None, self.driver)
                .await?,
        ];
        Ok(State {
            stores,
            ..State::default()
        })
    }
}
