//! Adding Alluvium to a host's session.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvium_exec::SessionStores;
use alluvium_log::{Clock, SystemClock};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

use crate::error::Error;
use crate::host;
use crate::plan::DeltaPlanner;
use crate::session::Session;
use crate::stores::Stores;
use crate::warehouse::Warehouse;

/// How [`install`] sets a session up.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    warehouse: Option<PathBuf>,
    read_only: bool,
}

impl Options {
    /// No warehouse, so tables go by path only; writes are allowed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The folder or URL of the catalog and the managed tables. It is created when first written.
    pub fn with_warehouse(mut self, folder: impl AsRef<Path>) -> Self {
        self.warehouse = Some(folder.as_ref().to_owned());
        self
    }

    /// Refuses every statement that would change a Delta table or the catalog.
    ///
    /// DataFusion's `SQLOptions` cannot see into Alluvium's plan nodes, so use this beside it.
    pub fn with_read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }
}

/// Installs Alluvium on `ctx` and its clones. No file is touched.
///
/// The host's tables, functions, settings and query planner stay. Statements prepared with
/// `PREPARE` before this call are forgotten, as DataFusion offers no way to carry them over.
pub fn install(ctx: &SessionContext, options: Options) -> Result<()> {
    let shared_state = ctx.state_ref();
    let mut state = shared_state.write();
    if Session::of(&*state).is_ok() {
        return Err(Error::AlreadyInstalled.into());
    }
    let stores = Arc::new(Stores::new(Arc::clone(state.runtime_env())));
    // Simulations bring a clock of their own.
    let clock = state.config().get_extension::<Arc<dyn Clock>>();
    let clock = clock.map_or_else(|| Arc::new(SystemClock) as _, Arc::unwrap_or_clone);
    let warehouse = Warehouse::new(options.warehouse.as_deref(), Arc::clone(&stores), clock)?;
    let warehouse = Arc::new(warehouse);
    let session = Session::new(
        Arc::clone(&warehouse),
        options.read_only,
        Arc::downgrade(&shared_state),
    );

    let mut installed = with_delta_planner(&state)?;
    installed.config_mut().set_extension(Arc::new(session));
    installed
        .config_mut()
        .set_extension(Arc::new(SessionStores(stores)));
    host::register(&mut installed, &warehouse)?;
    *state = installed;
    Ok(())
}

/// Only the builder can set a query planner.
fn with_delta_planner(host: &SessionState) -> Result<SessionState> {
    let planner = DeltaPlanner::new(Arc::clone(host.query_planner()));
    let mut state = SessionStateBuilder::new_from_existing(host.clone())
        .with_session_id(host.session_id().to_owned())
        .with_query_planner(Arc::new(planner))
        .build();

    // The builder registers functions in any order, so a built-in's alias can displace the
    // host's function of that name.
    for (name, function) in host.scalar_functions() {
        if state.scalar_functions().get(name) != Some(function) {
            state.register_udf(Arc::clone(function))?;
        }
    }
    for (name, function) in host.aggregate_functions() {
        if state.aggregate_functions().get(name) != Some(function) {
            state.register_udaf(Arc::clone(function))?;
        }
    }
    Ok(state)
}
