//! Reads and writes actions as newline-delimited JSON (PROTOCOL.md, "Delta Log Entries"): commits,
//! log compaction files and JSON checkpoints.

use std::fmt::Display;

use alluvium_error::{Error, Result, bail, err};
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{Stream, StreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::names;
use super::sums::Sums;
use crate::errors::Cause;
use crate::table::TableState;
use crate::{Add, Cdc, CommitInfo, DomainMetadata, Metadata, Protocol, Remove, TableLocation, Txn};

/// Files that one task fetches and parses, and the number of such tasks at a time.
const FILES_PER_TASK: usize = 16;
const TASKS: usize = 8;

/// The `commitInfo` field in which our commits record how many other actions they have. It reveals
/// lost lines without another request, even lines that affect no total in the version checksum.
pub(crate) const ACTION_COUNT: &str = "alluvium.numActions";

/// A reference from a V2 checkpoint to a file that holds its file actions (PROTOCOL.md,
/// "Sidecar File Information").
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sidecar {
    pub path: String,
    pub size_in_bytes: Option<u64>,
    pub modification_time: Option<i64>,
}

/// The actions of one log file, by kind. Their order within the file has no meaning.
#[derive(Debug, Default)]
pub(crate) struct Actions {
    pub state: TableState,
    pub adds: Vec<Add>,
    pub removes: Vec<Remove>,
    pub cdcs: Vec<Cdc>,
    pub sidecars: Vec<Sidecar>,
    /// The `commitInfo` action, left unparsed because log replay does not need it.
    pub info: Option<Box<RawValue>>,
    /// Whether the file has an [`ACTION_COUNT`] that matches, and so is known to be complete.
    pub is_counted: bool,
    /// The number of actions other than `commitInfo`, unknown ones included.
    count: usize,
    /// Whether the protocol, the metadata, or one application's `txn` or one domain appeared twice.
    repeats_state: bool,
}

/// One line of a log file. Unknown actions are ignored (PROTOCOL.md, "Protocol Evolution").
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    add: Option<Add>,
    remove: Option<Box<Remove>>,
    cdc: Option<Box<Cdc>>,
    protocol: Option<Box<Protocol>>,
    meta_data: Option<Box<Metadata>>,
    txn: Option<Box<Txn>>,
    domain_metadata: Option<Box<DomainMetadata>>,
    sidecar: Option<Box<Sidecar>>,
    commit_info: Option<Box<RawValue>>,
}

impl Actions {
    pub fn parse(bytes: &[u8]) -> Result<Self, Cause> {
        let text = str::from_utf8(bytes)?;
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        let mut actions = Self::default();
        for line in serde_json::Deserializer::from_str(text).into_iter() {
            actions.push(line?);
        }
        Ok(actions)
    }

    fn push(&mut self, line: Line) {
        let state = &mut self.state;
        self.count += usize::from(line.commit_info.is_none());
        self.adds.extend(line.add);
        self.removes.extend(line.remove.map(|remove| *remove));
        self.cdcs.extend(line.cdc.map(|cdc| *cdc));
        self.sidecars.extend(line.sidecar.map(|sidecar| *sidecar));
        if let Some(info) = line.commit_info {
            self.info.get_or_insert(info);
        }
        if let Some(protocol) = line.protocol {
            self.repeats_state |= state.protocol.replace(*protocol).is_some();
        }
        if let Some(metadata) = line.meta_data {
            self.repeats_state |= state.metadata.replace(*metadata).is_some();
        }
        if let Some(txn) = line.txn {
            self.repeats_state |= state.txns.insert(txn.app_id.clone(), *txn).is_some();
        }
        if let Some(domain) = line.domain_metadata {
            self.repeats_state |= state
                .domains
                .insert(domain.domain.clone(), *domain)
                .is_some();
        }
    }

    /// Rejects a log compaction file whose actions are not reconciled (PROTOCOL.md,
    /// "Log Compaction Files"). Some writers just concatenate the commits, and then nothing says
    /// which of two actions on the same file is the newer.
    fn into_reconciled(self) -> Result<Self, Cause> {
        let mut keys = self
            .adds
            .iter()
            .map(Add::key)
            .chain(self.removes.iter().map(Remove::key));
        if self.repeats_state || !keys.all_unique() {
            return Err("it holds actions that contradict each other".into());
        }
        Ok(self)
    }

    /// Checks a commit against the action count and the [`Sums`] in its `commitInfo`, if it has
    /// them. Fails if actions are missing, and returns `false` if the sums differ.
    fn check_as_written(&mut self, table: &TableLocation, file: &Path) -> Result<bool> {
        #[derive(Deserialize)]
        struct Info {
            #[serde(rename = "alluvium.numActions")]
            written: usize,
            #[serde(rename = "alluvium.checksums")]
            sums: Option<Sums>,
        }
        let info = self
            .info
            .as_ref()
            .map(|info| serde_json::from_str(info.get()));
        let Some(Ok(Info { written, sums })) = info else {
            return Ok(true);
        };
        if self.count < written {
            let version = names::last_version(file).unwrap_or_default();
            bail!(
                DELTA_TXN_LOG_FAILED_INTEGRITY,
                "the commit {} has lost lines: it holds {} of its {written} actions. Put a sound \
                 copy in its place. To go on without what was lost, remove `{ACTION_COUNT}` from \
                 its first line, and delete {} and all later .crc files",
                table.describe(file),
                self.count,
                table.describe(&names::checksum(table, version))
            );
        }
        self.is_counted = self.count == written;
        // Extra actions mean that someone appended to the file on purpose, so the sums do not
        // apply.
        let Some(sums) = sums.filter(|_| self.is_counted) else {
            return Ok(true);
        };
        let mut found = Sums::default();
        self.adds.iter().for_each(|file| found.count_add(file));
        self.removes
            .iter()
            .for_each(|file| found.count_remove(file));
        self.cdcs.iter().for_each(|file| found.count_changes(file));
        Ok(found.confirm(sums))
    }

    pub fn commit_info(&self) -> CommitInfo {
        let info = self
            .info
            .as_ref()
            .and_then(|info| serde_json::from_str(info.get()).ok());
        info.unwrap_or_default()
    }
}

/// Appends `action` to the text of a file.
pub(crate) fn write_line(text: &mut Vec<u8>, action: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *text, action)?;
    text.push(b'\n');
    Ok(())
}

/// Fetches and parses `files` in parallel, in groups of consecutive files. Yields the result of
/// `digest` for each group, in order.
pub(crate) fn read_groups<T: Send + 'static>(
    table: &TableLocation,
    files: Vec<Path>,
    digest: fn(Vec<Actions>) -> T,
) -> impl Stream<Item = Result<T>> + Send + use<T> {
    let groups = files
        .chunks(FILES_PER_TASK)
        .map(<[Path]>::to_vec)
        .collect_vec();
    let table = table.clone();
    stream::iter(groups)
        .map(move |group| read_group(table.clone(), group, digest))
        .buffered(TASKS)
}

async fn read_group<T: Send + 'static>(
    table: TableLocation,
    files: Vec<Path>,
    digest: fn(Vec<Actions>) -> T,
) -> Result<T> {
    let contents = match read_from_disk(&table, &files).await? {
        Some(contents) => contents,
        None => try_join_all(files.iter().map(|file| fetch(&table, file))).await?,
    };
    let location = table.clone();
    let parse = move || -> Result<_> {
        let mut changed = Vec::new();
        let parsed = contents.into_iter().zip(&files).map(|(bytes, file)| {
            let mut actions = Actions::parse(&bytes);
            if names::is_compaction(file) {
                actions = actions.and_then(Actions::into_reconciled);
            }
            let mut actions =
                actions.map_err(|cause| damaged_commit(table.describe(file), cause))?;
            if !names::is_compaction(file) && !actions.check_as_written(&table, file)? {
                changed.extend(names::last_version(file));
            }
            Ok(actions)
        });
        Ok((digest(parsed.collect::<Result<_>>()?), changed))
    };
    let (digested, changed) = tokio::task::spawn_blocking(parse).await??;
    for version in changed {
        check_change_is_accepted(&location, version).await?;
    }
    Ok(digested)
}

/// Fails for a commit that was edited after it was written, unless its `.crc` file is gone.
/// Deleting that file is how the table's owner accepts the edit.
async fn check_change_is_accepted(table: &TableLocation, version: i64) -> Result<()> {
    let checksum = names::checksum(table, version);
    match table.store().head(&checksum).await {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => bail!(
            DELTA_TXN_LOG_FAILED_INTEGRITY,
            "the commit {} was changed after it was written: a path, a partition value, a \
             deletion vector or statistics differ. Put a sound copy in its place. If the change \
             is yours, delete {} and all later .crc files",
            table.describe(&names::commit(table, version)),
            table.describe(&checksum)
        ),
    }
}

/// Reads only the `commitInfo` of a commit, which is empty if it has none.
pub(crate) async fn read_commit_info(table: &TableLocation, version: i64) -> Result<CommitInfo> {
    let file = names::commit(table, version);
    let bytes = table.store().get(&file).await?.bytes().await?;
    let first_line = bytes
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    let actions = match Actions::parse(first_line) {
        Ok(first) if first.info.is_some() => first,
        _ => {
            Actions::parse(&bytes).map_err(|cause| damaged_commit(table.describe(&file), cause))?
        }
    };
    Ok(actions.commit_info())
}

/// Reads several local files in one blocking task, where the object store would spawn one for each.
/// Returns `None` if the table is not local or a read fails. The caller then goes through the
/// store, so that errors have their usual form.
async fn read_from_disk(table: &TableLocation, files: &[Path]) -> Result<Option<Vec<Bytes>>> {
    if !table.is_local() {
        return Ok(None);
    }
    let (table, files) = (table.clone(), files.to_vec());
    let read = move |file: &Path| Some(std::fs::read(table.allowed_disk_path(file)?).ok()?.into());
    Ok(tokio::task::spawn_blocking(move || files.iter().map(read).collect()).await?)
}

async fn fetch(table: &TableLocation, file: &Path) -> Result<Bytes> {
    Ok(table.store().get(file).await?.bytes().await?)
}

fn damaged_commit(file: impl Display, cause: impl Display) -> Error {
    err!(
        DELTA_DAMAGED_COMMIT,
        "the commit file {file} is torn or damaged: {cause}. Put a sound copy in its place"
    )
}
