//! One call that may commit: its options, its expressions, and what it reports.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium::front_end;
use alluvium_engine::bind::Request;
use alluvium_engine::command::{Amendment, Command, Reports, command_plan};
use alluvium_engine::plan::spark_state;
use alluvium_engine::table::Table as Open;
use alluvium_engine::transaction::{Commit, Operation, Receipt};
use alluvium_error::err;
use alluvium_log::{Action, Compression, DeltaLog, Overrides, Txn, Upkeep};
use alluvium_sql::{SourceExpr, Statement, TableName, ast, trees};
use alluvium_warehouse::PATH_SCHEMA;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::physical_plan::collect;
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_json::{Map, Value};

use super::table::{Current, Table};
use crate::batches::Batches;
use crate::errors::{raised, unsupported};
use crate::expressions::Expression;
use crate::runtime::{Watch, wait_watching};

/// The names by which a statement knows its table and its rows, whatever the caller calls them.
pub const TARGET: &str = "the target";
pub const SOURCE: &str = "the source";

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    /// A JSON object.
    custom_metadata: String,
    transactions: Vec<(String, i64, Option<i64>)>,
    /// Whether any commit of another writer makes this one fail.
    is_exclusive: bool,
    checkpoints: bool,
    cleans_up: bool,
    compression: Option<String>,
    compression_level: Option<u8>,
    target_file_size: Option<u64>,
}

impl Options {
    fn overrides(&self) -> Result<Overrides> {
        let codec = |name: &String| {
            Compression::parse(name).ok_or_else(|| unsupported(format!("The compression {name}")))
        };
        Ok(Overrides {
            target_file_size: self.target_file_size,
            compression: self.compression.as_ref().map(codec).transpose()?,
            compression_level: self.compression_level,
            allows_any_name: true,
            prefers_legacy_protocol: true,
        })
    }

    fn upkeep(&self) -> Upkeep {
        match (self.checkpoints, self.cleans_up) {
            (true, true) => Upkeep::All,
            (true, false) => Upkeep::WithoutCleanup,
            (false, _) => Upkeep::None,
        }
    }
}

/// The metrics under Spark's names, and the rows of the statement's result.
pub type Report = (HashMap<String, u64>, Batches);

type Amend = Box<dyn Fn(&mut Commit) -> Result<()> + Send + Sync>;

pub struct Call {
    pub state: SessionState,
    pub log: Arc<DeltaLog>,
    pub request: Request,
    pub overrides: Overrides,
    /// For the history, in place of what the statement records.
    pub parameters: Vec<(&'static str, String)>,
    /// Changes the statement's own commit.
    pub amend: Option<Amend>,
    options: Options,
    current: Current,
    watch: Watch,
}

impl Call {
    /// Runs `work` on the version that `table` is at, and moves the handle to what it commits.
    pub fn make<F>(
        py: Python,
        table: &Table,
        options: Options,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> PyResult<Report>
    where
        F: Future<Output = Result<Report>> + Send,
    {
        let (place, watch) = (table.place()?, Watch::default());
        let overrides = options.overrides().map_err(raised)?;
        let base = table.1.lock().clone();
        let base = base.map(|base| {
            Arc::new(base.redefined(Arc::new(
                base.table().as_ref().clone().with_overrides(overrides),
            )))
        });
        let call = Self {
            state: spark_state(&place.context),
            log: place.log,
            request: Request {
                base,
                ..Request::default()
            },
            overrides,
            parameters: Vec::new(),
            amend: None,
            options,
            current: Arc::clone(&table.1),
            watch: watch.clone(),
        };
        wait_watching(py, Some(&watch), async move { work(call).await })
    }

    pub fn table(&self) -> Result<Open> {
        let snapshot = self
            .request
            .base
            .clone()
            .ok_or_else(|| alluvium_log::errors::not_a_table(self.log.location()))?;
        Ok(Open {
            id: alluvium_warehouse::TableId::Path(self.log.location().url().clone()),
            managed: false,
            log: Arc::clone(&self.log),
            snapshot,
        })
    }

    pub fn name(&self) -> TableName {
        TableName(vec![
            PATH_SCHEMA.to_owned(),
            self.log.location().url().to_string(),
        ])
    }

    pub fn target(&self) -> alluvium_sql::Target {
        alluvium_sql::Target {
            name: self.name(),
            alias: Some(TARGET.to_owned()),
        }
    }

    /// The table's columns, for a statement that reads nothing else.
    pub fn columns(&self) -> Result<Columns> {
        Columns::of(&self.table()?.descriptor().arrow_schema(), None, None)
    }

    /// `value`, which was planned over `columns`, as a part of the statement.
    pub fn embed(&mut self, value: Expr, columns: &Columns) -> Result<ast::Expr> {
        let mut arguments = Vec::new();
        let template = value.transform(|expr| {
            let Expr::Column(column) = &expr else {
                return Ok(Transformed::no(expr));
            };
            let index = columns.schema.index_of_column(column)?;
            let field = Arc::clone(columns.schema.field(index));
            let Some(name) = &columns.names[index] else {
                return Ok(Transformed::yes(lit(ScalarValue::try_from(
                    field.data_type(),
                )?)));
            };
            arguments.push(trees::name(name));
            Ok(Transformed::yes(Expr::Placeholder(
                Placeholder::new_with_field(format!("${}", arguments.len()), Some(field)),
            )))
        });
        let templates = &mut self.request.parameters.templates;
        let name = format!("expression {}", templates.len() + 1);
        templates.insert(name.clone(), template.data()?);
        Ok(trees::call(&name, arguments))
    }

    pub fn condition(&mut self, condition: &Expression, columns: &Columns) -> Result<SourceExpr> {
        let planned = condition.plan(&self.state, &columns.schema)?;
        Ok(SourceExpr {
            expr: self.embed(planned, columns)?,
            sql: condition.shown(),
        })
    }

    /// Like [`Self::condition`], for the one that the history shows as `predicate`.
    pub fn predicate(&mut self, predicate: Option<Expression>) -> Result<Option<SourceExpr>> {
        let columns = self.columns()?;
        let predicate = predicate
            .map(|text| self.condition(&text, &columns))
            .transpose()?;
        self.parameters.extend(
            predicate
                .iter()
                .map(|given| ("predicate", given.sql.clone())),
        );
        Ok(predicate)
    }

    pub async fn run(mut self, operation: Operation, statement: Statement) -> Result<Report> {
        let plan =
            front_end::plan(&self.state, statement, std::mem::take(&mut self.request)).await?;
        self.execute(operation, plan).await
    }

    pub async fn run_command(
        self,
        operation: Operation,
        command: impl Command + 'static,
    ) -> Result<Report> {
        self.execute(operation, command_plan(command)?).await
    }

    async fn execute(self, operation: Operation, plan: LogicalPlan) -> Result<Report> {
        let Self {
            mut state,
            log,
            parameters,
            amend,
            options,
            current,
            watch,
            ..
        } = self;
        let notes: Map<String, Value> =
            serde_json::from_str(&options.custom_metadata).map_err(|cause| {
                err!(
                    INVALID_PYTHON_VALUE,
                    "custom_metadata is no JSON object: {cause}"
                )
            })?;
        let metrics = Arc::new(Mutex::new(HashMap::<String, u64>::new()));
        let gathered = Arc::clone(&metrics);
        state
            .config_mut()
            .set_extension(Arc::new(Amendment(Box::new(move |commit| {
                commit.set_upkeep(options.upkeep());
                // An auto compaction may follow, which is not the caller's.
                if commit.operation() != operation {
                    return Ok(());
                }
                amend.iter().try_for_each(|amend| amend(commit))?;
                for (metric, value) in commit.recorded_metrics() {
                    *gathered.lock().entry(metric.to_string()).or_default() += value;
                }
                parameters
                    .iter()
                    .for_each(|(name, value)| commit.parameter(name, value));
                gathered
                    .lock()
                    .insert("numFilesRead".to_owned(), commit.files_read() as u64);
                commit.note(notes.clone());
                if options.is_exclusive {
                    commit.exclude_others();
                }
                if !commit.is_empty() {
                    let transactions = options.transactions.iter().cloned();
                    commit.extend(transactions.map(|(app_id, version, last_updated)| {
                        Action::Txn(Txn {
                            app_id,
                            version,
                            last_updated,
                        })
                    }));
                }
                Ok(())
            }))));
        let receipts = Reports::<Receipt>::listen(&mut state);
        // A command is a leaf, so there is nothing to optimize.
        let plan = state
            .query_planner()
            .create_physical_plan(&plan, &state)
            .await?;
        watch.follow(&plan);
        let (schema, rows) = (plan.schema(), collect(plan, state.task_ctx()).await?);
        if let Some(receipt) = receipts.take().pop() {
            let committed = log.just_committed(receipt.version).await?;
            *current.lock() = Some(committed);
        }
        let metrics = std::mem::take(&mut *metrics.lock());
        Ok((metrics, Batches::stored(schema, rows)))
    }
}

/// Columns as the caller's expressions name them, and as the statement does.
pub struct Columns {
    pub schema: DFSchema,
    /// `None` for a column that is always null.
    names: Vec<Option<Vec<String>>>,
}

impl Columns {
    pub fn of(schema: &SchemaRef, alias: Option<&str>, own_alias: Option<&str>) -> Result<Self> {
        let qualifier = alias.or(own_alias).map(TableReference::bare);
        // An outer join gives nulls in any column.
        let fields = schema.fields().iter().map(|field| {
            (
                qualifier.clone(),
                Arc::new(field.as_ref().clone().with_nullable(true)),
            )
        });
        let name = |column: &String| {
            own_alias
                .map(str::to_owned)
                .into_iter()
                .chain([column.clone()])
                .collect()
        };
        let names = schema
            .fields()
            .iter()
            .map(|field| Some(name(field.name())))
            .collect();
        Ok(Self {
            schema: DFSchema::new_with_metadata(fields.collect(), HashMap::new())?,
            names,
        })
    }

    /// As the side of a join that has no row.
    pub fn absent(&self) -> Self {
        Self {
            schema: self.schema.clone(),
            names: vec![None; self.names.len()],
        }
    }

    pub fn join(&self, other: &Self) -> Result<Self> {
        Ok(Self {
            schema: self.schema.join(&other.schema)?,
            names: [self.names.as_slice(), &other.names].concat(),
        })
    }
}
