//! Writes a checkpoint (PROTOCOL.md, "Checkpoints"), streaming the files so that the writer buffers
//! at most one row group.
//!
//! A classic checkpoint is one Parquet file. A V2 checkpoint is a UUID-named JSON file and one
//! sidecar (PROTOCOL.md, "V2 Spec").

use std::sync::Arc;

use alluvium_error::{Error, Result, err};
use alluvium_parquet::{FileFormat, FileWriter};
use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde_json::json;
use uuid::Uuid;

use crate::checkpoint::{Checkpoint, schema};
use crate::clock::before;
use crate::entries::json::{Sidecar, write_line};
use crate::entries::names;
use crate::{Action, FileBatch, Remove, Snapshot};

/// Writes the checkpoint of `snapshot` and points `_last_checkpoint` at it. It keeps the
/// tombstones of files removed after `cutoff`.
pub(crate) async fn write(snapshot: &Snapshot, now: i64, cutoff: i64) -> Result<Checkpoint> {
    let (table, version) = (snapshot.location(), snapshot.version());
    let state = state_actions(snapshot, now);
    let (path, data_file, counts) = if snapshot.table().config().v2_checkpoints {
        let name = format!("{}.parquet", Uuid::new_v4());
        let sidecar = table.log_dir().join(names::SIDECARS).join(name.as_str());
        let counts = write_parquet(snapshot, &sidecar, &[], cutoff).await?;
        let file = table.store().head(&sidecar).await?;
        let sidecar_action = Sidecar {
            path: name,
            size_in_bytes: Some(file.size),
            modification_time: Some(file.last_modified.timestamp_millis()),
        };
        (
            write_manifest(snapshot, &state, sidecar_action).await?,
            sidecar,
            counts,
        )
    } else {
        let path = names::versioned(table, version, ".checkpoint.parquet");
        let counts = write_parquet(snapshot, &path, &state, cutoff).await?;
        (path.clone(), path, counts)
    };
    let hint = json!({"version": version, "size": state.len() + counts.adds + counts.removes, "numOfAddFiles": counts.adds});
    table
        .store()
        .put(
            &table.log_dir().join(names::LAST_CHECKPOINT),
            hint.to_string().into(),
        )
        .await?;
    Ok(Checkpoint::new(
        version,
        path,
        vec![table.log_file(&data_file)?],
    ))
}

fn state_actions(snapshot: &Snapshot, now: i64) -> Vec<Action> {
    let (table, state) = (snapshot.table(), snapshot.state());
    let cutoff = table
        .config()
        .transaction_retention
        .map(|retention| before(now, retention));
    let txns = state.txns.values().filter(|txn| {
        cutoff
            .zip(txn.last_updated)
            .is_none_or(|(cutoff, updated)| updated > cutoff)
    });
    let domains = state.domains.values().filter(|domain| !domain.removed);
    [
        Action::Protocol(table.protocol().clone()),
        Action::Metadata(table.metadata().clone()),
    ]
    .into_iter()
    .chain(txns.cloned().map(Action::Txn))
    .chain(domains.cloned().map(Action::DomainMetadata))
    .collect()
}

async fn write_manifest(snapshot: &Snapshot, state: &[Action], sidecar: Sidecar) -> Result<Path> {
    let mut text = Vec::new();
    write_line(
        &mut text,
        &json!({"checkpointMetadata": {"version": snapshot.version()}}),
    )?;
    write_line(&mut text, &json!({"sidecar": sidecar}))?;
    // The protocol and metadata come last, so that a truncated file lacks them and is rejected.
    state
        .iter()
        .rev()
        .try_for_each(|action| write_line(&mut text, action))?;
    let suffix = format!(".checkpoint.{}.json", Uuid::new_v4());
    let path = names::versioned(snapshot.location(), snapshot.version(), &suffix);
    snapshot.location().store().put(&path, text.into()).await?;
    Ok(path)
}

#[derive(Default)]
struct Counts {
    adds: usize,
    removes: usize,
}

/// Each kind of action gets row groups of its own, which readers of the others can skip.
async fn write_parquet(
    snapshot: &Snapshot,
    path: &Path,
    state: &[Action],
    cutoff: i64,
) -> Result<Counts> {
    let table = snapshot.table();
    let mut writer = ActionWriter::new(snapshot, path, !state.is_empty())?;
    let mut counts = Counts::default();
    writer.write_actions(state).await?;
    writer.file.end_group().await.map_err(failed)?;

    let mut batches = snapshot.files();
    while let Some(batch) = batches.try_next().await? {
        let adds = schema::adds(&batch, table)?;
        counts.adds += adds.len();
        writer.write_adds(Arc::new(adds)).await?;
    }
    writer.file.end_group().await.map_err(failed)?;

    let mut tombstones = snapshot.tombstones();
    while let Some(removes) = tombstones.try_next().await? {
        let unexpired = removes
            .into_iter()
            .filter(|remove| remove.deletion_timestamp.unwrap_or(0) > cutoff);
        let removes: Vec<_> = unexpired
            .map(|remove| {
                Action::Remove(Remove {
                    data_change: false,
                    ..remove
                })
            })
            .collect();
        counts.removes += removes.len();
        writer.write_actions(&removes).await?;
    }
    writer.file.finish().await.map_err(failed)?;
    Ok(counts)
}

struct ActionWriter {
    /// `add` comes first.
    schema: SchemaRef,
    file: FileWriter,
}

impl ActionWriter {
    fn new(snapshot: &Snapshot, path: &Path, with_state: bool) -> Result<Self> {
        let add = schema::adds(&FileBatch::from_adds(&[]), snapshot.table())?;
        let mut columns = vec![
            Arc::new(Field::new("add", add.data_type().clone(), true)),
            Arc::new(Field::new(
                "remove",
                DataType::Struct(schema::remove()),
                true,
            )),
        ];
        if with_state {
            columns.extend(schema::table_state().iter().cloned());
        }
        let schema = Arc::new(Schema::new(columns));
        let compression = snapshot.table().config().compression.into();
        let format =
            FileFormat::for_checkpoint(Arc::clone(&schema), compression).map_err(failed)?;
        let store = Arc::clone(snapshot.location().store());
        let file = FileWriter::new(Arc::new(format), store, path.clone()).map_err(failed)?;
        Ok(Self { schema, file })
    }

    async fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        self.file.write(&rows).await.map_err(failed)
    }

    async fn write_adds(&mut self, adds: ArrayRef) -> Result<()> {
        let others = self.schema.fields()[1..]
            .iter()
            .map(|field| new_null_array(field.data_type(), adds.len()));
        let columns = [Arc::clone(&adds)].into_iter().chain(others).collect();
        self.write(columns).await
    }

    async fn write_actions(&mut self, actions: &[Action]) -> Result<()> {
        if actions.is_empty() {
            return Ok(());
        }
        let others = Schema::new(Fields::from(&self.schema.fields()[1..]));
        let mut decoder = ReaderBuilder::new(Arc::new(others)).build_decoder()?;
        decoder.serialize(actions)?;
        let Some(others) = decoder.flush()? else {
            return Ok(());
        };
        let adds = new_null_array(self.schema.field(0).data_type(), others.num_rows());
        let columns = [&[adds], others.columns()].concat();
        self.write(columns).await
    }
}

/// Rewords a storage error, because the Parquet writer's message would call the checkpoint a data
/// file.
fn failed(error: Error) -> Error {
    match error.cause::<object_store::Error>() {
        Some(cause) => err!(STORAGE_ERROR, "{cause}").caused_by(error),
        None => error,
    }
}
