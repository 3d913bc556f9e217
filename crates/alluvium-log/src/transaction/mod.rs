//! Optimistic transactions.
//!
//! A transaction gathers actions against the snapshot that it read. To commit, it checks each
//! commit made since then (a winner) for conflicts, and proposes the next version to the table's
//! [`Committer`](crate::Committer). If another writer takes that version, it repeats both steps. So
//! a commit succeeds only if no commit between its snapshot and its version conflicts with it.

mod bulk;
mod conflict;
mod draft;
mod overlap;
mod read_only;
mod rebase;
mod row_ids;
mod stamp;
mod winner;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use alluvium_error::{Result, err};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use roaring::RoaringTreemap;
use uuid::Uuid;

use self::bulk::Bulk;
use self::conflict::{Footprint, conflict_error};
pub use self::draft::Draft;
pub use self::row_ids::DOMAIN as ROW_TRACKING_DOMAIN;
use self::stamp::Rendered;
use self::winner::Winner;
use crate::entries::checksum;
use crate::entries::checksum::Checksum;
use crate::snapshot::{check_not_lost, read_commits};
use crate::storage::Turn;
use crate::upkeep::warn_of_upkeep;
use crate::{
    Action, Add, CLUSTERING_DOMAIN, CommitInfo, DeltaLog, DomainMetadata, Feature, IsolationLevel,
    Proposal, Snapshot, TableDescriptor, Totals, Upkeep, Verdict, errors,
};

const ENGINE: &str = concat!("Alluvium/", env!("CARGO_PKG_VERSION"));

/// The operation to record in a commit's `commitInfo`, as shown by DESCRIBE HISTORY.
#[derive(Debug, Clone, Default)]
pub struct Operation {
    pub name: String,
    pub parameters: BTreeMap<String, String>,
    pub metrics: BTreeMap<String, String>,
    pub user_metadata: Option<String>,
    pub user_name: Option<String>,
    /// Further members, of any name.
    pub notes: serde_json::Map<String, serde_json::Value>,
}

/// A read's predicate, for conflict detection: whether any live row of the given files may match
/// it.
pub type RowMatcher = Arc<dyn Fn(Vec<Add>) -> BoxFuture<'static, bool> + Send + Sync>;

/// Tells where a rewrite such as OPTIMIZE moved rows.
///
/// The argument maps the path of each removed file to row positions in it, or to `None` for all its
/// rows. The result has the paths of the new files and those rows' positions in them, or is `None`
/// if the positions are unknown.
pub type Relocator = Box<
    dyn Fn(&HashMap<String, Option<RoaringTreemap>>) -> Option<Vec<(String, RoaringTreemap)>>
        + Send
        + Sync,
>;

/// One read of the table. The default is a read of all of it.
#[derive(Clone, Default)]
pub struct ReadSet {
    /// The paths of the files that were read, as in the log.
    pub files: Vec<String>,
    /// The read's predicate. `None` means that the whole table was read.
    pub matches: Option<RowMatcher>,
}

impl fmt::Debug for ReadSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadSet")
            .field("files", &self.files)
            .field("whole_table", &self.matches.is_none())
            .finish()
    }
}

pub struct Transaction {
    log: Arc<DeltaLog>,
    read: Option<Arc<Snapshot>>,
    new_table: Option<Arc<TableDescriptor>>,
    actions: Vec<Action>,
    bulk: Bulk,
    reads: Vec<ReadSet>,
    is_exclusive: bool,
    relocator: Option<Relocator>,
    upkeep: Upkeep,
}

impl Transaction {
    /// Starts from the snapshot `read`. With none, the commit creates the table.
    pub fn new(log: Arc<DeltaLog>, read: Option<Arc<Snapshot>>) -> Self {
        Self {
            log,
            read,
            new_table: None,
            actions: Vec::new(),
            bulk: Bulk::default(),
            reads: Vec::new(),
            is_exclusive: false,
            relocator: None,
            upkeep: Upkeep::default(),
        }
    }

    /// Creates, replaces or alters the table. This is the only way to change protocol or metadata.
    pub fn set_table(&mut self, table: impl Into<Arc<TableDescriptor>>) {
        self.new_table = Some(table.into());
    }

    /// Adds file, `txn` and domain actions.
    pub fn extend(&mut self, actions: impl IntoIterator<Item = Action>) {
        self.actions.extend(actions);
    }

    /// Records a read for conflict detection. Call it even if the read found no files: a
    /// transaction that only adds files and records no read is a blind append.
    pub fn record_read(&mut self, read: ReadSet) {
        self.reads.push(read);
    }

    pub fn reads(&self) -> &[ReadSet] {
        &self.reads
    }

    /// Makes every commit after the read snapshot a conflict.
    pub fn set_exclusive(&mut self) {
        self.is_exclusive = true;
    }

    /// Lets a rewrite commit even if a concurrent commit deleted rows from its input files. The
    /// same rows are then deleted from the new files, with deletion vectors.
    pub fn set_relocator(&mut self, relocator: Relocator) {
        self.relocator = Some(relocator);
    }

    pub fn set_upkeep(&mut self, upkeep: Upkeep) {
        self.upkeep = upkeep;
    }

    /// Commits, and returns the new version. Retries when another writer takes the version, unless
    /// that writer's commit conflicts.
    #[tracing::instrument(
        name = "commit",
        level = "debug",
        skip_all,
        fields(table = %self.log.location(), operation = operation.name)
    )]
    pub async fn commit(mut self, operation: Operation) -> Result<i64> {
        let table = self.table()?;
        self.validate(&table, &self.actions)?;
        self.complete(&table).await?;
        // Deleting relocated rows from the new files needs deletion vectors.
        self.relocator.take_if(|_| !table.config().deletion_vectors);
        let mut footprint = Footprint::new(&self, &table);
        let info = self.commit_info(operation, &footprint);

        let log = Arc::clone(&self.log);
        let turn = (
            log.commit_turn.lock().await,
            Turn::wait_for(log.location()).await,
        );
        let mut checked = self.read.clone();
        // The retries are unbounded: each lost attempt means that another writer made progress.
        let (previous, commit, totals) = loop {
            let latest = latest_to_commit_on(&log, checked.as_deref()).await?;
            self.check_winners(&mut footprint, checked.as_deref(), latest.as_deref())
                .await?;
            self.stamp_removes();
            let commit = self.render(&table, info.clone(), latest.as_deref()).await?;
            let proposal = Proposal {
                version: commit.version,
                text: commit.text.clone(),
                info: &info,
            };
            let (verdict, totals) = futures::join!(
                log.committer.propose(log.location(), proposal),
                recorded_totals(latest.as_deref())
            );
            match verdict? {
                Verdict::Won => break (latest, commit, totals),
                Verdict::Lost => checked = latest,
            }
        };
        log.last_committed.store(commit.version, Relaxed);
        // Still under the lock, so that the next commit finds a checksum to build on.
        let sum = async {
            let totals = match totals {
                // The writer of the version before may not have got to its checksum yet.
                None => recorded_totals(previous.as_deref()).await,
                found => found,
            };
            Ok(self.write_checksum(&table, &commit, totals).await)
        };
        let ((), summed) = futures::try_join!(confirm(previous.as_deref(), commit.version), sum)?;
        drop(turn);
        if let Err(error) = summed {
            warn_of_upkeep(
                log.location(),
                commit.version,
                "writing its checksum",
                &error,
            );
        }
        log.keep_up(commit.version, table.config(), self.upkeep)
            .await;
        Ok(commit.version)
    }

    /// Writes the version checksum of `commit`. `previous` has the totals of the version before, if
    /// that version has a checksum.
    async fn write_checksum(
        &self,
        table: &TableDescriptor,
        commit: &Rendered,
        previous: Option<Totals>,
    ) -> Result<()> {
        let is_due = commit.version % table.config().checkpoint_interval == 0;
        let backfills = self.new_table.is_some() && table.config().row_tracking;
        let previous = previous.map(|totals| totals.plus(self.bulk.change));
        let totals = match previous.map(|totals| totals.after(&self.actions).filter(|_| !backfills))
        {
            Some(Some(totals)) => totals,
            // Without earlier totals the files must be counted. Leave that until the next
            // checkpoint, which reads them all anyway.
            None if !is_due => return Ok(()),
            _ => {
                self.log
                    .just_committed(commit.version)
                    .await?
                    .totals()
                    .await?
            }
        };
        let definition = (
            table.protocol(),
            commit.metadata.as_ref().unwrap_or(table.metadata()),
        );
        checksum::write(
            self.log.location(),
            commit.version,
            totals,
            &commit.info,
            definition,
        )
        .await
    }

    /// The table as it will be after the commit.
    fn table(&self) -> Result<Arc<TableDescriptor>> {
        let table = self
            .new_table
            .as_ref()
            .or(self.read.as_ref().map(|read| read.table()));
        table
            .cloned()
            .ok_or_else(|| errors::not_a_table(self.log.location()))
    }

    fn validate(&self, table: &TableDescriptor, actions: &[Action]) -> Result<()> {
        table.check_writable()?;
        let old = self.read.as_ref().map_or(table, |read| read.table());
        old.protocol().check_writable()?;
        let require = |feature: Feature| match table.protocol().supports(feature) {
            true => Ok(()),
            false => Err(err!(
                DELTA_FEATURES_PROTOCOL_METADATA_MISMATCH,
                "the commit needs the table feature {}, which the table's protocol lacks",
                feature.name()
            )),
        };
        actions.iter().try_for_each(|action| match action {
            Action::Remove(remove) if remove.data_change => old.check_removable(),
            Action::Add(add) if add.deletion_vector.is_some() => match add.num_records() {
                Some(_) => require(Feature::DELETION_VECTORS),
                None => Err(errors::row_count_needed(&add.path, "a deletion vector")),
            },
            Action::DomainMetadata(_) => require(Feature::DOMAIN_METADATA),
            Action::Protocol(_) | Action::Metadata(_) | Action::CommitInfo(_) => Err(err!(
                INTERNAL_ERROR,
                "a transaction writes its own protocol, metaData and commitInfo actions"
            )),
            Action::Add(_) | Action::Remove(_) | Action::Cdc(_) | Action::Txn(_) => Ok(()),
        })
    }

    /// Adds the actions that a change of the table's definition implies.
    async fn complete(&mut self, table: &TableDescriptor) -> Result<()> {
        let (Some(read), Some(_)) = (self.read.clone(), &self.new_table) else {
            return Ok(());
        };
        if table.is_newly_defined() {
            // Replacing a table counts as reading all of it. Otherwise a concurrently added file
            // would stay in the table, under a schema that it was not written with.
            self.record_read(ReadSet::default());
        }
        let sets_keys = |action: &Action| matches!(action, Action::DomainMetadata(set) if set.domain == CLUSTERING_DOMAIN);
        if table.is_newly_defined()
            && !self.actions.iter().any(sets_keys)
            && let Some(configuration) = read.domain(CLUSTERING_DOMAIN)
        {
            let (domain, configuration) = (CLUSTERING_DOMAIN.to_owned(), configuration.to_owned());
            self.actions.push(Action::DomainMetadata(DomainMetadata {
                domain,
                configuration,
                removed: true,
            }));
        }
        if table.config().row_tracking && !read.table().config().row_tracking {
            let backfill = row_ids::backfill(&read, &self.actions).await?;
            self.actions.extend(backfill);
            self.record_read(ReadSet::default());
        }
        Ok(())
    }

    fn commit_info(&self, operation: Operation, footprint: &Footprint) -> CommitInfo {
        // A note takes the place of no member that readers rely on.
        let notes = CommitInfo::from(serde_json::Value::Object(operation.notes));
        CommitInfo {
            user_id: notes.user_id,
            other: notes.other,
            operation: Some(operation.name),
            operation_parameters: operation.parameters,
            operation_metrics: operation.metrics,
            user_metadata: notes.user_metadata.or(operation.user_metadata),
            user_name: notes.user_name.or(operation.user_name),
            read_version: self.read.as_ref().map(|read| read.version()),
            isolation_level: Some(IsolationLevel::as_str(footprint.isolation).to_owned()),
            is_blind_append: Some(footprint.is_blind_append),
            engine_info: Some(ENGINE.to_owned()),
            txn_id: Some(Uuid::new_v4().to_string()),
            ..CommitInfo::default()
        }
    }

    /// Checks the commits after `checked`, up to `latest`, for conflicts, and rebases onto them.
    async fn check_winners(
        &mut self,
        footprint: &mut Footprint,
        checked: Option<&Snapshot>,
        latest: Option<&Snapshot>,
    ) -> Result<()> {
        let location = self.log.location().to_string();
        let replaced = || errors::table_replaced(location);
        let (checked, latest) = match (checked, latest) {
            (None, None) => return Ok(()),
            (None, Some(_)) => return Err(conflict::created_by_another(self.log.location()).await),
            (Some(_), None) => return Err(replaced()),
            (Some(checked), Some(latest)) => (checked, latest),
        };
        // Two snapshots share a descriptor only if one was advanced from the other without a change
        // of protocol or metadata.
        let same_definition = Arc::ptr_eq(checked.table(), latest.table());
        if latest.version() < checked.version() || !(same_definition || checked.is_in_log().await?)
        {
            return Err(replaced());
        }
        if same_definition && footprint.conflicts_only_with_definition() {
            return Ok(());
        }
        let versions = checked.version() + 1..=latest.version();
        let mut winners = read_commits(self.log.location(), versions.clone());
        for version in versions {
            if let Some(winner) = winners.try_next().await? {
                let winner = Winner::new(version, &winner, latest.location());
                let conflict = match footprint.conflict(&winner).await? {
                    None => self.rebase(&winner).await?,
                    found => found,
                };
                if let Some(conflict) = conflict {
                    return Err(conflict_error(conflict, version, &winner.info));
                }
                footprint.check_appends_seen_by(&winner).await?;
            }
        }
        latest.table().protocol().check_writable()
    }
}

/// The latest snapshot, checking that the commit after it has not been lost.
///
/// A cached snapshot advances without listing the log, so it would not notice a version that has a
/// checksum but no commit file. Committing that version again would make the loss permanent.
async fn latest_to_commit_on(
    log: &DeltaLog,
    checked: Option<&Snapshot>,
) -> Result<Option<Arc<Snapshot>>> {
    let Some(checked) = checked else {
        return log.try_latest().await;
    };
    let next = checked.version() + 1;
    let (latest, lost) = futures::join!(log.try_latest(), check_not_lost(log.location(), next));
    match latest? {
        Some(latest) if latest.version() == checked.version() => lost.map(|()| Some(latest)),
        latest => Ok(latest),
    }
}

/// The totals of the version before a commit, if it has a checksum.
async fn recorded_totals(previous: Option<&Snapshot>) -> Option<Totals> {
    let Some(previous) = previous else {
        return Some(Totals::default());
    };
    let checksum = Checksum::read(previous.location(), previous.version()).await?;
    Some(match previous.never_had_files() {
        true => Totals::default(),
        false => checksum.tally().totals,
    })
}

/// Checks that the commit just made continues the log.
///
/// If the log was truncated after `previous` was loaded, put-if-absent may have succeeded on a
/// version whose real commit had been deleted. No reader would ever see our commit there.
async fn confirm(previous: Option<&Snapshot>, version: i64) -> Result<()> {
    if let Some(previous) = previous
        && matches!(previous.is_in_log().await, Ok(false))
    {
        return Err(errors::commit_outcome_unknown(
            version,
            "the log before it was deleted meanwhile",
        ));
    }
    Ok(())
}
