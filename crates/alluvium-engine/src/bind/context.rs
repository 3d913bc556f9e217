//! The context in which one statement is bound: its settings, current schema and snapshots, and the
//! lookup of table names.

use super::live::without_live;
use crate::session::Views;
use alluvium_spark::Timings;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium_catalog::{Content, FileTable, Folder, QualifiedName, Routine, View};
use alluvium_error::bail;
use alluvium_exec::source_as;
use alluvium_log::{DeltaLog, Snapshot};
use alluvium_spark::{
    Binder, Collation, Environment, RecursionLimits, SqlFunction, parse_time_zone,
};
use alluvium_sql::{FileFormat, TableName, ast};
use alluvium_warehouse::settings::{ANSI, RECURSION_LEVELS, RECURSION_ROWS, Settings};
use alluvium_warehouse::{CurrentSchema, TableId};
use chrono::Utc;
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use parking_lot::Mutex;
use url::Url;

use super::paths::Paths;
use super::{GIVEN_ROWS, LoadedRelations, OuterNames, Request, Streams};
use crate::errors::nearest;
use crate::live::LiveTable;
use crate::plan::can_be_read_again;
use crate::session::{Session, TemporaryName};
use crate::table::Table;
use crate::transaction::Transaction;
use crate::transaction::user_name;
use crate::variables::Variables;
use crate::{Work, errors, live};

/// The settings, current schema and request under which a statement was issued. They are kept so
/// that binding it again after a conflict changes only the table versions.
#[derive(Clone)]
pub struct Meaning {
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

/// The schema, folder and settings under which a view or a function was defined.
pub struct Origin<'a> {
    pub catalog: &'a str,
    pub schema: &'a str,
    pub time_zone: &'a str,
    pub folder: Option<&'a String>,
    pub is_legacy: bool,
    pub collation: Option<&'a str>,
    /// The temporary views and tables that it can see, unless it can see all.
    pub temporaries: Option<&'a [String]>,
}

/// What a table name resolved to.
pub enum Found {
    Delta {
        id: TableId,
        managed: bool,
        log: Arc<DeltaLog>,
    },
    /// A catalog table of plain files, such as CSV.
    Files(QualifiedName, Folder, Box<FileTable>),
    /// A view and its catalog name, which is `None` for a temporary view.
    View(Option<QualifiedName>, Arc<View>),
    /// Plain files named by path, as in ``csv.`/data/in` ``.
    Path(FileFormat, String),
    /// A table that the host application registered with DataFusion.
    Host(Arc<dyn TableProvider>),
}

/// Which temporary objects a name may stand for.
#[derive(Clone)]
enum Sight {
    /// The session's, and the host's tables.
    Session,
    /// In a stored query, only the copies of temporary views that were stored with it.
    Stored(Arc<Views>),
}

/// A function as the catalog has it, and as the binder takes it.
type ParsedFunction = (Arc<Routine>, Arc<SqlFunction>);

/// What a statement has read, directly or through views.
#[derive(Default)]
struct Seen {
    /// The permanent views by fully qualified name, and stored copies of temporary ones by their own.
    views: Mutex<BTreeMap<String, Arc<View>>>,
    /// The SQL functions, by fully qualified name, or by their own if they are temporary.
    functions: Mutex<BTreeMap<String, ParsedFunction>>,
    has_one_shot_input: AtomicBool,
}

/// Resolves the names of one statement. Every reference to a table's latest version gets the same
/// snapshot.
#[derive(Clone)]
pub struct Context<'a> {
    pub state: &'a SessionState,
    pub session: Arc<Session>,
    pub settings: Arc<Settings>,
    pub current: CurrentSchema,
    pub env: Environment,
    pub paths: Arc<Paths>,
    /// Set while the query of a streaming table is bound.
    pub streams: Option<Arc<dyn Streams>>,
    pub variables: Variables,
    /// As in [`Request::depth`].
    pub depth: usize,
    given_rows: Option<LogicalPlan>,
    sight: Sight,
    /// As in [`Origin::temporaries`].
    temporaries: Option<Arc<[String]>>,
    /// Whether `live.name` stands for `name`, as in Delta Live Tables.
    pub means_live: bool,
    transaction: Arc<Transaction>,
    seen: Arc<Seen>,
    no_relations: Arc<LoadedRelations>,
}

impl<'a> Context<'a> {
    pub fn new(
        state: &'a SessionState,
        meaning: Meaning,
        transaction: Arc<Transaction>,
    ) -> Result<Self> {
        let Meaning {
            settings,
            current,
            request,
        } = meaning;
        // Each statement of a block starts at a time of its own.
        let start = state
            .execution_props()
            .query_execution_start_time
            .filter(|_| request.is_outermost());
        let limit = |key, default| settings.count(key).map_or(default, |count| count as usize);
        let RecursionLimits { levels, rows } = RecursionLimits::default();
        let session = Session::of(state)?;
        let mut parameters = request.parameters;
        for (name, value) in settings.given.iter().chain(&settings.widgets) {
            parameters
                .named
                .entry(name.clone())
                .or_insert_with(|| value.as_str().into());
        }
        let env = Environment {
            time_zone: parse_time_zone(settings.time_zone())?,
            now: start.unwrap_or_else(Utc::now),
            catalog: current.catalog.clone(),
            schema: current.schema.clone(),
            user: user_name(),
            parameters,
            is_legacy: !settings.is_on(ANSI),
            collation: None,
            recursion: RecursionLimits {
                levels: limit(RECURSION_LEVELS, levels),
                rows: limit(RECURSION_ROWS, rows),
            },
            timings: Timings::default(),
        };
        Ok(Self {
            state,
            variables: Variables(
                [Arc::clone(&session.variables)]
                    .into_iter()
                    .chain(request.locals)
                    .collect(),
            ),
            depth: request.depth,
            session,
            settings,
            current,
            env,
            paths: Arc::default(),
            streams: None,
            given_rows: request.rows,
            sight: Sight::Session,
            temporaries: None,
            means_live: false,
            transaction,
            seen: Arc::default(),
            no_relations: Arc::default(),
        })
    }

    pub fn without_params(state: &'a SessionState) -> Result<Self> {
        Self::new(
            state,
            Meaning::of(&*Session::of(state)?, Request::default())?,
            Arc::default(),
        )
    }

    /// This context, as a part of the transaction that is open under its state, if there is one.
    pub fn in_current_transaction(self) -> Self {
        Self {
            transaction: Arc::new(Transaction::current(self.state.config())),
            ..self
        }
    }

    /// The context for a stored query, such as that of a materialized view. It has its own
    /// transaction, and `views` are all the temporary objects that it sees. Relative paths are resolved against `folder`.
    pub fn lasting(&self, current: CurrentSchema, folder: Option<&String>, views: Views) -> Self {
        Self {
            current,
            paths: Paths::starting_in(folder),
            sight: Sight::Stored(Arc::new(views)),
            temporaries: None,
            variables: Variables::default(),
            transaction: Arc::default(),
            seen: Arc::default(),
            ..self.clone()
        }
    }

    /// The context for the query of a view or the body of a function.
    pub fn within(&self, origin: Origin, is_temporary: bool) -> Result<Self> {
        let current = CurrentSchema {
            catalog: origin.catalog.to_owned(),
            schema: origin.schema.to_owned(),
        };
        let env = Environment {
            time_zone: parse_time_zone(origin.time_zone)?,
            is_legacy: origin.is_legacy,
            collation: origin.collation.map(Collation::named).transpose()?,
            parameters: Default::default(),
            ..self.env.clone()
        };
        Ok(Self {
            current,
            env,
            paths: Paths::starting_in(origin.folder),
            streams: None,
            variables: Variables(Vec::from_iter(
                (is_temporary && self.sees_session()).then(|| Arc::clone(&self.session.variables)),
            )),
            sight: if is_temporary {
                self.sight.clone()
            } else {
                Sight::Stored(Arc::default())
            },
            means_live: false,
            temporaries: origin.temporaries.filter(|_| is_temporary).map(Arc::from),
            ..self.clone()
        })
    }

    pub fn binder<'b>(&'b self, relations: &'b LoadedRelations) -> Binder<'b> {
        Binder::new(&self.env, relations, self.state)
    }

    /// A binder that also knows the common table expressions of a command's leading `WITH` clause.
    pub fn binder_with<'b>(
        &'b self,
        relations: &'b LoadedRelations,
        with: Option<&ast::With>,
    ) -> Result<Binder<'b>> {
        let mut binder = self.binder(relations);
        if let Some(with) = with {
            binder.add_ctes(with, |name| relations.is_reused(name))?;
        }
        Ok(binder)
    }

    /// A binder for expressions that a table stores, which can use no other table, variable or SQL
    /// function.
    pub fn expr_binder(&self) -> Binder<'_> {
        self.binder(&self.no_relations)
    }

    pub fn constant(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        self.binder(&LoadedRelations::none(self)).constant(expr)
    }

    /// The table's latest snapshot. Later calls in the same statement return the same snapshot.
    pub async fn latest(&self, log: &DeltaLog) -> Result<Arc<Snapshot>> {
        self.transaction.snapshot(log).await
    }

    /// The snapshots that [`latest`](Self::latest) has given.
    pub fn snapshots(&self) -> HashMap<Url, Arc<Snapshot>> {
        self.transaction.snapshots()
    }

    /// The permanent views, and the stored copies of temporary ones, that were resolved so far.
    pub fn views(&self) -> BTreeMap<String, Arc<View>> {
        self.seen.views.lock().clone()
    }

    /// The SQL functions resolved so far, by name.
    pub fn functions(&self) -> BTreeMap<String, Arc<Routine>> {
        let seen = self.seen.functions.lock();
        seen.iter()
            .map(|(name, (routine, _))| (name.clone(), Arc::clone(routine)))
            .collect()
    }

    /// The function `name`, which `load` prepares the first time that a statement calls it.
    pub(super) async fn function_once(
        &self,
        name: &str,
        routine: &Arc<Routine>,
        load: Work<'_, SqlFunction>,
    ) -> Result<Arc<SqlFunction>> {
        if let Some((_, function)) = self.seen.functions.lock().get(name) {
            return Ok(Arc::clone(function));
        }
        let function = Arc::new(load.await?);
        self.seen.functions.lock().insert(
            name.to_owned(),
            (Arc::clone(routine), Arc::clone(&function)),
        );
        Ok(function)
    }

    /// False in a stored query, such as that of a permanent view.
    pub fn sees_session(&self) -> bool {
        matches!(self.sight, Sight::Session)
    }

    /// The plan in [`Request::rows`], if `name` is [`GIVEN_ROWS`]. The Delta tables that it scans
    /// are pinned to this statement's snapshots, so that a write detects a concurrent change to its
    /// input.
    pub(crate) async fn given_rows(&self, name: &TableName) -> Result<Option<LogicalPlan>> {
        let Some(rows) = self.given_rows.as_ref().filter(|_| name.0 == [GIVEN_ROWS]) else {
            return Ok(None);
        };
        if !can_be_read_again(rows)? {
            self.note_one_shot_input();
        }
        live::pin(rows, &self.transaction).await.map(Some)
    }

    /// Records that the statement reads an input that cannot be read twice, such as a stream. The
    /// statement is then not retried after a conflict.
    pub fn note_one_shot_input(&self) {
        self.seen.has_one_shot_input.store(true, Ordering::Relaxed);
        if let Some(open) = self.transaction.open() {
            open.note_lasting_effect();
        }
    }

    pub(crate) fn has_one_shot_input(&self) -> bool {
        self.seen.has_one_shot_input.load(Ordering::Relaxed)
    }

    /// Resolves `name`, trying in turn: temporary views and tables, paths, the catalog, and the host's tables.
    pub async fn find(&self, name: &TableName) -> Result<Found> {
        let name = &if self.means_live {
            without_live(name)
        } else {
            name.clone()
        };
        if let Some(view) = self.view_in_sight(name) {
            return Ok(Found::View(None, view));
        }
        if let [format, path] = name.0.as_slice()
            && let Some(format) = FileFormat::named(format)
            && !self.is_in_schema(name).await?
        {
            return Ok(Found::Path(format, path.clone()));
        }
        let warehouse = &self.session.warehouse;
        if let Some(Folder { location, managed }) =
            self.temporary_table(name).filter(|_| self.sees_session())
        {
            return Ok(Found::Delta {
                log: warehouse.log(&location)?,
                id: TableId::Path(location),
                managed,
            });
        }
        let id = self.table_id(name).await?;
        Ok(match (warehouse.content(&id).await?, id) {
            (Some(Content::Delta(folder)), id) => {
                if let Some(open) = self.transaction.open() {
                    open.check_same_table(&id, &folder.location)?;
                }
                Found::Delta {
                    id,
                    managed: folder.managed,
                    log: warehouse.log(&folder.location)?,
                }
            }
            (Some(Content::Files(folder, table)), TableId::Named(name)) => {
                Found::Files(name, folder, table)
            }
            (Some(Content::View(view)), TableId::Named(name)) => {
                let view = Arc::from(view);
                self.seen
                    .views
                    .lock()
                    .insert(name.to_string(), Arc::clone(&view));
                Found::View(Some(name), view)
            }
            (_, id) => match self.host_table(name).await? {
                Some(provider) if self.sees_session() => {
                    match source_as::<LiveTable>(&provider_as_source(Arc::clone(&provider))) {
                        Some(table) => Found::Delta {
                            id,
                            managed: false,
                            log: Arc::clone(table.log()),
                        },
                        None => Found::Host(provider),
                    }
                }
                None if !self.is_temporary(name) => {
                    return Err(self.not_found(name).await);
                }
                _ => bail!(
                    INVALID_TEMP_OBJ_REFERENCE,
                    "a lasting view or function cannot read {name}, which ends with the session"
                ),
            },
        })
    }

    /// Whether `name` is that of a table in a schema that is called like a format, such as `text`.
    async fn is_in_schema(&self, name: &TableName) -> Result<bool> {
        let is_path = name.0[1].contains(['/', '.']);
        Ok(!is_path
            && self
                .session
                .warehouse
                .content(&self.current.table(name)?)
                .await?
                .is_some())
    }

    /// Opens the Delta table that a command acts on. Fails for a view or any other kind of table.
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
        let TemporaryName { is_global, name } = TemporaryName::of(name)?;
        let view = self.session.views(is_global).get(&name).cloned();
        view.filter(|_| is_global || self.sees_temporary(&name))
    }

    fn view_in_sight(&self, name: &TableName) -> Option<Arc<View>> {
        let Sight::Stored(views) = &self.sight else {
            return self.temporary_view(name);
        };
        let TemporaryName { is_global, name } = TemporaryName::of(name)?;
        let view = views
            .get(&name)
            .filter(|_| !is_global && self.sees_temporary(&name))?;
        self.seen.views.lock().insert(name, Arc::clone(view));
        Some(Arc::clone(view))
    }

    pub fn temporary_table(&self, name: &TableName) -> Option<Folder> {
        let [name] = name.0.as_slice() else {
            return None;
        };
        let name = Some(name.to_lowercase()).filter(|name| self.sees_temporary(name))?;
        self.session.tables().get(&name).map(|table| table.folder())
    }

    fn sees_temporary(&self, name: &String) -> bool {
        self.temporaries
            .as_ref()
            .is_none_or(|names| names.contains(name))
    }

    pub fn is_temporary(&self, name: &TableName) -> bool {
        self.temporary_view(name).is_some() || self.temporary_table(name).is_some()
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
            if let Some(table) = OuterNames::of(self.state)?
                .resolver()
                .host_table(self.state, reference)
                .await?
            {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    async fn not_found(&self, name: &TableName) -> DataFusionError {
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
        known.extend(self.session.views(false).keys().cloned());
        let wanted = name.0.last().map_or("", String::as_str);
        let nearest = nearest(wanted, known.iter().map(String::as_str));
        errors::table_not_found(name, nearest.as_deref())
    }
}
