//! `DROP TABLE` and `DROP VIEW` in the host's SQL, on what the warehouse holds.
//!
//! They cannot be refused: DataFusion has no hook for them, and under `IF EXISTS` it takes any
//! error for a table that is not there. So they are carried out.

use std::sync::Arc;

use alluvium_engine::bind::Request;
use alluvium_engine::plan::spark_state;
use alluvium_engine::session::Session;
use alluvium_error::{Classified, bail};
use alluvium_sql::{CatalogChange, RelationKind, Statement};
use alluvium_warehouse::stores::Stores;
use alluvium_warehouse::{TableId, Warehouse};
use datafusion::error::Result;
use datafusion::logical_expr::TableType;
use datafusion::prelude::DataFrame;
use tokio::runtime::Builder;

use crate::dispatch;

/// The session on which Alluvium was installed.
#[derive(Debug)]
pub(super) struct Owner {
    pub session: Arc<Session>,
    pub stores: Arc<Stores>,
}

impl Owner {
    /// Runs the `DROP` of Spark's dialect. A failure is also a warning, as DataFusion hides it.
    ///
    /// `deregister_table` is not async, and the host's runtime may have only this thread. So
    /// another thread does the work, on a runtime of its own.
    pub fn drop_now(&self, id: &TableId, kind: TableType) -> Result<()> {
        let kind = match kind {
            TableType::View => RelationKind::View,
            _ => RelationKind::Table,
        };
        let drop = CatalogChange::Drop {
            kind,
            name: id.to_table_name(),
            if_exists: false,
            purge: false,
        };
        let run = || {
            let runtime = Builder::new_current_thread().enable_all().build();
            runtime?.block_on(self.run_apart(Statement::Catalog(drop)))
        };
        std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .inspect_err(|error| {
                let cause = error.shown();
                self.session.warn(format!("{id} was not dropped: {cause}"));
            })
    }

    /// Opens the warehouse anew, since a task of the waiting thread may hold the catalog's lock.
    async fn run_apart(&self, statement: Statement) -> Result<()> {
        if let Some(open) = self.session.transaction().as_ref() {
            open.fail();
            bail!(
                TRANSACTION_NOT_SUPPORTED::STATEMENT,
                "DROP cannot run in a transaction; run it before or after the transaction"
            );
        }
        let Warehouse { root, clock, .. } = self.session.warehouse.as_ref();
        let warehouse = Warehouse::new(root.clone(), Arc::clone(&self.stores), Arc::clone(clock));
        let ctx = self.session.on_other_warehouse(warehouse)?;
        let state = spark_state(&ctx);
        let session = Session::of(&state)?;
        let plan = dispatch::plan(&state, statement, Request::default()).await?;
        DataFrame::new(state, plan).collect().await?;
        for warning in session.take_warnings() {
            self.session.warn(warning);
        }
        Ok(())
    }
}
