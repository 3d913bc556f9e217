//! A snapshot: the state of a table at one version (PROTOCOL.md, "Delta Table Specification").
//!
//! The protocol, metadata, transaction identifiers and domains are loaded eagerly. The checkpoint's
//! file actions are normally read only when the files are asked for.

mod clustering;
mod file_set;
mod integrity;
mod loading;
mod newer;
mod tail;
mod uncommitted;

use std::sync::Arc;

use alluvium_error::Result;
use futures::stream::BoxStream;
use object_store::ObjectMeta;

use self::file_set::FileSet;
pub(crate) use self::integrity::{check_not_lost, read_commits};
pub(crate) use self::loading::{Advance, load};
pub(crate) use self::tail::Run;
use crate::checkpoint::Checkpoint;
use crate::entries::json::read_commit_info;
use crate::table::TableState;
use crate::{Add, FileBatch, Remove, TableDescriptor, TableLocation, errors};

pub struct Snapshot {
    table: Arc<TableDescriptor>,
    /// Transactions and domains; the protocol and the metadata are in `table`.
    state: Arc<TableState>,
    files: Arc<FileSet>,
    /// The log file that ends this version, normally its commit. Comparing it with the store
    /// detects a log that was cleaned up or replaced.
    anchor: Option<ObjectMeta>,
    /// The version at which the log was last listed, or at which we last wrote a checkpoint.
    listed_version: i64,
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Snapshot({} at version {})",
            self.location(),
            self.version()
        )
    }
}

impl Snapshot {
    /// An in-memory snapshot, at version 0, of `files` that have no log. It cannot be committed to.
    pub fn detached(
        location: TableLocation,
        table: Arc<TableDescriptor>,
        files: Vec<Add>,
    ) -> Result<Self> {
        let run = Arc::new(Run {
            adds: FileBatch::from_adds(&files),
            removes: Vec::new(),
        });
        let files = Arc::new(FileSet::new(location, 0, &table, None, vec![run]));
        Ok(Self {
            table,
            state: Arc::default(),
            files,
            anchor: None,
            listed_version: 0,
        })
    }

    /// A read-only view of the same files under a table definition that is not yet committed.
    pub fn redefined(&self, table: Arc<TableDescriptor>) -> Self {
        Self {
            table,
            state: Arc::clone(&self.state),
            files: Arc::clone(&self.files),
            anchor: self.anchor.clone(),
            listed_version: self.listed_version,
        }
    }

    pub fn version(&self) -> i64 {
        self.files.version
    }

    pub fn location(&self) -> &TableLocation {
        &self.files.table
    }

    pub fn table(&self) -> &Arc<TableDescriptor> {
        &self.table
    }

    /// The live files, in the same order on each call.
    ///
    /// The files of a small checkpoint are cached in memory, while a large one is streamed again on
    /// each call. The stream ends with an error if the files contradict the version checksum.
    pub fn files(&self) -> BoxStream<'static, Result<FileBatch>> {
        self.files.files()
    }

    /// The `remove` actions in this snapshot, including expired ones that no checkpoint has
    /// dropped.
    pub fn tombstones(&self) -> BoxStream<'static, Result<Vec<Remove>>> {
        self.files.tombstones()
    }

    /// The version in the latest `txn` action of `app_id` (PROTOCOL.md, "Transaction Identifiers").
    pub fn txn_version(&self, app_id: &str) -> Option<i64> {
        self.state.txns.get(app_id).map(|txn| txn.version)
    }

    /// When this version was committed, in milliseconds since the epoch.
    pub async fn timestamp(&self) -> Result<i64> {
        let version = self.version();
        if self.table.config().in_commit_timestamps_from.is_some() {
            let info = read_commit_info(self.location(), version).await?;
            return info
                .in_commit_timestamp
                .ok_or_else(|| errors::missing_commit_timestamp(version));
        }
        Ok(self
            .anchor
            .as_ref()
            .map_or(0, |file| file.last_modified.timestamp_millis()))
    }

    /// The configuration of a metadata domain.
    pub fn domain(&self, name: &str) -> Option<&str> {
        let domain = self
            .state
            .domains
            .get(name)
            .filter(|domain| !domain.removed)?;
        Some(&domain.configuration)
    }

    /// The names of the metadata domains.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        let live = self.state.domains.values().filter(|domain| !domain.removed);
        live.map(|domain| domain.domain.as_str())
    }

    pub(crate) fn state(&self) -> &TableState {
        &self.state
    }

    pub(crate) fn never_had_files(&self) -> bool {
        self.files.never_had_files()
    }

    pub(crate) fn is_checkpointed(&self) -> bool {
        self.files
            .effective()
            .checkpoint
            .as_ref()
            .is_some_and(|checkpoint| checkpoint.version() == self.version())
    }

    /// Stops using the checkpoint, if the log can rebuild this version without it.
    pub(crate) async fn fall_back(&self) -> bool {
        self.files.effective().fall_back().await.is_some()
    }

    /// This snapshot, backed by `checkpoint`, which must be of the same version.
    pub(crate) fn rebased(&self, checkpoint: Checkpoint) -> Self {
        let mut files = FileSet::new(
            self.location().clone(),
            self.version(),
            &self.table,
            Some(Arc::new(checkpoint)),
            Vec::new(),
        );
        files.predicted = self.files.predicted;
        Self {
            table: Arc::clone(&self.table),
            state: Arc::clone(&self.state),
            files: Arc::new(files),
            anchor: self.anchor.clone(),
            listed_version: self.version(),
        }
    }
}
