//! What stays fixed while one statement is bound.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium_catalog::{Content, FileTable, Folder, QualifiedName, View};
use alluvium_error::bail;
use alluvium_log::{DeltaLog, Snapshot};
use alluvium_spark::{Binder, Environment, parse_time_zone};
use alluvium_sql::{FileFormat, TableName, ast};
use chrono::Utc;
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use parking_lot::Mutex;
use url::Url;

use super::{GIVEN_ROWS, LoadedRelations, Request};
use crate::errors;
use crate::errors::nearest;
use crate::host::{self, LiveTable};
use crate::plan::can_be_read_again;
use crate::session::Session;
use crate::settings::Settings;
use crate::stream::Inputs;
use crate::table::Table;
use crate::warehouse::{CurrentSchema, PATH_SCHEMA, TableId, folder_url, path_url};

/// All that gives a statement's text its meaning, apart from the tables.
#[derive(Clone)]
pub(crate) struct Meaning {
    settings: Arc<Settings>,
    current: CurrentSchema,
    pub request: Request,
}

impl Meaning {
    pub fn of(session: &Session, request: Request) -> Result<Self> {
        Ok(Self {
            settings: request.over(session.settings())?,
            current: (request.current.clone()).unwrap_or_else(|| session.current_schema().clone()),
            request,
        })
    }
}

/// What a name stands for.
pub(crate) enum Found {
    Delta {
        id: TableId,
        managed: bool,
        log: Arc<DeltaLog>,
    },
    Files(QualifiedName, Folder, Box<FileTable>),
    /// A temporary one has no name in the catalog.
    View(Option<QualifiedName>, Arc<View>),
    Path(FileFormat, String),
    Host(Arc<dyn TableProvider>),
}

/// What a statement has read, through views too.
#[derive(Default)]
struct Seen {
    snapshots: Mutex<HashMap<Url, Arc<Snapshot>>>,
    has_one_shot_input: AtomicBool,
}

/// Where relative paths start.
#[derive(Default)]
pub(crate) struct Paths {
    /// The URL of the folder that a stored query was defined in. Without it, the current one.
    settled: Option<String>,
    has_used_current_folder: AtomicBool,
}

impl Paths {
    fn starting_in(settled: Option<&String>) -> Arc<Self> {
        Arc::new(Self {
            settled: settled.cloned(),
            ..Self::default()
        })
    }

    /// The URL of a path as users write it.
    pub fn url(&self, path: &str) -> Result<Url> {
        if self.depends_on_current_folder(path) {
            self.has_used_current_folder.store(true, Ordering::Relaxed);
        }
        let Some(folder) = self.settled.as_ref().filter(|_| TableId::is_relative(path)) else {
            return folder_url(path);
        };
        let local = folder_url(folder)?.to_file_path();
        let local = local.map_err(|()| errors::invalid_path(folder, "it is no local folder"))?;
        path_url(&local.join(path))
    }

    pub fn depends_on_current_folder(&self, path: &str) -> bool {
        self.settled.is_none() && TableId::is_relative(path)
    }

    /// The current folder's URL, if some path has started there.
    pub fn used_current_folder(&self) -> Result<Option<String>> {
        let is_used = self.has_used_current_folder.load(Ordering::Relaxed);
        is_used
            .then(|| folder_url(".").map(String::from))
            .transpose()
    }
}

#[derive(Clone)]
pub(crate) struct Context<'a> {
    pub state: &'a SessionState,
    pub session: Arc<Session>,
    pub settings: Arc<Settings>,
    pub current: CurrentSchema,
    pub env: Environment,
    pub paths: Arc<Paths>,
    /// Set while the query of a streaming table is bound.
    pub streams: Option<Arc<Inputs>>,
    given_rows: Option<LogicalPlan>,
    /// A lasting view sees neither temporary views nor the host's tables.
    sees_session: bool,
    seen: Arc<Seen>,
    no_relations: Arc<LoadedRelations>,
}

impl<'a> Context<'a> {
    pub fn new(state: &'a SessionState, meaning: Meaning) -> Result<Self> {
        let Meaning {
            settings,
            current,
            request,
        } = meaning;
        let start = state.execution_props().query_execution_start_time;
        let env = Environment {
            time_zone: parse_time_zone(settings.time_zone())?,
            now: start.unwrap_or_else(Utc::now),
            catalog: current.catalog.clone(),
            schema: current.schema.clone(),
            user: user_name(),
            parameters: request.parameters,
        };
        Ok(Self {
            state,
            session: Session::of(state)?,
            settings,
            current,
            env,
            paths: Arc::default(),
            streams: None,
            given_rows: request.rows,
            sees_session: true,
            seen: Arc::default(),
            no_relations: Arc::default(),
        })
    }

    pub fn without_params(state: &'a SessionState) -> Result<Self> {
        Self::new(
            state,
            Meaning::of(&*Session::of(state)?, Request::default())?,
        )
    }

    /// The context of a query that the catalog keeps, with nothing read yet.
    pub fn lasting(&self, current: CurrentSchema, folder: Option<&String>) -> Self {
        Self {
            current,
            paths: Paths::starting_in(folder),
            sees_session: false,
            seen: Arc::default(),
            ..self.clone()
        }
    }

    /// The context of a view's own query.
    pub fn within(&self, view: &View, is_temporary: bool) -> Self {
        let current = CurrentSchema {
            catalog: view.catalog.clone(),
            schema: view.schema.clone(),
        };
        Self {
            current,
            paths: Paths::starting_in(view.folder.as_ref()),
            streams: None,
            sees_session: is_temporary,
            ..self.clone()
        }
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
        if let Some(snapshot) = self.seen.snapshots.lock().get(url) {
            return Ok(Arc::clone(snapshot));
        }
        let snapshot = log.latest().await?;
        self.seen
            .snapshots
            .lock()
            .insert(url.clone(), Arc::clone(&snapshot));
        Ok(snapshot)
    }

    /// The snapshots that [`latest`](Self::latest) has given.
    pub fn snapshots(&self) -> HashMap<Url, Arc<Snapshot>> {
        self.seen.snapshots.lock().clone()
    }

    /// The request's rows, if `name` stands for them. The tables that they read are fixed at the
    /// versions that this statement sees, so that a write notices a change to its own input.
    pub async fn given_rows(&self, name: &TableName) -> Result<Option<LogicalPlan>> {
        let Some(rows) = self.given_rows.as_ref().filter(|_| name.0 == [GIVEN_ROWS]) else {
            return Ok(None);
        };
        if !can_be_read_again(rows)? {
            self.note_one_shot_input();
        }
        let mut snapshots = self.snapshots();
        let rows = host::pin_to(rows, &mut snapshots).await?;
        self.seen.snapshots.lock().extend(snapshots);
        Ok(Some(rows))
    }

    pub fn note_one_shot_input(&self) {
        self.seen.has_one_shot_input.store(true, Ordering::Relaxed);
    }

    pub fn has_one_shot_input(&self) -> bool {
        self.seen.has_one_shot_input.load(Ordering::Relaxed)
    }

    pub async fn find(&self, name: &TableName) -> Result<Found> {
        if let Some(view) = self.temporary_view(name).filter(|_| self.sees_session) {
            return Ok(Found::View(None, view));
        }
        if let [format, path] = name.0.as_slice()
            && let Some(format) = FileFormat::named(format)
        {
            return Ok(Found::Path(format, path.clone()));
        }
        let id = match name.0.as_slice() {
            [schema, path] if schema.eq_ignore_ascii_case(PATH_SCHEMA) => {
                TableId::Path(self.paths.url(path)?)
            }
            _ => self.current.table(name)?,
        };
        let warehouse = &self.session.warehouse;
        Ok(match (warehouse.content(&id).await?, id) {
            (Some(Content::Delta(folder)), id) => Found::Delta {
                id,
                managed: folder.managed,
                log: warehouse.log(&folder.location)?,
            },
            (Some(Content::Files(folder, table)), TableId::Named(name)) => {
                Found::Files(name, folder, table)
            }
            (Some(Content::View(view)), TableId::Named(name)) => {
                Found::View(Some(name), view.into())
            }
            (_, id) => match self.host_table(name).await? {
                Some(provider) if self.sees_session => match provider.downcast_ref::<LiveTable>() {
                    Some(table) => Found::Delta {
                        id,
                        managed: false,
                        log: Arc::clone(table.log()),
                    },
                    None => Found::Host(provider),
                },
                None if self.temporary_view(name).is_none() => {
                    return Err(self.not_found(name).await);
                }
                _ => bail!(
                    INVALID_TEMP_OBJ_REFERENCE,
                    "a lasting view cannot read {name}, which ends with the session"
                ),
            },
        })
    }

    /// The Delta table that a command acts on.
    pub async fn open(&self, name: &TableName) -> Result<Table> {
        self.open_found(name, self.find(name).await?).await
    }

    pub async fn open_found(&self, name: &TableName, found: Found) -> Result<Table> {
        match found {
            Found::Delta { id, managed, log } => Ok(Table {
                id,
                managed,
                snapshot: self.latest(&log).await?,
                log,
            }),
            Found::Files(..) | Found::Path(..) => Err(errors::plain_files(name).into()),
            Found::View(..) | Found::Host(_) => Err(errors::not_a_table(name).into()),
        }
    }

    pub fn temporary_view(&self, name: &TableName) -> Option<Arc<View>> {
        match name.0.as_slice() {
            [name] => self.session.views().get(&name.to_lowercase()).cloned(),
            _ => None,
        }
    }

    /// A table that the host registered, under the name as written or in lower case.
    async fn host_table(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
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
                && let Some(table) = host::own_part(&schema).table(reference.table()).await?
            {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    async fn not_found(&self, name: &TableName) -> DataFusionError {
        const OTHER_FORMATS: [&str; 5] = ["avro", "binaryfile", "orc", "text", "xml"];
        if let [format, path] = name.0.as_slice()
            && OTHER_FORMATS.contains(&format.to_lowercase().as_str())
            && path.contains(['/', '.'])
        {
            return errors::unsupported(format!("The file format {format}"));
        }
        let entries = self
            .session
            .warehouse
            .entries(&self.current.namespace(None))
            .await;
        let mut known: Vec<_> = entries
            .into_iter()
            .flatten()
            .map(|entry| entry.name.table)
            .collect();
        known.extend(self.session.views().keys().cloned());
        let wanted = name.0.last().map_or("", String::as_str);
        let nearest = nearest(wanted, known.iter().map(String::as_str));
        errors::table_not_found(name, nearest.as_deref())
    }
}

pub(crate) fn user_name() -> String {
    let mut names = ["USER", "LOGNAME", "USERNAME"].into_iter();
    (names.find_map(|name| std::env::var(name).ok())).unwrap_or_else(|| "unknown".to_owned())
}
