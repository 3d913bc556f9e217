//! One version of a table. Its definition is read at once, and its files only when asked for.

mod clustering;
mod file_set;
mod integrity;
mod loading;
mod tail;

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
    /// The log file that ends this version: its commit, if that exists.
    anchor: Option<ObjectMeta>,
    /// The last version at which the newest checkpoint was known.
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
    /// Version 0 of a table that has these files and no log. Nothing can be committed on it.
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

    /// The same files under a definition that is yet to be committed, for reading only.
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
    /// An ordinary table's files stay in memory; a huge checkpoint is streamed anew each time.
    /// The stream ends with an error if they are not those of the version's checksum.
    pub fn files(&self) -> BoxStream<'static, Result<FileBatch>> {
        self.files.files()
    }

    /// The removed files that the log still remembers.
    pub fn tombstones(&self) -> BoxStream<'static, Result<Vec<Remove>>> {
        self.files.tombstones()
    }

    /// The last version that an application recorded for its writes.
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
                .ok_or(errors::missing_commit_timestamp(version));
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

    /// This version, read from its own checkpoint.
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
