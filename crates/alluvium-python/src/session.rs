//! A connection's session: its statements, frames and functions.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use alluvium::front_end::{Planned, take_statement_warnings};
use alluvium::{DeltaSessionExt, Options, SessionBuilder, split_script};
use alluvium_engine::results::AFFECTED_ROWS;
use alluvium_engine::table::scan;
use alluvium_error::{bail, err};
use alluvium_sql::{RowInsert, backticked, pieces};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::{ParamValues, ScalarValue, TableReference};
use datafusion::datasource::{MemTable, ViewTable};
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::physical_plan::collect;
use datafusion::prelude::{DataFrame, SessionContext};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::raised;
use crate::fitting::{delta_type, fitted};
use crate::frames::Frame;
use crate::functions::{Definition, PythonFunction};
use crate::query::{Query, Rows};
use crate::runtime::{Owned, Watch, wait, wait_watching};
use crate::values::from_python;

#[pyclass(frozen, module = "alluvium._native")]
pub struct Session(Owned<SessionContext>, Watch);

impl Session {
    pub fn context(&self) -> PyResult<SessionContext> {
        self.0.get().cloned().map_err(raised)
    }
}

/// From a list, for `?`, or from a dict, for `:name`.
pub struct Parameters(ParamValues);

impl<'py> FromPyObject<'_, 'py> for Parameters {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(match object.cast::<PyDict>() {
            Ok(named) => {
                let named = named
                    .iter()
                    .map(|(name, value)| Ok((name.extract()?, from_python(&value)?)));
                named
                    .collect::<PyResult<HashMap<String, ScalarValue>>>()?
                    .into()
            }
            Err(_) => object
                .try_iter()?
                .map(|value| from_python(&value?))
                .collect::<PyResult<Vec<_>>>()?
                .into(),
        }))
    }
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (warehouse = None, memory_limit = None, threads = 0, read_only = false, settings = Vec::new()))]
    fn new(
        py: Python,
        warehouse: Option<PathBuf>,
        memory_limit: Option<String>,
        threads: usize,
        read_only: bool,
        settings: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let context = wait(py, async move {
            let size = |text: String| {
                let bytes = alluvium_log::parse_size(&text)
                    .and_then(|bytes| usize::try_from(bytes).ok())
                    .filter(|bytes| *bytes > 0);
                bytes.ok_or_else(|| {
                    err!(
                        INVALID_PYTHON_VALUE,
                        "the memory limit '{text}' is no size, such as 512M or 2G"
                    )
                })
            };
            let options = warehouse.into_iter().fold(
                Options::new().with_read_only(read_only),
                Options::with_warehouse,
            );
            let options = settings.into_iter().fold(options, |options, (key, value)| {
                options.with_setting(key, value)
            });
            SessionBuilder::new(options)
                .with_threads(threads)
                .with_memory_limit(memory_limit.map(size).transpose()?)
                .build()
        })?;
        Ok(Self(Owned::new(context), Watch::default()))
    }

    /// Runs the statements of `script`, and gives the result of the last.
    fn sql(&self, py: Python, script: String, parameters: Parameters) -> PyResult<Query> {
        let (context, watch) = (self.context()?, self.1.another());
        wait_watching(py, Some(&watch.clone()), async move {
            check_none_left_over(&script, &parameters.0)?;
            let mut statements = split_script(&script);
            if statements.len() < 2 {
                return run(&context, &script, parameters.0, &watch).await;
            }
            if matches!(&parameters.0, ParamValues::List(values) if !values.is_empty()) {
                bail!(
                    INVALID_PYTHON_VALUE,
                    "a list of parameters is for one statement; use :name and a dict for several"
                );
            }
            let (last, mut has_written) = (statements.pop().unwrap_or_default(), false);
            for statement in statements {
                let planned =
                    Planned::new(&context, &statement, Some(parameters.0.clone())).await?;
                has_written |= planned.writes();
                // A query may be there to fail, as with `assert_true`.
                let mut rows = planned.past_block().await?.frame.execute_stream().await?;
                while futures::TryStreamExt::try_next(&mut rows).await?.is_some() {
                    tokio::task::coop::consume_budget().await;
                }
            }
            Ok(run(&context, &last, parameters.0, &watch)
                .await?
                .after_writes(has_written))
        })
    }

    /// Runs a statement for each row of parameters, and returns how many rows it changed.
    fn sql_many(&self, py: Python, sql: String, rows: Vec<Parameters>) -> PyResult<i64> {
        let (context, watch) = (self.context()?, self.1.another());
        wait_watching(py, Some(&watch.clone()), async move {
            let rows = Vec::from_iter(rows.into_iter().map(|row| row.0));
            rows.iter()
                .take(1)
                .try_for_each(|row| check_none_left_over(&sql, row))?;
            let lists = rows.iter().map(|row| match row {
                ParamValues::List(values) => Some(values.as_slice()),
                ParamValues::Map(_) => None,
            });
            let lists = lists.collect::<Option<Vec<_>>>().filter(|lists| {
                !lists.is_empty() && lists.iter().all(|list| list.len() == lists[0].len())
            });
            if let (Some(insert), Some(lists)) = (RowInsert::of(&sql), lists) {
                let all = ParamValues::List(lists.concat());
                return Ok(run(&context, &insert.repeated(rows.len()), all, &watch)
                    .await?
                    .affected_rows);
            }
            let mut total = 0;
            for row in rows {
                check_none_left_over(&sql, &row)?;
                let query = run(&context, &sql, row, &watch).await?;
                if !query.has_acted {
                    bail!(INVALID_PYTHON_VALUE, "executemany takes no query");
                }
                total += query.affected_rows.max(0);
            }
            Ok(total)
        })
    }

    /// The name is that of a temporary view, so that it hides a table of the warehouse.
    fn register(&self, py: Python, name: String, frame: Frame) -> PyResult<()> {
        let context = self.context()?;
        wait(py, async move {
            let cores = context.state_ref().read().config().target_partitions();
            let rows = fitted(frame.into_plan(cores)?, |field| {
                Ok(delta_type(field)?.to_arrow())
            })?;
            let table = table_of(&name);
            context.deregister_table(TableReference::bare(table.as_str()))?;
            context.register_table(
                TableReference::bare(table.as_str()),
                Arc::new(ViewTable::new(rows, None)),
            )?;
            let create = format!(
                "CREATE OR REPLACE TEMPORARY VIEW {} AS SELECT * FROM {}",
                backticked(&name),
                backticked(&table)
            );
            context
                .delta_sql(&alluvium_sql::escape_variables(&create))
                .await
                .map(drop)
        })
    }

    fn unregister(&self, py: Python, name: String) -> PyResult<()> {
        let context = self.context()?;
        if context
            .deregister_table(TableReference::bare(table_of(&name)))
            .map_err(raised)?
            .is_some()
        {
            let session = alluvium_engine::session::Session::of(&*context.state_ref().read())
                .map_err(raised)?;
            py.detach(|| session.views(false).remove(&name.to_lowercase()));
        }
        Ok(())
    }

    fn create_function(&self, definition: Definition) -> PyResult<()> {
        self.context()?
            .register_udf(PythonFunction::new(definition).map_err(raised)?.into());
        Ok(())
    }

    /// Returns whether there was one.
    fn remove_function(&self, name: &str) -> PyResult<bool> {
        let (context, name) = (self.context()?, name.to_lowercase());
        let is_own = context
            .udf(&name)
            .is_ok_and(|found| found.inner().is::<PythonFunction>());
        if is_own {
            context.deregister_udf(&name);
        }
        Ok(is_own)
    }

    fn interrupt(&self) {
        self.1.interrupt();
    }

    fn take_warnings(&self) -> PyResult<Vec<String>> {
        Ok(take_statement_warnings(&self.context()?))
    }
}

fn check_none_left_over(sql: &str, parameters: &ParamValues) -> Result<()> {
    if let ParamValues::List(values) = parameters
        && !values.is_empty()
    {
        let markers = pieces(sql)
            .into_iter()
            .filter(|(_, bytes)| &sql[bytes.clone()] == "?")
            .count();
        if values.len() > markers {
            bail!(
                INVALID_PYTHON_VALUE,
                "there are {} parameters for {markers} question marks",
                values.len()
            );
        }
    }
    Ok(())
}

/// The name in DataFusion's catalog of the frame behind a view.
fn table_of(view: &str) -> String {
    format!("frame of {}", view.to_lowercase())
}

async fn run(
    context: &SessionContext,
    sql: &str,
    parameters: ParamValues,
    watch: &Watch,
) -> Result<Query> {
    let planned = Planned::new(context, sql, Some(parameters)).await?;
    let writes = planned.writes();
    let planned = planned.past_block().await?;
    if !planned.acts() {
        return Ok(Query::from(Rows::plain(planned.frame))
            .watched_by(watch)
            .after_writes(writes));
    }
    let plan = planned.frame.create_physical_plan().await?;
    watch.follow(&plan);
    let (schema, report) = (
        plan.schema(),
        collect(plan, Arc::new(planned.frame.task_ctx())).await?,
    );
    let affected_rows = report.iter().find_map(affected_rows).unwrap_or(-1);
    let report = scan(
        "result".to_owned(),
        Arc::new(MemTable::try_new(schema, vec![report])?),
    )?
    .build()?;
    Ok(Query::report(
        Rows::plain(DataFrame::new(planned.frame.into_parts().0, report)),
        affected_rows,
    )
    .after_writes(writes))
}

fn affected_rows(report: &RecordBatch) -> Option<i64> {
    report
        .column_by_name(AFFECTED_ROWS)?
        .as_primitive_opt::<Int64Type>()?
        .iter()
        .next()?
}

#[pyfunction]
pub fn escape_variables(sql: &str) -> String {
    alluvium_sql::escape_variables(sql)
}
