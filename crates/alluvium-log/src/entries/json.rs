//! Files of actions as lines of JSON: commits, compacted commits and some checkpoints.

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

/// The member of `commitInfo` in which our commits count their other actions. Lost lines then show
/// without another request, even those that change no total of the version's checksum.
pub(crate) const ACTION_COUNT: &str = "alluvium.numActions";

/// A file of a V2 checkpoint that holds file actions.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sidecar {
    pub path: String,
    pub size_in_bytes: Option<u64>,
    pub modification_time: Option<i64>,
}

/// The actions of one file, by kind. Their order in the file means nothing.
#[derive(Debug, Default)]
pub(crate) struct Actions {
    pub state: TableState,
    pub adds: Vec<Add>,
    pub removes: Vec<Remove>,
    pub cdcs: Vec<Cdc>,
    pub sidecars: Vec<Sidecar>,
    /// Left as text, as replay has no use for it.
    pub info: Option<Box<RawValue>>,
    /// Whether the file counts its own actions, and so is known to be whole.
    pub is_counted: bool,
    /// The actions other than `commitInfo`, unknown ones included.
    count: usize,
    /// Whether an action of `state` came more than once.
    repeats_state: bool,
}

/// Unknown actions are ignored, as the protocol demands.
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

    /// Some writers compact commits by joining their lines, after which nothing tells which of two
    /// actions on one thing is the newer.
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

    /// Fails if the commit `file` holds fewer actions than it says. Returns whether its file
    /// actions still have the sums that they were written with, if it has any.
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
        // With more actions than were written, someone has added to the file on purpose.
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

/// Fetches and parses `files` in parallel, yielding in order what `digest` makes of each group.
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

/// The owner of a table accepts a commit that was changed by deleting its checksum file.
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

/// Reads several local files on one thread, where the store would take a thread for each.
/// `None` leaves them to the store, whose errors the callers know.
async fn read_from_disk(table: &TableLocation, files: &[Path]) -> Result<Option<Vec<Bytes>>> {
    if table.url().scheme() != "file" {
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
