//! Loading what a statement's `FROM` clauses name, ahead of the binder, which cannot wait.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use alluvium_exec::scan::{ChangeFeedScan, DeltaScan, METADATA_COLUMN};
use alluvium_log::{DeltaLog, Snapshot};
use alluvium_spark::{Relation, Relations};
use alluvium_sql::ast::{self, TableFactor, Visit, Visitor};
use alluvium_sql::{CreateTempView, Statement, TableName, TimeTravel};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Context, parquet_files, time_travel};
use crate::error::{Error, error_class};
use crate::host::LiveTable;
use crate::table;
use crate::warehouse::TableId;

/// Views may stand on views this deep.
const MAX_VIEW_DEPTH: usize = 32;

const NO_TABLE: &str = "DELTA_MISSING_DELTA_TABLE";

/// What tells two table references apart: all but alias and sample.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Reference {
    name: TableName,
    version: Option<ast::TableVersion>,
    args: Option<ast::TableFunctionArgs>,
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
            }),
            _ => None,
        }
    }
}

#[derive(Default)]
struct References(HashMap<Reference, Option<TimeTravel>>);

impl Visitor for References {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let reference = Reference::of(factor).map(|found| (found, TimeTravel::of(factor)));
        self.0.extend(reference);
        ControlFlow::Continue(())
    }
}

/// A failure to load is kept, and raised only if the binder asks: the name may be a CTE's.
#[derive(Default)]
pub(crate) struct LoadedRelations(HashMap<Reference, Result<Relation, Arc<DataFusionError>>>);

impl LoadedRelations {
    pub async fn of_statement(context: &Context<'_>, statement: &Statement) -> Self {
        let mut references = References::default();
        statement.walk(&mut references);
        let open_views = match statement {
            Statement::CreateTempView(view) => vec![view.name.to_lowercase()],
            _ => Vec::new(),
        };
        let loader = Loader {
            context,
            open_views,
        };
        loader.load_all(references).await
    }

    /// The rows of a view, under its own column names.
    pub fn bind_view(&self, context: &Context<'_>, view: &CreateTempView) -> Result<LogicalPlan> {
        let plan = context.binder(self).query(&view.query)?;
        let columns = plan.schema().columns();
        let names: Vec<&String> = match view.columns.len() {
            0 => columns.iter().map(|column| &column.name).collect(),
            count if count == columns.len() => view.columns.iter().collect(),
            named => return Err(Error::ViewArity(view.name.clone(), named, columns.len()).into()),
        };
        table::check_distinct(names.iter().map(|name| name.as_str()))?;
        let renamed = (columns.iter().zip(names))
            .map(|(column, name)| Expr::Column(column.clone()).alias(name));
        LogicalPlanBuilder::from(plan).project(renamed)?.build()
    }
}

impl Relations for LoadedRelations {
    fn resolve(&self, factor: &TableFactor) -> Result<Relation> {
        match Reference::of(factor).and_then(|reference| self.0.get(&reference)) {
            Some(Ok(relation)) => Ok(relation.clone()),
            Some(Err(error)) => Err(DataFusionError::Shared(Arc::clone(error))),
            None => Err(Error::unsupported(format!(
                "Reading {factor} in this place"
            ))),
        }
    }
}

struct Loader<'a> {
    context: &'a Context<'a>,
    /// The views being expanded, outermost first.
    open_views: Vec<String>,
}

impl Loader<'_> {
    fn load_all(&self, references: References) -> BoxFuture<'_, LoadedRelations> {
        async move {
            let mut loaded = HashMap::new();
            for (reference, travel) in references.0 {
                let relation = self.load(&reference, travel.as_ref()).await;
                loaded.insert(reference, relation.map_err(Arc::new));
            }
            LoadedRelations(loaded)
        }
        .boxed()
    }

    async fn load(&self, reference: &Reference, travel: Option<&TimeTravel>) -> Result<Relation> {
        let name = &reference.name;
        let refuse_travel = || match travel {
            Some(_) => Err(Error::TimeTravelOnOther(name.to_string())),
            None => Ok(()),
        };
        let mut relation = match self.find(reference).await? {
            Found::Delta(log) => {
                let snapshot = match time_travel::snapshot(self.context, &log, travel).await {
                    Err(error) if travel.is_none() && error_class(&error) == Some(NO_TABLE) => {
                        time_travel::by_path_suffix(self.context, name)
                            .await?
                            .ok_or(error)?
                    }
                    found => found?,
                };
                delta_relation(&name.to_string(), snapshot)?
            }
            Found::Other(relation) => {
                refuse_travel()?;
                relation
            }
        };
        let qualifier = TableReference::bare(name.0.last().map_or("", String::as_str));
        relation.plan = LogicalPlanBuilder::from(relation.plan)
            .alias(qualifier)?
            .build()?;
        Ok(relation)
    }

    async fn find(&self, reference: &Reference) -> Result<Found> {
        let (context, name) = (self.context, &reference.name);
        if let Some(args) = &reference.args {
            return self.table_function(name, args).await.map(Found::Other);
        }
        if let Some(view) = context.view(name) {
            return self.expand_view(&view).await.map(plain).map(Found::Other);
        }
        let warehouse = &context.session.warehouse;
        if let [format, path] = name.0.as_slice() {
            if format.eq_ignore_ascii_case("parquet") {
                let files = parquet_files::snapshot(warehouse, path).await?;
                return delta_relation(&name.to_string(), files).map(Found::Other);
            } else if ["csv", "json"].contains(&format.to_lowercase().as_str()) {
                return Err(Error::unsupported(format!("Reading {format} files")));
            }
        }
        if let Some(entry) = warehouse.entry(&TableId::parse(name)?).await? {
            return warehouse.log(&entry.location).map(Found::Delta);
        }
        match context.host_table(name).await? {
            Some(provider) => match provider.downcast_ref::<LiveTable>() {
                Some(table) => Ok(Found::Delta(Arc::clone(table.log()))),
                None => scan(name.to_string(), provider).map(Found::Other),
            },
            None => Err(context.not_found(name).await),
        }
    }

    async fn expand_view(&self, view: &CreateTempView) -> Result<LogicalPlan> {
        let name = view.name.to_lowercase();
        let recursive = self.open_views.contains(&name);
        let open_views = [self.open_views.as_slice(), &[name]].concat();
        if recursive {
            return Err(Error::RecursiveView(open_views.join(" -> ")).into());
        } else if open_views.len() > MAX_VIEW_DEPTH {
            return Err(Error::ViewTooDeep(view.name.clone(), MAX_VIEW_DEPTH).into());
        }
        let mut references = References::default();
        let _ = view.query.visit(&mut references);
        let loader = Loader {
            context: self.context,
            open_views,
        };
        let relations = loader.load_all(references).await;
        relations.bind_view(self.context, view)
    }

    async fn table_function(
        &self,
        name: &TableName,
        args: &ast::TableFunctionArgs,
    ) -> Result<Relation> {
        if !name.to_string().eq_ignore_ascii_case("table_changes") {
            return Err(Error::UnknownTableFunction(name.to_string()).into());
        }
        let (table, from, to) = time_travel::change_range(self.context, args)?;
        let table = self.context.open(&table).await?;
        // The statement's snapshot ends an open range, so that all its parts agree.
        let to = to.unwrap_or(table.snapshot.version().max(from));
        let feed = ChangeFeedScan::new(table.log, from, Some(to)).await?;
        scan(
            format!("table_changes({}, {from}, {to})", table.id),
            Arc::new(feed),
        )
    }
}

enum Found {
    Delta(Arc<DeltaLog>),
    /// Anything without versions.
    Other(Relation),
}

fn delta_relation(name: &str, snapshot: Arc<Snapshot>) -> Result<Relation> {
    let provider = DeltaScan::new(Arc::clone(&snapshot)).with_metadata_column();
    let has_own_column = table::column_index(snapshot.table(), METADATA_COLUMN).is_some();
    // DataFusion tells scans apart by name alone, so two versions must not share one.
    let rows = table::scan(
        format!("{name}@v{}", snapshot.version()),
        Arc::new(provider),
    )?;
    Ok(Relation {
        plan: table::mark_char_columns(rows, snapshot.table())?.build()?,
        hidden: Vec::from_iter((!has_own_column).then(|| METADATA_COLUMN.to_owned())),
    })
}

fn scan(name: String, provider: Arc<dyn TableProvider>) -> Result<Relation> {
    table::scan(name, provider)?.build().map(plain)
}

fn plain(plan: LogicalPlan) -> Relation {
    Relation {
        plan,
        hidden: Vec::new(),
    }
}
