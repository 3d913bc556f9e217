//! Loading the relations in a statement's `FROM` clauses. Loading is async and the binder is not,
//! so all are loaded before binding starts.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use alluvium_error::{Class, Classified, bail, class};
use alluvium_exec::Source;
use alluvium_exec::scan::{DeltaScan, METADATA_COLUMN};
use alluvium_log::Snapshot;
use alluvium_spark::{Relation, Relations, SqlFunction, is_built_in, same_name};
use alluvium_sql::ast::{self, TableFactor, Visit, Visitor};
use alluvium_sql::trees::PIPE;
use alluvium_sql::{Properties, Statement, TableName, TimeTravel, stream_options};
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::{Context, Found, OuterNames, files, routines, table_functions, time_travel, views};
use crate::plan::can_be_read_again;
use crate::variables::Variables;
use crate::{errors, table};

const NO_TABLE: Class = class::DELTA_MISSING_DELTA_TABLE;

/// The identity of a table reference: everything but its alias and `TABLESAMPLE`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Reference {
    name: TableName,
    version: Option<ast::TableVersion>,
    args: Option<ast::TableFunctionArgs>,
    stream: Option<Properties>,
}

impl Reference {
    fn of(factor: &TableFactor) -> Option<Self> {
        match factor {
            TableFactor::Table {
                name,
                version,
                args,
                ..
            } => Some(Self {
                name: name.into(),
                version: version.clone(),
                args: args.clone(),
                stream: stream_options(factor),
            }),
            _ => None,
        }
    }
}

#[derive(Default)]
struct References {
    found: HashMap<Reference, Option<TimeTravel>>,
    /// The name in each reference, including repeats.
    names: Vec<TableName>,
    /// The functions that are not built in, apart from those in `found`.
    functions: HashSet<TableName>,
}

impl Visitor for References {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Function { name, .. } = factor {
            self.add_function(name);
        }
        let is_known = match factor {
            TableFactor::Table {
                name,
                args: Some(_),
                ..
            } => is_built_in(name),
            TableFactor::Table { name, .. } => name.0[0]
                .as_ident()
                .is_some_and(|name| name.value.starts_with(PIPE)),
            _ => false,
        };
        if let Some(reference) = Reference::of(factor).filter(|_| !is_known) {
            self.names.push(reference.name.clone());
            self.found.insert(reference, TimeTravel::of(factor));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::Function(call) = expr {
            self.add_function(&call.name);
        }
        ControlFlow::Continue(())
    }
}

impl References {
    fn add_function(&mut self, name: &ast::ObjectName) {
        if !is_built_in(name) {
            self.functions.insert(name.into());
        }
    }
}

type Loaded<T> = Result<T, Arc<DataFusionError>>;

/// A SQL function, and whether it reads a table.
type LoadedFunction = (Arc<SqlFunction>, bool);

/// The relations that a statement refers to. A failure to load one is stored, and raised only if
/// the binder asks for that relation, since the name may turn out to be a CTE's.
#[derive(Default)]
pub struct LoadedRelations {
    loaded: HashMap<Reference, Loaded<Relation>>,
    names: Vec<TableName>,
    functions: HashMap<TableName, Loaded<Option<LoadedFunction>>>,
    variables: Variables,
}

impl LoadedRelations {
    /// Adds relations, each under an unqualified name.
    pub fn with<const N: usize>(mut self, relations: [(&str, Relation); N]) -> Result<Self> {
        let named = |(name, relation): (&str, Relation)| {
            let plan = LogicalPlanBuilder::from(relation.plan)
                .alias(TableReference::bare(name))?
                .build()?;
            let reference = Reference {
                name: TableName(vec![name.to_owned()]),
                version: None,
                args: None,
                stream: None,
            };
            Ok((reference, Ok(Relation { plan, ..relation })))
        };
        let loaded = relations.into_iter().map(named).collect::<Result<_>>()?;
        self.loaded.extend::<Vec<_>>(loaded);
        Ok(self)
    }

    /// No relations and no SQL functions, but the variables.
    pub fn none(context: &Context) -> Self {
        Self {
            variables: context.variables.clone(),
            ..Self::default()
        }
    }

    /// Whether a table, a view or a file was found, or a function that reads one.
    pub(super) fn reads_data(&self) -> bool {
        self.loaded.values().any(Result::is_ok)
            || self
                .functions
                .values()
                .any(|found| matches!(found, Ok(Some((_, true)))))
    }

    /// Whether the statement refers to the unqualified `name` more than once.
    pub fn is_reused(&self, name: &str) -> bool {
        let is_use = |used: &&TableName| matches!(&used.0[..], [own] if same_name(own, name));
        self.names.iter().filter(is_use).count() > 1
    }

    pub(crate) async fn of_statement(context: &Context<'_>, statement: &Statement) -> Self {
        let mut references = References::default();
        // The query of `CREATE VIEW` is loaded separately, in the view's own context.
        if !matches!(statement, Statement::CreateView(_)) {
            statement.walk(&mut references);
        }
        Self::load(context, references, &[]).await
    }

    /// Loads the relations of `query`. `open_views` names the views that are being expanded,
    /// outermost first, so that cycles are detected.
    pub async fn of_query(
        context: &Context<'_>,
        query: &ast::Query,
        open_views: &[String],
    ) -> Self {
        let mut references = References::default();
        let _ = query.visit(&mut references);
        Self::load(context, references, open_views).await
    }

    /// Like [`Self::of_query`], for expressions.
    pub async fn of_exprs(
        context: &Context<'_>,
        exprs: &[&ast::Expr],
        open_views: &[String],
    ) -> Self {
        let mut references = References::default();
        let _ = exprs
            .iter()
            .try_for_each(|expr| expr.visit(&mut references));
        Self::load(context, references, open_views).await
    }

    fn load<'a>(
        context: &'a Context<'a>,
        references: References,
        open_views: &'a [String],
    ) -> BoxFuture<'a, Self> {
        async move {
            let (mut all, mut functions) = (
                Self {
                    names: references.names,
                    ..Self::none(context)
                },
                references.functions,
            );
            for (reference, relation) in load_all(context, references.found, open_views).await {
                if relation
                    .as_ref()
                    .is_err_and(|error| error.is(class::UNRESOLVABLE_TABLE_VALUED_FUNCTION))
                {
                    functions.insert(reference.name.clone());
                }
                all.loaded.insert(reference, relation.map_err(Arc::new));
            }
            for name in functions {
                let function = routines::function(context, &name, open_views).await;
                all.functions.insert(name, function.map_err(Arc::new));
            }
            all
        }
        .boxed()
    }
}

impl Relations for LoadedRelations {
    fn function(&self, name: &TableName) -> Result<Option<Arc<SqlFunction>>> {
        match self.functions.get(name) {
            Some(Ok(found)) => Ok(found.as_ref().map(|(function, _)| Arc::clone(function))),
            Some(Err(error)) => Err(DataFusionError::Shared(Arc::clone(error))),
            None => Ok(None),
        }
    }

    fn variable(&self, path: &[&str]) -> Option<(ScalarValue, usize)> {
        (1..=path.len().min(3))
            .rev()
            .find_map(|length| Some((self.variables.find(&path[..length])?.1.value, length)))
    }

    fn resolve(&self, factor: &TableFactor) -> Result<Relation> {
        match Reference::of(factor).and_then(|reference| self.loaded.get(&reference)) {
            Some(Ok(relation)) => Ok(relation.clone()),
            Some(Err(error)) => Err(DataFusionError::Shared(Arc::clone(error))),
            None => Err(errors::unsupported(format!(
                "Reading {factor} in this place"
            ))),
        }
    }
}

/// Loads tables and views side by side, so that their round trips overlap. Streams and table
/// functions, which may list and sample many files, take turns.
async fn load_all(
    context: &Context<'_>,
    references: HashMap<Reference, Option<TimeTravel>>,
    open_views: &[String],
) -> Vec<(Reference, Result<Relation>)> {
    let (mut side_by_side, mut loaded) = (Vec::new(), Vec::new());
    for (reference, travel) in references {
        let is_plain = reference.args.is_none() && reference.stream.is_none();
        let loading = Box::pin(async move {
            let relation = load(context, &reference, travel.as_ref(), open_views).await;
            (reference, relation)
        });
        match is_plain {
            true => side_by_side.push(loading),
            false => loaded.push(loading.await),
        }
    }
    loaded.extend(join_all(side_by_side).await);
    loaded
}

async fn load(
    context: &Context<'_>,
    reference: &Reference,
    travel: Option<&TimeTravel>,
    open_views: &[String],
) -> Result<Relation> {
    let name = &reference.name;
    let computed = match &reference.args {
        args if let Some(options) = &reference.stream => {
            let inputs = context
                .streams
                .as_ref()
                .ok_or_else(errors::stream_elsewhere)?;
            Some(
                inputs
                    .relation(context, name, args.as_ref(), options, open_views)
                    .await?,
            )
        }
        Some(args) => Some(table_functions::call(context, name, args).await?),
        None => match context.given_rows(name).await? {
            Some(rows) => Some(plain(rows)),
            None => OuterNames::of(context.state)?
                .resolver()
                .report(context, name, None)
                .await?
                .map(plain),
        },
    };
    let mut relation = match computed {
        Some(_) if travel.is_some() => {
            return Err(errors::time_travel_on_other(name).into());
        }
        Some(relation) => relation,
        None => relation_of(context, name, context.find(name).await?, travel, open_views).await?,
    };
    let qualifier = TableReference::bare(name.0.last().map_or("", String::as_str));
    relation.plan = LogicalPlanBuilder::from(relation.plan)
        .alias(qualifier)?
        .build()?;
    Ok(relation)
}

/// The relation for a resolved name, at the version `travel` if one is given.
pub async fn relation_of(
    context: &Context<'_>,
    name: &TableName,
    found: Found,
    travel: Option<&TimeTravel>,
    open_views: &[String],
) -> Result<Relation> {
    match found {
        Found::Delta { id, log, .. } => {
            let snapshot = match time_travel::snapshot(context, &log, travel).await {
                Err(error) if travel.is_none() && error.is(NO_TABLE) => {
                    time_travel::by_path_suffix(context, name)
                        .await?
                        .ok_or(error)?
                }
                found => found?,
            };
            if snapshot.table().schema().fields.is_empty() {
                bail!(
                    DELTA_READ_TABLE_WITHOUT_COLUMNS,
                    "{name} has no columns yet; fill it by COPY INTO with COPY_OPTIONS ('mergeSchema' = 'true')"
                );
            }
            delta_relation(&id.to_string(), snapshot)
        }
        _ if travel.is_some() => Err(errors::time_travel_on_other(name).into()),
        Found::Files(name, folder, table) => files::of_table(context, &name, &folder, &table).await,
        Found::Path(format, path) => files::of_path(context, format, &path).await,
        Found::View(Some(lasting), view) => {
            views::expand(context, &lasting.to_string(), &view, false, open_views)
                .await
                .map(plain)
        }
        Found::View(None, view) => {
            views::expand(context, &name.to_string(), &view, true, open_views)
                .await
                .map(plain)
        }
        Found::Host(provider) => {
            let relation = scan(name.to_string(), provider)?;
            if !can_be_read_again(&relation.plan)? {
                context.note_one_shot_input();
            }
            Ok(relation)
        }
    }
}

/// A scan of `snapshot`, with `_metadata` as a hidden column unless the table has its own.
pub fn delta_relation(name: &str, snapshot: Arc<Snapshot>) -> Result<Relation> {
    let provider = DeltaScan::new(Arc::clone(&snapshot)).with_metadata_column();
    let has_own_column = table::column_index(snapshot.table(), METADATA_COLUMN).is_some();
    // DataFusion tells scans apart by name alone, so two versions must not share one.
    let own_changes = if snapshot.has_uncommitted() { "+" } else { "" };
    let rows = table::scan(
        format!("{name}@v{}{own_changes}", snapshot.version()),
        provider.into_provider(),
    )?;
    Ok(Relation {
        plan: table::mark_columns(rows, snapshot.table())?.build()?,
        hidden: Vec::from_iter((!has_own_column).then(|| METADATA_COLUMN.to_owned())),
    })
}

pub(super) fn scan(name: String, provider: Arc<dyn TableProvider>) -> Result<Relation> {
    table::scan(name, provider)?.build().map(plain)
}

/// A relation without hidden columns.
pub fn plain(plan: LogicalPlan) -> Relation {
    Relation {
        plan,
        hidden: Vec::new(),
    }
}
