//! Reads checkpoints, which hold the reconciled state of one version (PROTOCOL.md, "Checkpoints").
//!
//! Classic, multi-part and UUID-named checkpoints share one code path. A checkpoint has one or more
//! parts, in Parquet or JSON, and each part either holds file actions or references sidecar files
//! that do. The file name does not say which, because a classic name may hide a V2 checkpoint
//! (PROTOCOL.md, "Classic checkpoint").

mod decoding;
mod parquet_file;
pub(crate) mod schema;

use std::future::ready;
use std::sync::Arc;

use alluvium_error::{Error, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tokio::sync::OnceCell;

use self::decoding::decode;
use self::parquet_file::{
    ADDS, Kinds, ParquetFile, REMOVES, RowGroup, TABLE_STATE, decode_actions, decode_adds,
};
use crate::entries::json::{Actions, Sidecar};
use crate::entries::listing::CheckpointFiles;
use crate::entries::names::SIDECARS;
use crate::errors::Cause;
use crate::storage::is_absolute;
use crate::table::TableState;
use crate::{FileBatch, FileLocation, LOG_FOLDER, Remove, TableLocation, errors};

/// A checkpoint within both limits caches its `add` actions in memory after the first read.
const CACHED_ROWS: u64 = 200_000;
const CACHED_BYTES: u64 = 128 << 20;
const CONCURRENT_FOOTERS: usize = 16;

#[derive(Debug)]
pub(crate) struct Checkpoint {
    version: i64,
    /// The path of the first part, which identifies the checkpoint.
    path: Path,
    opened: Vec<ParquetFile>,
    /// Files, such as sidecars, that are not opened until file actions are needed.
    deferred: Vec<FileLocation>,
    /// The `add` and `remove` actions embedded in a JSON checkpoint.
    inline: Option<(FileBatch, Vec<Remove>)>,
    files: OnceCell<Vec<ParquetFile>>,
    cached_adds: OnceCell<Vec<FileBatch>>,
}

impl Checkpoint {
    pub fn new(version: i64, path: Path, deferred: Vec<FileLocation>) -> Self {
        let (files, cached_adds) = (OnceCell::new(), OnceCell::new());
        Self {
            version,
            path,
            opened: Vec::new(),
            deferred,
            inline: None,
            files,
            cached_adds,
        }
    }

    /// Reads the protocol, metadata, transaction identifiers and domains. File actions in Parquet
    /// are left for later.
    pub async fn open(table: &TableLocation, files: CheckpointFiles) -> Result<(Self, TableState)> {
        let first = files.parts[0].location.clone();
        let damaged = |cause| errors::damaged_checkpoint(table.describe(&first), cause);
        let mut checkpoint = Self::new(files.version, first.clone(), Vec::new());
        let actions = if first.extension() == Some("json") {
            let mut actions = read_json(table, &first).await.map_err(damaged)?;
            checkpoint.inline = Some((
                FileBatch::from_adds(&actions.adds),
                std::mem::take(&mut actions.removes),
            ));
            vec![actions]
        } else {
            let parts = files
                .parts
                .iter()
                .map(|part| Ok((table.log_file(&part.location)?, Some(part.size))));
            checkpoint.opened = open_all(parts.collect::<Result<_>>()?).await?;
            decode(row_groups(&checkpoint.opened, TABLE_STATE), decode_actions)
                .try_collect()
                .await?
        };
        let mut state = TableState::default();
        for actions in actions {
            state.apply(actions.state);
            for sidecar in &actions.sidecars {
                checkpoint
                    .deferred
                    .push(locate(table, sidecar).map_err(|error| damaged(error.into()))?);
            }
        }
        Ok((checkpoint, state))
    }

    pub fn version(&self) -> i64 {
        self.version
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn sidecars(&self) -> impl Iterator<Item = &Path> {
        self.deferred.iter().map(|file| &file.path)
    }

    pub fn adds(self: Arc<Self>) -> BoxStream<'static, Result<FileBatch>> {
        let inline = stream::iter(self.inline.as_ref().map(|(adds, _)| Ok(adds.clone())));
        let stored = async move {
            if self.cached_adds.get().is_none() {
                let groups = row_groups(self.files().await?, ADDS);
                let total = |size: fn(&RowGroup) -> u64| {
                    groups.iter().map(size).fold(0, u64::saturating_add)
                };
                if total(RowGroup::rows) > CACHED_ROWS
                    || total(|group| group.bytes().1) > CACHED_BYTES
                {
                    return Ok::<_, Error>(decode(groups, decode_adds));
                }
                self.cached_adds
                    .get_or_try_init(|| decode(groups, decode_adds).try_collect())
                    .await?;
            }
            Ok(
                stream::iter(self.cached_adds.get().cloned().unwrap_or_default())
                    .map(Ok)
                    .boxed(),
            )
        };
        inline.chain(stored.try_flatten_stream()).boxed()
    }

    pub fn removes(self: Arc<Self>) -> BoxStream<'static, Result<Vec<Remove>>> {
        let inline = stream::iter(self.inline.as_ref().map(|(_, removes)| Ok(removes.clone())));
        let stored = async move {
            Ok::<_, Error>(decode(
                row_groups(self.files().await?, REMOVES),
                decode_actions,
            ))
        };
        inline
            .chain(
                stored
                    .try_flatten_stream()
                    .and_then(|actions| ready(Ok(actions.removes))),
            )
            .boxed()
    }

    async fn files(&self) -> Result<&Vec<ParquetFile>> {
        let open = || async {
            let deferred = open_all(
                self.deferred
                    .iter()
                    .map(|file| (file.clone(), None))
                    .collect(),
            )
            .await?;
            Ok([self.opened.clone(), deferred].concat())
        };
        self.files.get_or_try_init(open).await
    }
}

async fn read_json(table: &TableLocation, path: &Path) -> Result<Actions, Cause> {
    let actions = Actions::parse(&table.store().get(path).await?.bytes().await?)?;
    // A file truncated at a line break is still valid JSON, so this is the only sign of it.
    if actions.state.protocol.is_none() || actions.state.metadata.is_none() {
        return Err("it lacks the protocol or the metadata".into());
    }
    Ok(actions)
}

async fn open_all(files: Vec<(FileLocation, Option<u64>)>) -> Result<Vec<ParquetFile>> {
    let is_alone = files.len() == 1;
    let opening = stream::iter(files).map(|(file, size)| ParquetFile::open(file, size, is_alone));
    opening.buffered(CONCURRENT_FOOTERS).try_collect().await
}

fn row_groups(files: &[ParquetFile], kinds: Kinds) -> Vec<RowGroup> {
    files
        .iter()
        .flat_map(|file| file.row_groups(kinds))
        .collect()
}

/// A relative sidecar path starts at `_delta_log/_sidecars`, not at the table's root (PROTOCOL.md,
/// "Sidecar File Information").
fn locate(table: &TableLocation, sidecar: &Sidecar) -> Result<FileLocation> {
    if is_absolute(&sidecar.path) {
        return table.resolve(&sidecar.path);
    }
    table.resolve(&format!("{LOG_FOLDER}/{SIDECARS}/{}", sidecar.path))
}
