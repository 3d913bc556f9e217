//! Prepared statements. One keeps its text and is planned anew for each run, so that it always
//! sees the latest version of its tables.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium::front_end::{Planned, fail_transaction};
use alluvium::{DeltaSessionExt, Description};
use alluvium_error::{Error, class, err};
use alluvium_sql::RowInsert;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
};
use arrow_flight::{IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use datafusion::common::{ParamValues, ScalarValue};
use parking_lot::Mutex;
use tonic::Status;

use crate::clients::Client;
use crate::gate::Gate;
use crate::results::{AFFECTED_ROWS, result_schema, update};
use crate::status::{Result, status, unsupported};
use crate::upload::Upload;

pub struct Prepared {
    sql: String,
    description: Description,
    /// The one in which it was prepared.
    transaction: Option<Bytes>,
    /// The values for the next run as a query.
    bound: Mutex<Option<ParamValues>>,
}

pub async fn prepare(
    client: &Client,
    request: ActionCreatePreparedStatementRequest,
) -> Result<ActionCreatePreparedStatementResult> {
    let (sql, transaction) = (request.query, request.transaction_id);
    let description = (client.ctx.describe_delta_sql(&sql).await).map_err(status);
    // Drivers prepare each statement that they run, so this is where many of them fail. But ADBC
    // takes `UNIMPLEMENTED` to be about preparing, and sends the statement again to get its error.
    let description = description.inspect_err(|error| {
        if error.code() != tonic::Code::Unimplemented {
            fail_transaction(&client.ctx);
        }
    })?;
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
            transaction,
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

    pub async fn plan(&self, client: &Client) -> Result<Planned> {
        let values = self.bound.lock().clone();
        (client.plan(&self.sql, values, self.transaction.as_ref())).await
    }

    /// Runs the statement for each row of parameters, or once if the upload has no columns.
    pub async fn update(&self, client: &Client, mut upload: Upload, gate: &Gate) -> Result<i64> {
        let (insert, transaction) = (RowInsert::of(&self.sql), self.transaction.as_ref());
        let (mut total, mut rows, mut gathered) = (0, 0, Vec::new());
        while let Some(batch) = upload.next_batch().await? {
            for row in 0..batch.num_rows() {
                match (&insert, self.values(&batch, row)?) {
                    (Some(insert), ParamValues::List(values)) => {
                        check_row_count(rows + 1, insert, gate)?;
                        gathered.extend(values);
                    }
                    (_, values) => {
                        let planned = client.plan(&self.sql, Some(values), transaction);
                        let run = async { update(planned.await?).await };
                        total += run.await.map_err(|error| after_runs(rows, &error))?;
                    }
                }
                rows += 1;
            }
        }
        match insert {
            _ if rows == 0 && !upload.has_columns() => update(self.plan(client).await?).await,
            Some(insert) if !gathered.is_empty() => {
                let (sql, values) = (insert.repeated(rows), ParamValues::List(gathered));
                update(client.plan(&sql, Some(values), transaction).await?).await
            }
            _ => Ok(total),
        }
    }

    /// Columns go by position unless one has the name of a `:name`.
    fn values(&self, batch: &RecordBatch, row: usize) -> Result<ParamValues> {
        let (wanted, given) = (&self.description.parameters, batch.num_columns());
        if wanted.len() != given {
            return Err(status(err!(
                PARAMETER_COUNT_MISMATCH,
                "The statement takes {} parameters, and got {given}",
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
                return Err(status(err!(
                    UNBOUND_SQL_PARAMETER,
                    "The columns must be named exactly {}",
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

/// The rows become one statement, which the limit on a statement's size holds for.
fn check_row_count(rows: usize, insert: &RowInsert, gate: &Gate) -> Result<()> {
    if rows * insert.row_bytes() <= gate.limits.statement_bytes {
        return Ok(());
    }
    Err(status(err!(
        STATEMENT_TOO_LARGE,
        "This INSERT takes at most {} rows of parameters, so none was added; use bulk ingest",
        rows - 1
    )))
}

/// Each run commits by itself, so the client must learn how far it got. After the first, it must
/// not be told to try again.
fn after_runs(runs: usize, error: &Status) -> Status {
    if runs == 0 {
        return error.clone();
    }
    let (cause, row) = (error.message(), runs + 1);
    let message = format!("{cause} (row {row} of the parameters; those before it were applied)");
    match Error::from_wire(cause).is_some_and(|cause| cause.class().is_retryable()) {
        true => status(Error::new(class::PARAMETERS_PARTLY_APPLIED, message)),
        false => Status::new(error.code(), message),
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    #[test]
    fn a_conflict_invites_a_retry_only_while_no_row_was_applied() {
        let conflict = status(err!(DELTA_CONCURRENT_APPEND, "lost"));
        assert_eq!(after_runs(0, &conflict).code(), Code::Aborted);
        let later = after_runs(2, &conflict);
        assert_ne!(later.code(), Code::Aborted);
        assert!(later.message().starts_with("[PARAMETERS_PARTLY_APPLIED]"));
        assert!(later.message().contains("row 3"));
    }
}
