//! A table's log: the entry point for snapshots, history and changes.

mod changes;
mod following;
mod history;
mod retained;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use alluvium_error::{Error, Result};
use parking_lot::Mutex;

pub use self::changes::{ChangeFeed, ChangeFile, ChangeKind, ChangedRows, CommitChanges};
pub(crate) use self::changes::{cdc_file, difference};
pub use self::following::FollowedCommit;
pub use self::history::HistoryEntry;
pub use self::retained::FileNames;
use crate::entries::listing::Avoid;
use crate::snapshot::{Advance, load};
use crate::{Clock, Committer, PutIfAbsent, Snapshot, SystemClock, TableLocation, errors};

/// A handle on one table's log. Share one per table: it caches the latest snapshot, and serializes
/// this process's commits.
#[derive(Debug)]
pub struct DeltaLog {
    location: TableLocation,
    clock: Arc<dyn Clock>,
    pub(crate) committer: Arc<dyn Committer>,
    newest: Mutex<Option<Arc<Snapshot>>>,
    /// A fair lock, so that writers in one process take turns instead of racing for a version.
    pub(crate) commit_turn: tokio::sync::Mutex<()>,
    /// The version that this handle committed last, or -1.
    pub(crate) last_committed: AtomicI64,
    /// The cutoff time of this process's last log cleanup, so that the same cleanup is not
    /// repeated.
    pub(crate) cleaned_until: AtomicI64,
}

impl DeltaLog {
    pub fn new(location: TableLocation) -> Arc<Self> {
        Self::with_clock(location, Arc::new(SystemClock))
    }

    pub fn with_clock(location: TableLocation, clock: Arc<dyn Clock>) -> Arc<Self> {
        Self::with_committer(location, clock, Arc::new(PutIfAbsent))
    }

    pub fn with_committer(
        location: TableLocation,
        clock: Arc<dyn Clock>,
        committer: Arc<dyn Committer>,
    ) -> Arc<Self> {
        Arc::new(Self {
            location,
            clock,
            committer,
            newest: Mutex::default(),
            commit_turn: tokio::sync::Mutex::default(),
            last_committed: AtomicI64::new(-1),
            cleaned_until: AtomicI64::new(i64::MIN),
        })
    }

    pub fn location(&self) -> &TableLocation {
        &self.location
    }

    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    /// The latest snapshot. Every call checks the store, but usually reads only the commits after
    /// the cached snapshot.
    pub async fn latest(&self) -> Result<Arc<Snapshot>> {
        self.try_latest().await?.ok_or_else(|| self.not_a_table())
    }

    /// As [`Self::latest`], but `None` where there is no table.
    #[tracing::instrument(name = "snapshot", level = "debug", skip_all, fields(table = %self.location))]
    pub async fn try_latest(&self) -> Result<Option<Arc<Snapshot>>> {
        let cached = self.newest.lock().clone();
        let advance = match &cached {
            Some(snapshot) => {
                let next_is_ours = self.last_committed.load(Relaxed) == snapshot.version() + 1;
                snapshot.advance(next_is_ours).await?
            }
            None => Advance::Reload,
        };
        let latest = match advance {
            Advance::Unchanged => return Ok(cached),
            Advance::Newer(snapshot) => Some(snapshot),
            Advance::Reload => load(&self.location, None, Avoid::default()).await?,
        };
        let mut newest = self.newest.lock();
        let version =
            |snapshot: &Option<Arc<Snapshot>>| snapshot.as_ref().map(|snapshot| snapshot.version());
        let overtaken =
            version(&newest) != version(&cached) && version(&newest) >= version(&latest);
        if !overtaken {
            newest.clone_from(&latest);
        }
        Ok(latest)
    }

    #[tracing::instrument(name = "snapshot", level = "debug", skip(self), fields(table = %self.location))]
    pub async fn at_version(&self, version: i64) -> Result<Arc<Snapshot>> {
        let cached = self
            .newest
            .lock()
            .clone()
            .filter(|snapshot| snapshot.version() == version);
        if let Some(snapshot) = cached
            && snapshot.is_in_log().await?
        {
            return Ok(snapshot);
        }
        load(&self.location, Some(version), Avoid::default())
            .await?
            .ok_or_else(|| self.not_a_table())
    }

    /// The snapshot of a version that was just committed. If it is still the latest, this updates
    /// the cached snapshot instead of loading from a checkpoint.
    pub async fn just_committed(&self, version: i64) -> Result<Arc<Snapshot>> {
        match self.latest().await? {
            latest if latest.version() == version => Ok(latest),
            _ => self.at_version(version).await,
        }
    }

    pub(crate) fn forget_snapshot(&self) {
        *self.newest.lock() = None;
    }

    /// Replaces the cached snapshot with `snapshot`, unless the cache is empty or newer.
    pub(crate) fn remember(&self, snapshot: Snapshot) {
        let mut newest = self.newest.lock();
        if newest
            .as_ref()
            .is_some_and(|newest| newest.version() <= snapshot.version())
        {
            *newest = Some(Arc::new(snapshot));
        }
    }

    fn not_a_table(&self) -> Error {
        errors::not_a_table(&self.location)
    }
}
