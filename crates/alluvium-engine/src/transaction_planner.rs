//! Makes each plan that runs while a transaction is open a part of it, whichever SQL it came from.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session as HostSession;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use crate::live;
use crate::transaction::Transaction;

/// Gives the host's tables the transaction's snapshots, and records what is read. It sees each plan
/// after the optimizer, which has moved the filters into the scans.
#[derive(Debug)]
pub struct TransactionPlanner<P>(pub P);

#[async_trait]
impl<P: QueryPlanner + Send + Sync> QueryPlanner for TransactionPlanner<P> {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn HostSession,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let transaction = Transaction::current(state.config());
        let Some(open) = transaction.open() else {
            return self.0.create_physical_plan(plan, state).await;
        };
        let pinned = live::pin(plan, &transaction).await?;
        if !transaction.snapshots().is_empty() {
            open.note_lazy_query();
        }
        open.note_scans(&pinned)?;
        self.0.create_physical_plan(&pinned, state).await
    }
}
