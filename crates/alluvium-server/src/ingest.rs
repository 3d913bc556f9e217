//! Bulk ingest: an upload is one commit.

use std::sync::Arc;
use std::time::Duration;

use alluvium::DeltaTable;
use alluvium::delta_table::WriteMode;
use alluvium_error::err;
use alluvium_spark::{plain_batch, plain_schema};
use alluvium_sql::TableName;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use futures::channel::mpsc;
use futures::future::ready;
use futures::{SinkExt, StreamExt, stream};
use tonic::Status;

use crate::status::{Result, malformed, status, unsupported};
use crate::upload::Upload;

/// How long the rest of a refused upload is read, so that its client gets the reason.
const LAST_WAIT: Duration = Duration::from_secs(2);

pub async fn ingest(
    ctx: &SessionContext,
    command: CommandStatementIngest,
    mut upload: Upload,
) -> Result<i64> {
    let written = write(ctx, command, &mut upload).await;
    if written.is_err() {
        // ADBC reports only "EOF" if the call ends while it is still sending.
        let rest = async { while let Ok(Some(_)) = upload.next_batch().await {} };
        let _ = tokio::time::timeout(LAST_WAIT, rest).await;
    }
    written
}

async fn write(
    ctx: &SessionContext,
    command: CommandStatementIngest,
    upload: &mut Upload,
) -> Result<i64> {
    let (table, mode) = target(ctx, command).await?;
    // `None` marks the end, so that an upload which breaks off cannot pass for a complete one.
    let (mut sender, receiver) = mpsc::channel(1);
    let broken = || {
        Some(Err(DataFusionError::from(err!(
            CANCELLED,
            "The upload broke off"
        ))))
    };
    let batches = receiver.chain(stream::repeat_with(broken));
    let batches = batches.scan((), |(), batch| ready(batch));
    // Batches with dictionaries of their own may have too many values to be joined.
    let schema = plain_schema(&*upload.schema().await?);
    let plain = Arc::clone(&schema);
    let batches = batches.map(move |batch| Ok(plain_batch(&batch?, &plain)?));
    let rows = RecordBatchStreamAdapter::new(schema, batches.fuse());
    let rows: SendableRecordBatchStream = Box::pin(rows);
    let mut write = table.write(rows).mode(mode).into_future();
    let receive = async {
        while let Some(batch) = upload.next_batch().await?
            && sender.send(Some(Ok(batch))).await.is_ok()
        {}
        // It fails only if the write has, which then tells why.
        let _ = sender.send(None).await;
        Ok::<_, Status>(())
    };
    let written = tokio::select! {
        written = &mut write => written,
        received = receive => {
            received?;
            write.await
        }
    };
    Ok(written.map_err(status)?.inserted_rows.cast_signed())
}

async fn target(
    ctx: &SessionContext,
    command: CommandStatementIngest,
) -> Result<(DeltaTable, WriteMode)> {
    if command.temporary {
        return Err(unsupported("A temporary table"));
    }
    if let Some(key) = command.options.keys().next() {
        return Err(unsupported(&format!("The ingest option {key}")));
    }
    let [catalog, schema] =
        [command.catalog, command.schema].map(|part| part.filter(|part| !part.is_empty()));
    if catalog.is_some() && schema.is_none() {
        return Err(malformed("A target with a catalog needs a schema too"));
    }
    let name = TableName(
        [catalog, schema, Some(command.table)]
            .into_iter()
            .flatten()
            .collect(),
    );
    let table = DeltaTable::for_name(ctx, &name.to_sql()).map_err(status)?;

    let options = command.table_definition_options.unwrap_or_default();
    if options.if_not_exist() != TableNotExistOption::Create {
        // Fails if the table is not there.
        table.version().await.map_err(status)?;
    }
    let mode = match options.if_exists() {
        TableExistsOption::Fail | TableExistsOption::Unspecified => WriteMode::Create,
        TableExistsOption::Append => WriteMode::Append,
        TableExistsOption::Replace => WriteMode::Replace,
    };
    Ok((table, mode))
}
