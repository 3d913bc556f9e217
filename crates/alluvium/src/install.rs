//! Adding Alluvium to a host's session.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvium_engine::plan::{mend_rules, order_joins_by_cost};
use alluvium_engine::session::{Limits, Session};
use alluvium_engine::{DeltaPlanner, TransactionPlanner};
use alluvium_error::bail;
use alluvium_exec::{SessionStores, SessionTimeZone};
use alluvium_log::{Clock, SystemClock};
use alluvium_warehouse::settings::{HOST_PREFIX, Settings};
use alluvium_warehouse::stores::{Roots, Stores};
use alluvium_warehouse::{Warehouse, path_url};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

use crate::host;

/// How [`install`] sets a session up.
#[derive(Clone, Default)]
#[must_use]
#[non_exhaustive]
pub struct Options {
    warehouse: Option<PathBuf>,
    read_only: bool,
    allowed_paths: Option<Vec<PathBuf>>,
    allowed_brokers: Vec<String>,
    settings: Vec<(String, String)>,
    parameters: BTreeMap<String, String>,
    pub(crate) rehearses: bool,
    #[cfg(feature = "cluster")]
    cluster: Option<crate::cluster::Cluster>,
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

    /// Keeps Alluvium inside the warehouse and these folders or URLs, wherever a statement, a
    /// symbolic link or a table's log may point. `SET` then refuses the settings of stores and
    /// of DataFusion.
    ///
    /// DataFusion's own statements in `ctx.sql`, such as its `COPY`, are not confined.
    pub fn with_allowed_paths(
        mut self,
        folders: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Self {
        let folders = folders.into_iter().map(|folder| folder.as_ref().to_owned());
        self.allowed_paths.get_or_insert_default().extend(folders);
        self
    }

    /// Lets `read_kafka` name these brokers, each as `host:port`, and no others. A session that has
    /// [allowed paths](Self::with_allowed_paths) reaches none without this.
    pub fn with_allowed_brokers(
        mut self,
        brokers: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.allowed_brokers
            .extend(brokers.into_iter().map(Into::into));
        self
    }

    /// Starts the session as if it had run `SET key = value`.
    pub fn with_setting(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// A string for `:name`, `${name}` and the widget `name`, in every statement of the session.
    pub fn with_parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.insert(name.into(), value.into());
        self
    }

    /// Runs large statements on these workers. None is contacted before such a statement.
    #[cfg(feature = "cluster")]
    pub fn with_cluster(mut self, cluster: crate::cluster::Cluster) -> Self {
        self.cluster = Some(cluster);
        self
    }
}

/// Leaves out the settings, which may hold secrets.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("warehouse", &self.warehouse)
            .field("read_only", &self.read_only)
            .field("allowed_paths", &self.allowed_paths)
            .finish_non_exhaustive()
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
        bail!(
            ALLUVIUM_ALREADY_INSTALLED,
            "Alluvium is already installed on this session"
        );
    }
    let root = options.warehouse.as_deref().map(path_url).transpose()?;
    let allowed = |paths: Vec<PathBuf>| paths.iter().map(|path| path_url(path)).collect();
    let allowed: Option<Result<Vec<_>>> = options.allowed_paths.map(allowed);
    let roots = (allowed.transpose()?).map(|urls| Roots::new(root.iter().chain(&urls)));
    let limits = Limits {
        read_only: options.read_only,
        fixes_stores: roots.is_some(),
        fixes_host_options: roots.is_some(),
        rehearses: options.rehearses,
        brokers: (!options.rehearses && (roots.is_some() || !options.allowed_brokers.is_empty()))
            .then(|| options.allowed_brokers.into()),
    };
    let stores = Arc::new(Stores::new(Arc::clone(state.runtime_env()), roots));
    // Simulations bring a clock of their own.
    let clock = state.config().get_extension::<Arc<dyn Clock>>();
    let clock = clock.map_or_else(|| Arc::new(SystemClock) as _, Arc::unwrap_or_clone);
    let warehouse = Arc::new(Warehouse::new(root, Arc::clone(&stores), clock));

    let own_stores = Arc::clone(&stores);
    let stores = Arc::new(SessionStores(stores));
    let builder = with_delta_planner(&state);
    #[cfg(feature = "cluster")]
    let builder = match &options.cluster {
        Some(cluster) => alluvium_cluster::install(cluster, builder, Arc::clone(&stores))?,
        None => builder,
    };
    let (mut installed, mut settings) =
        (with_host_functions(builder, &state)?, Settings::default());
    settings.given = options.parameters;
    let mut effects = Vec::new();
    for (key, value) in &options.settings {
        if key.starts_with(HOST_PREFIX) {
            installed.config_mut().options_mut().set(key, value)?;
        }
        effects.push((key, settings.set(key, value)?));
    }
    warehouse.configure_stores(settings.store_options());
    let session = Session::new(
        Arc::clone(&warehouse),
        limits,
        settings,
        Arc::downgrade(&shared_state),
    );
    for (key, effect) in effects {
        session.note_set(key, effect);
    }
    let zone = SessionTimeZone(|host| {
        alluvium_spark::parse_time_zone(Session::of(host)?.settings().time_zone())
    });
    installed.config_mut().set_extension(Arc::new(zone));
    installed.add_analyzer_rule(Arc::new(alluvium_engine::table::RefuseCollations));
    installed.config_mut().set_extension(Arc::new(session));
    installed.config_mut().set_extension(stores);
    crate::wiring::extend_engine(installed.config_mut());
    host::register(&mut installed, own_stores)?;
    *state = installed;
    Ok(())
}

/// Only the builder can set a query planner, or replace optimizer rules.
fn with_delta_planner(host: &SessionState) -> SessionStateBuilder {
    let planner = DeltaPlanner::new(Arc::clone(host.query_planner()));
    SessionStateBuilder::new_from_existing(host.clone())
        .with_session_id(host.session_id().to_owned())
        .with_optimizer_rules(mend_rules(host.optimizers()))
        .with_physical_optimizer_rules(order_joins_by_cost(host.physical_optimizers()))
        .with_query_planner(Arc::new(TransactionPlanner(planner)))
}

/// The builder registers functions in any order, so a built-in's alias can displace the host's
/// function of that name.
fn with_host_functions(builder: SessionStateBuilder, host: &SessionState) -> Result<SessionState> {
    let mut state = builder.build();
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
