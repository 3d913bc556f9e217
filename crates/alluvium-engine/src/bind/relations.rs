//! Loading the relations in a statement's `FROM` clauses. Loading is async and the binder is not,
//! so all are loaded before binding starts.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use alluvium_error::{Class, Classified, class};
use alluvium_exec::Source;
use alluvium_exec::scan::{DeltaScan, METADATA_COLUMN};
use alluvium_log::Snapshot;
use alluvium_spark::{Relation, Relations, same_name};
use alluvium_sql::ast::{self, TableFactor, Visit, Visitor};
use alluvium_sql::{Properties, Statement, TableName, TimeTravel, stream_options};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Context, Found, OuterNames, files, table_functions, time_travel, views};
use crate::plan::can_be_read_again;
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
}

impl Visitor for References {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let Some(reference) = Reference::of(factor) {
            self.names.push(reference.name.clone());
            self.found.insert(reference, TimeTravel::of(factor));
        }
        ControlFlow::Continue(())
    }
}

/// The relations that a statement refers to. A failure to load one is stored, and raised only if
/// the binder asks for that relation, since the name may turn out to be a CTE's.
#[derive(Default)]
pub struct LoadedRelations {
    loaded: HashMap<Reference, Result<Relation, Arc<DataFusionError>>>,
    names: Vec<TableName>,
}

impl LoadedRelations {
    /// A set of just these relations, each under an unqualified name.
    pub fn given<const N: usize>(relations: [(&str, Relation); N]) -> Result<Self> {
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
        let names = Vec::new();
        Ok(Self { loaded, names })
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

    fn load<'a>(
        context: &'a Context<'a>,
        references: References,
        open_views: &'a [String],
    ) -> BoxFuture<'a, Self> {
        async move {
            let mut loaded = HashMap::new();
            for (reference, travel) in references.found {
                let relation = load(context, &reference, travel.as_ref(), open_views).await;
                loaded.insert(reference, relation.map_err(Arc::new));
            }
            let names = references.names;
            Self { loaded, names }
        }
        .boxed()
    }
}

impl Relations for LoadedRelations {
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
                    .relation(context, name, args.as_ref(), options)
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
    let rows = table::scan(
        format!("{name}@v{}", snapshot.version()),
        provider.into_provider(),
    )?;
    Ok(Relation {
        plan: table::mark_char_columns(rows, snapshot.table())?.build()?,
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
