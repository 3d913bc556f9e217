//! Running a connection's SQL, with its parameters.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium::DeltaSessionExt;
use alluvium::front_end::Planned;
use alluvium::split_script;
use alluvium_engine::results::AFFECTED_ROWS;
use alluvium_engine::table::scan;
use alluvium_error::bail;
use alluvium_sql::{RowInsert, pieces};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::physical_plan::collect;
use datafusion::prelude::{DataFrame, SessionContext};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::query::{Query, Rows};
use crate::runtime::Watch;
use crate::values::from_python;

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

pub struct Runner {
    pub context: SessionContext,
    pub watch: Watch,
    pub has_written: Arc<AtomicBool>,
}

impl Runner {
    /// Runs the statements of `script`, and gives the result of the last.
    pub async fn script(&self, script: &str, Parameters(values): Parameters) -> Result<Query> {
        check_none_left_over(script, &values)?;
        let statements = split_script(script);
        let Some((last, earlier)) = statements
            .split_last()
            .filter(|(_, earlier)| !earlier.is_empty())
        else {
            return self.statement(script, values).await;
        };
        if matches!(&values, ParamValues::List(values) if !values.is_empty()) {
            bail!(
                INVALID_PYTHON_VALUE,
                "a list of parameters is for one statement; use :name and a dict for several"
            );
        }
        for statement in earlier {
            // A query may be there to fail, as with `assert_true`.
            self.statement(statement, values.clone())
                .await?
                .drain()
                .await?;
        }
        self.statement(last, values).await
    }

    /// Runs a statement for each row of parameters, and returns how many rows it changed.
    pub async fn for_each_row(&self, sql: &str, rows: Vec<Parameters>) -> Result<i64> {
        let lists = rows.iter().map(|Parameters(row)| match row {
            ParamValues::List(values) => Some(values.as_slice()),
            ParamValues::Map(_) => None,
        });
        let lists = lists
            .collect::<Option<Vec<_>>>()
            .filter(|lists| lists.iter().all(|list| list.len() == lists[0].len()));
        if let (Some(insert), Some(lists), Some(first)) = (RowInsert::of(sql), lists, rows.first())
        {
            check_none_left_over(sql, &first.0)?;
            let all = ParamValues::List(lists.concat());
            return Ok(self
                .statement(&insert.repeated(rows.len()), all)
                .await?
                .affected_rows);
        }
        let mut total = 0;
        for row in rows {
            let query = self.script(sql, row).await?;
            if !query.has_acted {
                bail!(INVALID_PYTHON_VALUE, "executemany takes no query");
            }
            total += query.affected_rows.max(0);
        }
        Ok(total)
    }

    async fn statement(&self, sql: &str, parameters: ParamValues) -> Result<Query> {
        let planned = Planned::new(&self.context, sql, Some(parameters)).await?;
        // What a transaction writes can be undone.
        let writes = planned.writes() && !self.context.in_delta_transaction();
        // A block that fails may have written before.
        let planned = planned
            .past_block()
            .await
            .inspect_err(|_| self.note(writes))?;
        let query = match planned.acts() {
            true => self.report_of(planned.frame).await?,
            false => Query::from(Rows::plain(planned.frame)).watched_by(&self.watch),
        };
        self.note(writes);
        Ok(query)
    }

    async fn report_of(&self, command: DataFrame) -> Result<Query> {
        let plan = command.create_physical_plan().await?;
        self.watch.follow(&plan);
        let (schema, report) = (
            plan.schema(),
            collect(plan, Arc::new(command.task_ctx())).await?,
        );
        let affected_rows = report.iter().find_map(affected_rows).unwrap_or(-1);
        let report = scan(
            "result".to_owned(),
            Arc::new(MemTable::try_new(schema, vec![report])?),
        )?
        .build()?;
        Ok(Query::report(
            Rows::plain(DataFrame::new(command.into_parts().0, report)),
            affected_rows,
        ))
    }

    fn note(&self, writes: bool) {
        self.has_written.fetch_or(writes, Ordering::Relaxed);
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

fn affected_rows(report: &RecordBatch) -> Option<i64> {
    report
        .column_by_name(AFFECTED_ROWS)?
        .as_primitive_opt::<Int64Type>()?
        .iter()
        .next()?
}
