//! `AUTO CDC`: takes a stream's rows for changes of a table, in the order of their sequence and
//! not in that of their arrival.
//!
//! The table's state keeps those events of each key that a late one must be compared with. So the
//! result is the same however the events are shuffled or cut into batches. If two events of a key
//! have the same sequence, an upsert wins over a delete, and a hash of the values decides the rest.

mod events;
mod history;
mod latest;

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::rules::Rules;
use alluvium_log::TableLocation;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use self::events::Events;
pub(crate) use self::events::Feed;
use crate::plans::Effect;
use crate::state::{NO_WATERMARK, State};

impl Feed {
    /// Fails if `state` was kept for changes of another kind.
    pub fn check(&self, rules: &Rules, state: &State) -> Result<()> {
        state.check(&self.columns_in(rules)?.layouts())
    }

    /// What the events in `rows` do to the table that has `rules`, and its new state.
    pub async fn apply(
        &self,
        context: &Context<'_>,
        rows: LogicalPlan,
        rules: &Rules,
        (table, old): (&TableLocation, &State),
        batch: i64,
        driver: &Driver,
    ) -> Result<(Effect, State)> {
        let columns = self.columns_in(rules)?;
        let mut stores = old.open(table, columns.layouts())?;
        let events = Events::collect(context, self, columns, rows, rules, driver).await?;
        let effect = match stores.as_mut_slice() {
            [all] => events.history(all).await?,
            [newest, truncations, ..] => events.latest(newest, truncations).await?,
            [] => return datafusion::common::internal_err!("changes need a store"),
        };
        let mut state = State::default();
        for store in stores {
            state
                .stores
                .push(store.save(batch, NO_WATERMARK, None, driver).await?);
        }
        Ok((effect, state))
    }
}
