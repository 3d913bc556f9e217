//! `DROP TABLE` and `DROP VIEW` in the host's SQL, on what the warehouse holds.
//!
//! They cannot be refused: DataFusion has no hook for them, and under `IF EXISTS` it takes any
//! error for a table that is not there. So they are carried out.
//!
//! All that a schema sees is `deregister_table`, which `CREATE OR REPLACE` calls too, before it
//! puts a memory table in the place. Only `DROP` checks the table's type between the lookup and
//! that call, and it does so without yielding, which lets the thread tell the two apart.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use alluvium_error::Classified;
use alluvium_sql::escape_variables;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::logical_expr::TableType;
use tokio::runtime::Builder;

use crate::DeltaSessionExt;
use crate::session::Session;
use crate::stores::Stores;
use crate::warehouse::{TableId, Warehouse};

struct Lookup {
    name: String,
    /// `DROP` holds on to it until it has deregistered the name.
    table: Weak<dyn TableProvider>,
    type_was_checked: bool,
}

thread_local! {
    static LAST_LOOKUP: RefCell<Option<Lookup>> = const { RefCell::new(None) };
}

pub(super) fn note_lookup(name: &str, table: &Arc<dyn TableProvider>) {
    LAST_LOOKUP.set(Some(Lookup {
        name: name.to_owned(),
        table: Arc::downgrade(table),
        type_was_checked: false,
    }));
}

pub(super) fn note_type_check() {
    LAST_LOOKUP.with_borrow_mut(|lookup| {
        if let Some(lookup) = lookup {
            lookup.type_was_checked = true;
        }
    });
}

/// Whether the current call of `deregister_table` comes from a `DROP`.
pub(super) fn is_under_way(name: &str) -> bool {
    LAST_LOOKUP.take().is_some_and(|lookup| {
        lookup.name == name && lookup.type_was_checked && lookup.table.strong_count() > 0
    })
}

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
        let keyword = match kind {
            TableType::View => "VIEW",
            _ => "TABLE",
        };
        let sql = escape_variables(&format!("DROP {keyword} {id}"));
        let run = || {
            let runtime = Builder::new_current_thread().enable_all().build();
            runtime?.block_on(self.run_apart(&sql))
        };
        std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .inspect_err(|error| {
                let cause = error.shown();
                self.session.warn(format!("{id} was not dropped: {cause}"));
            })
    }

    /// Opens the warehouse anew, since a task of the waiting thread may hold the catalog's lock.
    async fn run_apart(&self, sql: &str) -> Result<()> {
        let Warehouse { root, clock, .. } = self.session.warehouse.as_ref();
        let warehouse = Warehouse::new(root.clone(), Arc::clone(&self.stores), Arc::clone(clock));
        let ctx = self.session.on_other_warehouse(warehouse)?;
        ctx.delta_sql(sql).await?;
        for warning in ctx.take_delta_warnings() {
            self.session.warn(warning);
        }
        Ok(())
    }
}
