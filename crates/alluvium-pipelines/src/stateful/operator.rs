//! What takes the place of a node that needs rows of earlier batches.

use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_exec::Spool;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::state::{Layout, Store, Wanted, stored_form};

pub(super) type Reducer<'a> = Box<dyn Fn(&Arc<Spool>) -> Result<LogicalPlan> + Send + Sync + 'a>;

pub(super) trait Operator: Send + Sync {
    /// The stores that it keeps.
    fn layouts(&self) -> Vec<Layout>;

    /// Takes in the new rows of each input, and gives the rows that are final by now. These have
    /// the columns of the node that the query needs, under the node's names.
    fn run<'a>(
        &'a self,
        inputs: Vec<Option<LogicalPlan>>,
        stores: &'a mut [Store],
        round: &'a mut Round<'_>,
    ) -> Work<'a, Option<LogicalPlan>>;

    fn reduce(&self) -> Option<Reducer<'_>> {
        None
    }
}

/// One pass through the operators.
pub(super) struct Round<'a> {
    pub context: &'a Context<'a>,
    pub driver: &'a Driver,
    pub batch: i64,
    /// The watermark before the batch, by which rows are late.
    pub old: i64,
    /// The watermark up to which rows are released.
    pub new: i64,
    pub late_rows: u64,
}

/// How the rows of a plan go into a store.
pub(super) struct Entry {
    pub order: Expr,
    pub expiry: Expr,
    pub values: Vec<Expr>,
    /// The watermark from which the row is late.
    pub deadline: Expr,
    /// How many rows it stands for.
    pub weight: Expr,
}

impl Round<'_> {
    /// Computes the `rows` that are not late for `store`, and counts the others.
    pub async fn admit(
        &mut self,
        rows: LogicalPlan,
        entry: Entry,
        store: &Store,
    ) -> Result<Arc<Spool>> {
        let values = entry
            .values
            .into_iter()
            .chain([entry.deadline, entry.weight]);
        let rows = stored_form(rows, entry.order, entry.expiry, values)?;
        let (rows, late) = store.collect_punctual(&rows, self.old, self.driver).await?;
        self.late_rows += late;
        Ok(rows)
    }

    /// The rows that the watermark passes in this round, of a store that is ordered by their expiry.
    pub async fn due(&self, store: &Store) -> Result<Option<Arc<Spool>>> {
        if self.new == self.old {
            return Ok(None);
        }
        let rows = store
            .find(Wanted::Within(self.old..=self.new), self.old, self.driver)
            .await?;
        Ok((rows.num_rows() > 0).then_some(rows))
    }
}
