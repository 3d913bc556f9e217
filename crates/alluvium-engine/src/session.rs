//! What Alluvium keeps for one session: settings, variables, temporary objects and warnings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use alluvium_catalog::{Routine, View};
use alluvium_error::Classified;
use alluvium_sql::{GLOBAL_TEMP, TableName};
use alluvium_warehouse::settings::{Effect, HOST_PREFIX, Settings, TXN_AUTO_RESET, TXN_VERSION};
use alluvium_warehouse::stores::INSTANCE_CREDENTIALS;
use alluvium_warehouse::{CurrentSchema, TemporaryFolder, Warehouse, stores};
use datafusion::catalog::Session as HostSession;
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::{SessionConfig, SessionContext};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::errors;
use crate::transaction::{OpenTransaction, Transaction};
use crate::variables::Frame;

/// A host that never takes its warnings must not grow without bound.
const MAX_WARNINGS: usize = 100;

pub const REHEARSAL_ROOT: &str = "memory://rehearsal/";

/// Temporary tables by lower-case name. No temporary view has the same name.
pub type Tables = BTreeMap<String, Arc<TemporaryFolder>>;

/// Temporary views by lower-case name. They are kept as text and bound afresh on each use.
pub type Views = BTreeMap<String, Arc<View>>;

/// Temporary functions by lower-case name.
pub type Functions = BTreeMap<String, Arc<Routine>>;

/// The name of a temporary view.
#[derive(Debug, Clone)]
pub struct TemporaryName {
    pub is_global: bool,
    /// In lower case.
    pub name: String,
}

impl TemporaryName {
    /// `None` for a name that no temporary view can have.
    pub fn of(name: &TableName) -> Option<Self> {
        let (is_global, name) = match name.0.as_slice() {
            [name] => (false, name),
            [schema, name] if schema.eq_ignore_ascii_case(GLOBAL_TEMP) => (true, name),
            _ => return None,
        };
        let name = name.to_lowercase();
        Some(Self { is_global, name })
    }
}

/// What a session's statements may not do.
#[derive(Debug, Clone)]
pub struct Limits {
    pub read_only: bool,
    /// `SET` and `RESET` may not change store settings, such as credentials.
    pub fixes_stores: bool,
    /// `SET` and `RESET` may not change DataFusion's own options.
    pub fixes_host_options: bool,
    /// The session only finds out what statements would do. Its warehouse and all its paths lie in
    /// memory below [`REHEARSAL_ROOT`], and it writes no rows.
    pub rehearses: bool,
    /// The only Kafka brokers that it may name, as `host:port`. `None` allows all.
    pub brokers: Option<Arc<[String]>>,
}

/// Alluvium's state for one DataFusion session, kept as a `SessionConfig` extension.
#[derive(Debug)]
pub struct Session {
    pub warehouse: Arc<Warehouse>,
    pub limits: Limits,
    settings: Mutex<Arc<Settings>>,
    current_schema: Mutex<CurrentSchema>,
    pub variables: Arc<Frame>,
    views: Mutex<Views>,
    /// Shared with the sessions that are forked from this one.
    global_views: Arc<Mutex<Views>>,
    tables: Mutex<Tables>,
    functions: Mutex<Functions>,
    transaction: Mutex<Option<Arc<OpenTransaction>>>,
    warnings: Mutex<Vec<String>>,
    /// The variables that were set, and that no `${key}` has read since.
    unread: Mutex<BTreeSet<String>>,
    host: Weak<RwLock<SessionState>>,
}

impl Session {
    pub fn new(
        warehouse: Arc<Warehouse>,
        limits: Limits,
        settings: Settings,
        host: Weak<RwLock<SessionState>>,
    ) -> Self {
        Self {
            warehouse,
            limits,
            settings: Mutex::new(Arc::new(settings)),
            current_schema: Mutex::default(),
            variables: Frame::of_session(),
            views: Mutex::default(),
            global_views: Arc::default(),
            tables: Mutex::default(),
            functions: Mutex::default(),
            transaction: Mutex::default(),
            warnings: Mutex::default(),
            unread: Mutex::default(),
            host,
        }
    }

    /// A new session that starts with this one's settings and current schema. It shares the
    /// warehouse, and so may not change store settings.
    pub fn fork(&self, host: Weak<RwLock<SessionState>>) -> Self {
        let limits = Limits {
            fixes_stores: true,
            ..self.limits.clone()
        };
        let settings = self.settings().as_ref().clone();
        let fork = Self {
            global_views: Arc::clone(&self.global_views),
            ..Self::new(Arc::clone(&self.warehouse), limits, settings, host)
        };
        *fork.current_schema() = self.current_schema().clone();
        fork
    }

    /// Whether this session's limits forbid `SET` and `RESET` of `key`.
    pub fn fixes(&self, key: &str) -> bool {
        (self.limits.fixes_stores && (stores::is_setting(key) || key == INSTANCE_CREDENTIALS))
            || (self.limits.fixes_host_options && key.starts_with(HOST_PREFIX))
    }

    pub fn of(host: &dyn HostSession) -> Result<Arc<Self>> {
        Ok(host
            .config()
            .get_extension()
            .ok_or_else(errors::not_installed)?)
    }

    /// The settings as they are now; a statement keeps them from start to end.
    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    pub fn change_settings<T>(&self, change: impl FnOnce(&mut Settings) -> T) -> T {
        let mut settings = self.settings.lock();
        let outcome = change(Arc::make_mut(&mut settings));
        if !self.limits.fixes_stores {
            self.warehouse.configure_stores(settings.store_options());
        }
        outcome
    }

    /// Changes DataFusion's own options, for the statements that follow.
    pub fn change_host_options(
        &self,
        change: impl FnOnce(&mut ConfigOptions) -> Result<()>,
    ) -> Result<()> {
        let host = self.host.upgrade().ok_or_else(errors::not_installed)?;
        change(host.write().config_mut().options_mut())
    }

    /// A copy of the host's context that uses `warehouse`. A statement run in it shares no cached
    /// catalog or log with this session.
    pub fn on_other_warehouse(&self, warehouse: Warehouse) -> Result<SessionContext> {
        let host = self.host.upgrade().ok_or_else(errors::not_installed)?;
        let mut state = host.read().clone();
        let session = Self {
            warehouse: Arc::new(warehouse),
            ..self.fork(Weak::new())
        };
        state.config_mut().set_extension(Arc::new(session));
        Ok(SessionContext::new_with_state(state))
    }

    /// Unsets `txnVersion` after an idempotent write, if `txnVersion.autoReset.enabled` is on.
    pub(crate) fn end_idempotent_write(&self, settings: &Settings) {
        if settings.is_on(TXN_AUTO_RESET) {
            self.change_settings(|settings| settings.reset(TXN_VERSION));
        }
    }

    pub fn current_schema(&self) -> MutexGuard<'_, CurrentSchema> {
        self.current_schema.lock()
    }

    /// The temporary views: the global ones, or the session's own.
    pub fn views(&self, is_global: bool) -> MutexGuard<'_, Views> {
        if is_global {
            self.global_views.lock()
        } else {
            self.views.lock()
        }
    }

    pub fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock()
    }

    pub fn functions(&self) -> MutexGuard<'_, Functions> {
        self.functions.lock()
    }

    /// The one that `BEGIN TRANSACTION` has opened.
    pub fn transaction(&self) -> MutexGuard<'_, Option<Arc<OpenTransaction>>> {
        self.transaction.lock()
    }

    pub fn warn(&self, warning: String) {
        tracing::warn!("{warning}");
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS {
            warnings.push(warning);
        }
    }

    /// Warns of a setting that has no effect. A variable is remembered instead, for a later warning
    /// if no statement reads it.
    pub fn note_set(&self, key: &str, effect: Effect) {
        match effect {
            Effect::Honoured => {}
            Effect::None => self.warn(format!("The setting {key} has no effect in Alluvium")),
            Effect::Variable => drop(self.unread.lock().insert(key.to_owned())),
        }
    }

    pub(crate) fn note_read(&self, key: &str) {
        self.unread.lock().remove(key);
    }

    pub fn warn_of_unread_variables(&self) {
        let unread = std::mem::take(&mut *self.unread.lock());
        for key in unread {
            self.warn(format!(
                "Nothing reads the key {key}: it is no setting of Alluvium, and no statement has \
                 used ${{{key}}}"
            ));
        }
    }

    /// Turns a failure into a warning, for work that must not fail its statement.
    pub fn warn_of<T>(&self, what: &str, outcome: Result<T>) {
        if let Err(error) = outcome {
            self.warn(format!("{what}: {}", error.shown()));
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }
}

impl OpenTransaction {
    /// The transaction that a statement under `config` joins.
    pub fn of(config: &SessionConfig) -> Option<Arc<Self>> {
        Self::of_block(config).or_else(|| config.get_extension::<Session>()?.transaction().clone())
    }
}

impl Transaction {
    /// For a statement that starts now under `config`. The default stays outside any open transaction.
    pub fn current(config: &SessionConfig) -> Self {
        Self::within(OpenTransaction::of(config))
    }
}
