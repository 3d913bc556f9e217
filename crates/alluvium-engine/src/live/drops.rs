//! Distinguishing `DROP TABLE` from `CREATE OR REPLACE TABLE` in DataFusion's own SQL.
//!
//! A `SchemaProvider` sees only `deregister_table`, which `CREATE OR REPLACE` also calls before it
//! registers a memory table. Only `DROP` calls `table_type` between the lookup and that call, and
//! it does not yield in between. So a thread-local record of those calls tells the two apart.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;

struct Lookup {
    name: String,
    /// Still alive during a `DROP`, which holds the provider until it has deregistered the name.
    table: Weak<dyn TableProvider>,
    type_was_checked: bool,
}

thread_local! {
    static LAST_LOOKUP: RefCell<Option<Lookup>> = const { RefCell::new(None) };
}

pub fn note_lookup(name: &str, table: &Arc<dyn TableProvider>) {
    LAST_LOOKUP.set(Some(Lookup {
        name: name.to_owned(),
        table: Arc::downgrade(table),
        type_was_checked: false,
    }));
}

pub fn note_type_check() {
    LAST_LOOKUP.with_borrow_mut(|lookup| {
        if let Some(lookup) = lookup {
            lookup.type_was_checked = true;
        }
    });
}

/// Whether the current call of `deregister_table` comes from a `DROP`.
pub fn is_under_way(name: &str) -> bool {
    LAST_LOOKUP.take().is_some_and(|lookup| {
        lookup.name == name && lookup.type_was_checked && lookup.table.strong_count() > 0
    })
}
