//! What stays fixed while one statement is bound.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_exec::external;
use alluvium_log::{DeltaLog, Snapshot};
use alluvium_spark::{Binder, Environment, Parameters, parse_time_zone};
use alluvium_sql::{TableName, ast};
use chrono::Utc;
use datafusion::catalog::TableProvider;
use datafusion::common::{ParamValues, ScalarValue, TableReference};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use itertools::Itertools;
use parking_lot::Mutex;
use url::Url;

use super::LoadedRelations;
use crate::error::{Error, nearest};
use crate::host::LiveTable;
use crate::session::Session;
use crate::settings::Settings;
use crate::table::Table;
use crate::warehouse::{DEFAULT_CATALOG, DEFAULT_SCHEMA, TableId};

pub(crate) struct Context<'a> {
    pub state: &'a SessionState,
    pub session: Arc<Session>,
    pub settings: Arc<Settings>,
    pub env: Environment,
    snapshots: Mutex<HashMap<Url, Arc<Snapshot>>>,
    no_relations: LoadedRelations,
}

impl<'a> Context<'a> {
    pub fn new(state: &'a SessionState, params: ParamValues) -> Result<Self> {
        let session = Session::of(state)?;
        let settings = session.settings();
        let start = state.execution_props().query_execution_start_time;
        let env = Environment {
            time_zone: parse_time_zone(settings.time_zone())?,
            now: start.unwrap_or_else(Utc::now),
            catalog: DEFAULT_CATALOG.to_owned(),
            schema: DEFAULT_SCHEMA.to_owned(),
            user: user_name(),
            parameters: parameters(params),
        };
        Ok(Self {
            state,
            session,
            settings,
            env,
            snapshots: Mutex::default(),
            no_relations: LoadedRelations::default(),
        })
    }

    pub fn without_params(state: &'a SessionState) -> Result<Self> {
        Self::new(state, ParamValues::List(Vec::new()))
    }

    pub fn binder<'b>(&'b self, relations: &'b LoadedRelations) -> Binder<'b> {
        Binder::new(&self.env, relations, self.state)
    }

    /// A binder for expressions that may name no table.
    pub fn expr_binder(&self) -> Binder<'_> {
        self.binder(&self.no_relations)
    }

    pub fn constant(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        self.expr_binder().constant(expr)
    }

    /// The newest snapshot, and the same one each time that this statement asks.
    pub async fn latest(&self, log: &DeltaLog) -> Result<Arc<Snapshot>> {
        let url = log.location().url();
        if let Some(snapshot) = self.snapshots.lock().get(url) {
            return Ok(Arc::clone(snapshot));
        }
        let snapshot = log.latest().await.map_err(external)?;
        self.snapshots
            .lock()
            .insert(url.clone(), Arc::clone(&snapshot));
        Ok(snapshot)
    }

    /// The Delta table that a command acts on.
    pub async fn open(&self, name: &TableName) -> Result<Table> {
        if self.view(name).is_some() {
            return Err(Error::NotATable(name.to_string()).into());
        }
        let id = TableId::parse(name)?;
        let warehouse = &self.session.warehouse;
        let (log, managed) = match warehouse.entry(&id).await? {
            Some(entry) => (warehouse.log(&entry.location)?, entry.managed),
            None => match self.host_table(name).await? {
                Some(provider) => match provider.downcast_ref::<LiveTable>() {
                    Some(table) => (Arc::clone(table.log()), false),
                    None => return Err(Error::NotATable(name.to_string()).into()),
                },
                None => return Err(self.not_found(name).await),
            },
        };
        Ok(Table {
            id,
            managed,
            snapshot: self.latest(&log).await?,
            log,
        })
    }

    pub fn view(&self, name: &TableName) -> Option<Arc<alluvium_sql::CreateTempView>> {
        match name.0.as_slice() {
            [name] => self.session.views().get(&name.to_lowercase()).cloned(),
            _ => None,
        }
    }

    /// A table that the host registered, under the name as written or in lower case.
    pub async fn host_table(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let lowered: Vec<_> = name.0.iter().map(|part| part.to_lowercase()).collect();
        for parts in [&name.0, &lowered].into_iter().dedup() {
            let reference = match parts.as_slice() {
                [table] => TableReference::bare(table.as_str()),
                [schema, table] => TableReference::partial(schema.as_str(), table.as_str()),
                [catalog, schema, table] => {
                    TableReference::full(catalog.as_str(), schema.as_str(), table.as_str())
                }
                _ => break,
            };
            if let Ok(schema) = self.state.schema_for_ref(reference.clone())
                && let Some(table) = schema.table(reference.table()).await?
            {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    pub async fn not_found(&self, name: &TableName) -> DataFusionError {
        if let [format, _] = name.0.as_slice()
            && format.eq_ignore_ascii_case("parquet")
        {
            return Error::NotATable(name.to_string()).into();
        }
        let warehouse = &self.session.warehouse;
        let tables = warehouse.table_names(DEFAULT_CATALOG, DEFAULT_SCHEMA).await;
        let mut known = tables.unwrap_or_default();
        known.extend(self.session.views().keys().cloned());
        let wanted = name.0.last().map_or("", String::as_str);
        let nearest = nearest(wanted, known.iter().map(String::as_str));
        Error::table_not_found(name, nearest.as_deref())
    }
}

fn parameters(params: ParamValues) -> Parameters {
    let mut parameters = Parameters::default();
    match params {
        ParamValues::List(values) => {
            parameters.positional = values.into_iter().map(|param| param.value).collect();
        }
        ParamValues::Map(values) => {
            let named = values.into_iter().map(|(name, param)| (name, param.value));
            parameters.named = named.collect();
        }
    }
    parameters
}

fn user_name() -> String {
    let mut names = ["USER", "LOGNAME", "USERNAME"].into_iter();
    (names.find_map(|name| std::env::var(name).ok())).unwrap_or_else(|| "unknown".to_owned())
}
