//! Prepared statements. One keeps its text and is planned anew for each run, so that it always
//! sees the latest version of its tables.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium::{DeltaSessionExt, Description};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::sql::ActionCreatePreparedStatementResult;
use arrow_flight::{IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::prelude::{DataFrame, SessionContext};
use parking_lot::Mutex;
use tonic::Status;

use crate::clients::Client;
use crate::results::{AFFECTED_ROWS, result_schema, update};
use crate::status::{Result, status, unsupported};
use crate::upload::Upload;

pub struct Prepared {
    sql: String,
    description: Description,
    /// The values for the next run as a query.
    bound: Mutex<Option<ParamValues>>,
}

pub async fn prepare(client: &Client, sql: String) -> Result<ActionCreatePreparedStatementResult> {
    let description = client.ctx.describe_delta_sql(&sql).await.map_err(status)?;
    let mut columns = columns_of(&description);
    // JDBC runs a statement as an update, and gives its count, only if it has no columns.
    if !description.is_query && columns.column_with_name(AFFECTED_ROWS).is_some() {
        columns = Arc::new(Schema::empty());
    }
    Ok(ActionCreatePreparedStatementResult {
        dataset_schema: encoded(&columns)?,
        parameter_schema: encoded(&parameters_of(&description))?,
        prepared_statement_handle: client.prepared.insert(Prepared {
            sql,
            description,
            bound: Mutex::default(),
        }),
    })
}

pub fn columns_of(description: &Description) -> SchemaRef {
    result_schema(description.columns.as_deref().unwrap_or(&Schema::empty()))
}

/// Arrow's JDBC driver binds milliseconds whatever the unit; other clients bind their own types.
fn parameters_of(description: &Description) -> Schema {
    let offered = |field: &FieldRef| match field.data_type() {
        DataType::Timestamp(_, zone) => {
            let coarse = DataType::Timestamp(TimeUnit::Millisecond, zone.clone());
            field.as_ref().clone().with_data_type(coarse)
        }
        _ => field.as_ref().clone(),
    };
    Schema::new(
        description
            .parameters
            .iter()
            .map(offered)
            .collect::<Vec<_>>(),
    )
}

fn encoded(schema: &Schema) -> Result<Bytes> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    Ok(message.map_err(status)?.0)
}

impl Prepared {
    pub fn columns(&self) -> SchemaRef {
        columns_of(&self.description)
    }

    pub async fn bind(&self, mut upload: Upload) -> Result<()> {
        *self.bound.lock() = None;
        let mut values = None;
        while let Some(batch) = upload.next_batch().await? {
            for row in 0..batch.num_rows() {
                if values.replace(self.values(&batch, row)?).is_some() {
                    return Err(unsupported("A query with several rows of parameters"));
                }
            }
        }
        *self.bound.lock() = values;
        Ok(())
    }

    pub async fn plan(&self, ctx: &SessionContext) -> Result<DataFrame> {
        let values = self.bound.lock().clone();
        self.plan_with(ctx, values.unwrap_or(ParamValues::List(Vec::new())))
            .await
    }

    /// Runs the statement for each row of parameters, or once if the upload has no columns.
    pub async fn update(&self, ctx: &SessionContext, mut upload: Upload) -> Result<i64> {
        let (mut total, mut runs) = (0, 0);
        while let Some(batch) = upload.next_batch().await? {
            for row in 0..batch.num_rows() {
                let run =
                    async { update(self.plan_with(ctx, self.values(&batch, row)?).await?).await };
                total += run.await.map_err(|error| after_runs(runs, &error))?;
                runs += 1;
            }
        }
        if runs == 0 && !upload.has_columns() {
            return update(self.plan(ctx).await?).await;
        }
        Ok(total)
    }

    async fn plan_with(&self, ctx: &SessionContext, values: ParamValues) -> Result<DataFrame> {
        let frame = ctx.delta_sql_with_params(&self.sql, values).await;
        frame.map_err(status)
    }

    /// Columns go by position unless one has the name of a `:name`.
    fn values(&self, batch: &RecordBatch, row: usize) -> Result<ParamValues> {
        let (wanted, given) = (&self.description.parameters, batch.num_columns());
        if wanted.len() != given {
            return Err(Status::invalid_argument(format!(
                "[PARAMETER_COUNT_MISMATCH] The statement takes {} parameters, and got {given}",
                wanted.len()
            )));
        }
        let value = |column| ScalarValue::try_from_array(column, row).map_err(status);
        let names = wanted.iter().map(|field| field.name().strip_prefix(':'));
        let Some(names) = names.collect::<Option<Vec<_>>>() else {
            let values = batch.columns().iter().map(|column| value(column));
            return Ok(values.collect::<Result<Vec<_>>>()?.into());
        };
        let by_name = |name: &&str| {
            batch
                .column_by_name(name)
                .or_else(|| batch.column_by_name(&format!(":{name}")))
        };
        let is_a_name = |field: &FieldRef| {
            let given = field.name().trim_start_matches(':');
            names.iter().any(|name| name.eq_ignore_ascii_case(given))
        };
        let columns: Vec<_> = match names.iter().map(by_name).collect() {
            Some(columns) => columns,
            None if batch.schema_ref().fields().iter().any(is_a_name) => {
                return Err(Status::invalid_argument(format!(
                    "[UNBOUND_SQL_PARAMETER] The columns must be named exactly {}",
                    names.join(", ")
                )));
            }
            None => batch.columns().iter().collect(),
        };
        let pairs = names.into_iter().zip(columns);
        let pairs = pairs.map(|(name, column)| Ok((name.to_owned(), value(column)?)));
        Ok(pairs.collect::<Result<HashMap<_, _>>>()?.into())
    }
}

/// Each run commits by itself, so the client must learn how far it got.
fn after_runs(runs: usize, error: &Status) -> Status {
    let done = match runs {
        0 => String::new(),
        _ => format!(
            " (row {} of the parameters; those before it were applied)",
            runs + 1
        ),
    };
    Status::new(error.code(), format!("{}{done}", error.message()))
}
