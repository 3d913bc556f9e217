//! A connection's session, with its frames and functions.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium::front_end::take_statement_warnings;
use alluvium::front_end::{fail_transaction, open_transaction};
use alluvium::{DeltaSessionExt, Options, SessionBuilder};
use alluvium_error::err;
use alluvium_sql::backticked;
use datafusion::common::TableReference;
use datafusion::datasource::ViewTable;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;
use pyo3::prelude::*;

use crate::errors::raised;
use crate::fitting::{delta_type, fitted};
use crate::frames::Frame;
use crate::functions::{Definition, PythonFunction};
use crate::query::Query;
use crate::runtime::{Owned, Watch, wait, wait_watching};
use crate::statements::{Parameters, Runner};

#[pyclass(frozen, module = "alluvium._native")]
pub struct Session {
    context: Owned<SessionContext>,
    watch: Watch,
    has_written: Arc<AtomicBool>,
}

impl Session {
    pub fn context(&self) -> PyResult<SessionContext> {
        self.context.get().cloned().map_err(raised)
    }

    fn runner(&self) -> PyResult<Runner> {
        Ok(Runner {
            context: self.context()?,
            watch: self.watch.another(),
            has_written: Arc::clone(&self.has_written),
        })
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
        Ok(Self {
            context: Owned::new(context),
            watch: Watch::default(),
            has_written: Arc::default(),
        })
    }

    fn sql(&self, py: Python, script: String, parameters: Parameters) -> PyResult<Query> {
        let runner = self.runner()?;
        wait_watching(py, Some(&runner.watch.clone()), async move {
            let outcome = runner.script(&script, parameters).await;
            outcome.inspect_err(|_| fail_transaction(&runner.context))
        })
    }

    fn sql_many(&self, py: Python, sql: String, rows: Vec<Parameters>) -> PyResult<i64> {
        let runner = self.runner()?;
        wait_watching(py, Some(&runner.watch.clone()), async move {
            let outcome = runner.for_each_row(&sql, rows).await;
            outcome.inspect_err(|_| fail_transaction(&runner.context))
        })
    }

    fn in_transaction(&self) -> PyResult<bool> {
        Ok(open_transaction(&self.context()?).is_some())
    }

    /// Whether a statement has written since the last call.
    fn take_writes(&self) -> bool {
        self.has_written.swap(false, Ordering::Relaxed)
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
        self.watch.interrupt();
    }

    fn take_warnings(&self) -> PyResult<Vec<String>> {
        Ok(take_statement_warnings(&self.context()?))
    }
}

/// The name in DataFusion's catalog of the frame behind a view.
fn table_of(view: &str) -> String {
    format!("frame of {}", view.to_lowercase())
}

#[pyfunction]
pub fn escape_variables(sql: &str) -> String {
    alluvium_sql::escape_variables(sql)
}
