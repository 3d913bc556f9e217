//! The change data feed: which rows of which files changed in each version.
//!
//! | a version has | its changes are |
//! | --- | --- |
//! | any `cdc` action | the rows of those files, and nothing else |
//! | a file that is only added | inserts of the rows outside its deletion vector |
//! | a file that is only removed | deletes of the rows outside its deletion vector |
//! | a file that is removed and added | the difference of the two vectors, both ways |
//!
//! This follows PROTOCOL.md, "Reader Requirements for AddCDCFile". Actions with
//! `dataChange = false` are ignored.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvium_error::{Result, bail, err};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::DeltaLog;
use super::history::Timeline;
use crate::entries::json::Actions;
use crate::snapshot::read_commits;
use crate::storage::canonical_path;
use crate::{
    Add, Cdc, ColumnMappingMode, CommitInfo, DataType, DeletionVectorDescriptor, Remove,
    StructType, TableDescriptor, TableLocation,
};

#[derive(Debug, Clone)]
pub struct ChangeFeed {
    /// The table definition to read the files with. It is the latest version's or, under column
    /// mapping, that of the last version in the range.
    pub table: Arc<TableDescriptor>,
    /// One for each version, oldest first.
    pub commits: Vec<CommitChanges>,
}

#[derive(Debug, Clone)]
pub struct CommitChanges {
    pub version: i64,
    /// Milliseconds since the epoch.
    pub timestamp: i64,
    pub files: Vec<ChangeFile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    /// The file's `_change_type` column says what happened to each row.
    Cdc,
    Insert,
    Delete,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChangeFile {
    /// The file, without a deletion vector: [`Self::rows`] says which rows count.
    pub file: Add,
    pub kind: ChangeKind,
    only: Option<DeletionVectorDescriptor>,
    except: Option<DeletionVectorDescriptor>,
}

/// Which rows of a [`ChangeFile`] changed, by their position in the data file.
#[derive(Debug, Clone, PartialEq)]
pub enum ChangedRows {
    All,
    Except(RoaringTreemap),
    Only(RoaringTreemap),
}

impl ChangeFile {
    pub async fn rows(&self, table: &TableLocation) -> Result<ChangedRows> {
        Ok(match (&self.only, &self.except) {
            (None, None) => ChangedRows::All,
            (None, Some(except)) => ChangedRows::Except(except.load(table).await?),
            (Some(only), None) => ChangedRows::Only(only.load(table).await?),
            (Some(only), Some(except)) => {
                let (only, except) = futures::try_join!(only.load(table), except.load(table))?;
                ChangedRows::Only(only - except)
            }
        })
    }

    /// An estimate of the bytes that the changed rows take.
    pub fn changed_bytes(&self) -> i64 {
        let count = |vector: &Option<DeletionVectorDescriptor>| {
            vector.as_ref().map(|vector| vector.cardinality)
        };
        let Some(all) = self.file.num_records().filter(|rows| *rows > 0) else {
            return self.file.size;
        };
        let changed = count(&self.only).unwrap_or(all) - count(&self.except).unwrap_or(0);
        (self.file.size as f64 * changed.max(0) as f64 / all as f64) as i64
    }

    /// The rows that are live in `file`.
    fn live_rows(mut file: Add, kind: ChangeKind) -> Self {
        Self {
            except: file.deletion_vector.take(),
            only: None,
            file,
            kind,
        }
    }

    /// The rows that are live in `file` and deleted in `other`, if there can be any.
    fn live_only_in(file: &Add, other: &Add, kind: ChangeKind) -> Option<Self> {
        let only = other
            .deletion_vector
            .clone()
            .filter(|_| file.deletion_vector != other.deletion_vector)?;
        Some(Self {
            only: Some(only),
            ..Self::live_rows(file.clone(), kind)
        })
    }
}

impl DeltaLog {
    /// The change data feed of the versions `from` to `to`, inclusive. `to` is capped at the latest
    /// version.
    pub async fn changes(&self, from: i64, to: Option<i64>) -> Result<ChangeFeed> {
        self.changes_between(from, to, true).await
    }

    /// Like [`Self::changes`], but also for versions without change data. There, a row that was
    /// only copied to a new file appears as a delete and an insert.
    pub async fn gross_changes(&self, from: i64, to: i64) -> Result<ChangeFeed> {
        self.changes_between(from, Some(to), false).await
    }

    async fn changes_between(
        &self,
        from: i64,
        to: Option<i64>,
        needs_feed: bool,
    ) -> Result<ChangeFeed> {
        let latest = self.latest().await?;
        if from > latest.version() {
            bail!(
                DELTA_CDC_START_VERSION_AFTER_LATEST,
                "the change feed cannot start at version {from}, as the latest version is {}",
                latest.version()
            );
        }
        let to = to.unwrap_or(i64::MAX).min(latest.version());
        if to < from {
            bail!(
                DELTA_INVALID_CDC_RANGE,
                "the change feed cannot start at version {from} and end at version {to}"
            );
        }
        let mut table = Arc::clone(self.at_version(from).await?.table());
        let reader = match latest.table().column_mapping() {
            ColumnMappingMode::None => Arc::clone(&latest),
            _ => self.at_version(to).await?,
        };
        let check_readable =
            |table: &TableDescriptor, version| match is_readable_as(table, reader.table()) {
                true => Ok(()),
                false => Err(err!(
                    DELTA_CHANGE_DATA_FEED_INCOMPATIBLE_DATA_SCHEMA,
                    "the schema of version {version} cannot be read with that of version {}; read \
                     the changes on each side of the schema change separately",
                    reader.version()
                )),
            };
        let timeline = Timeline::new(&latest).await?;
        (from..=to).try_for_each(|version| timeline.file_time(version).map(drop))?;

        let mut commits = Vec::new();
        let mut stream = read_commits(&self.location, from..=to);
        while let Some(mut actions) = stream.try_next().await? {
            let version = commits
                .last()
                .map_or(from, |last: &CommitChanges| last.version + 1);
            let redefined = actions.state.changes_table();
            table = table.redefined(&mut actions.state)?;
            if needs_feed && !table.config().change_data_feed {
                bail!(
                    DELTA_MISSING_CHANGE_DATA,
                    "change data was not recorded for version {version}; it is recorded from the \
                     version that sets 'delta.enableChangeDataFeed' = 'true'"
                );
            }
            if redefined || version == from {
                check_readable(&table, version)?;
            }
            if redefined
                && version == from
                && actions.removes.iter().any(|remove| remove.data_change)
            {
                // This commit changed the schema, but the files it removes have the previous one.
                check_readable(self.at_version(version - 1).await?.table(), version - 1)?;
            }
            let info = actions.commit_info();
            let files = self.change_files(version, actions, &info, &table).await?;
            commits.push(CommitChanges {
                version,
                timestamp: timeline.time_of(version, &info)?,
                files,
            });
        }
        Ok(ChangeFeed {
            table: Arc::clone(reader.table()),
            commits,
        })
    }

    async fn change_files(
        &self,
        version: i64,
        actions: Actions,
        info: &CommitInfo,
        table: &TableDescriptor,
    ) -> Result<Vec<ChangeFile>> {
        if !actions.cdcs.is_empty() {
            return Ok(actions.cdcs.into_iter().map(cdc_file).collect());
        }
        if is_idle_merge(info) {
            return Ok(Vec::new());
        }
        let removes = actions
            .removes
            .into_iter()
            .filter(|remove| remove.data_change)
            .collect();
        let removed = self.removed_files(version, removes, table).await?;
        let added = actions
            .adds
            .into_iter()
            .filter(|add| add.data_change)
            .collect();
        Ok(difference(removed, added))
    }

    /// The removed files as `add` actions. Old writers omit the size and partition values from a
    /// `remove`, and then the files are looked up in the previous snapshot.
    async fn removed_files(
        &self,
        version: i64,
        removes: Vec<Remove>,
        table: &TableDescriptor,
    ) -> Result<Vec<Add>> {
        let partitioned = !table.partition_columns().is_empty();
        let is_complete = |remove: &Remove| {
            remove.size.is_some()
                && (!partitioned
                    || remove
                        .partition_values
                        .as_ref()
                        .is_some_and(|values| !values.is_empty()))
        };
        if removes.iter().all(is_complete) {
            return Ok(removes.into_iter().map(Remove::into_add).collect());
        }
        let keys: HashSet<_> = removes.iter().map(Remove::key).collect();
        let mut found = Vec::new();
        let mut batches = self.at_version(version - 1).await?.files();
        while let Some(batch) = batches.try_next().await? {
            found.extend(
                batch
                    .retain(|row| keys.contains(&batch.key(row)))
                    .live_adds()?,
            );
        }
        Ok(found)
    }
}

pub(crate) fn cdc_file(
    Cdc {
        path,
        partition_values,
        size,
        ..
    }: Cdc,
) -> ChangeFile {
    ChangeFile::live_rows(
        Add {
            path,
            partition_values,
            size,
            ..Add::default()
        },
        ChangeKind::Cdc,
    )
}

/// Spark's MERGE may rewrite files although it changed no row, and then writes no change data.
fn is_idle_merge(info: &CommitInfo) -> bool {
    let is_zero = |metric| {
        info.operation_metrics
            .get(metric)
            .is_some_and(|count| count == "0")
    };
    info.operation.as_deref() == Some("MERGE")
        && [
            "numTargetRowsInserted",
            "numTargetRowsUpdated",
            "numTargetRowsDeleted",
        ]
        .into_iter()
        .all(is_zero)
}

pub(crate) fn difference(removed: Vec<Add>, added: Vec<Add>) -> Vec<ChangeFile> {
    let path = |file: &Add| canonical_path(&file.path).into_owned();
    let positions: HashMap<_, _> = added.iter().map(path).zip(0..).collect();
    let mut added: Vec<_> = added.into_iter().map(Some).collect();
    let mut files = Vec::new();
    for old in removed {
        match positions
            .get(&path(&old))
            .and_then(|position: &usize| added[*position].take())
        {
            Some(new) => {
                files.extend(ChangeFile::live_only_in(&old, &new, ChangeKind::Delete));
                files.extend(ChangeFile::live_only_in(&new, &old, ChangeKind::Insert));
            }
            None => files.push(ChangeFile::live_rows(old, ChangeKind::Delete)),
        }
    }
    files.extend(
        added
            .into_iter()
            .flatten()
            .map(|new| ChangeFile::live_rows(new, ChangeKind::Insert)),
    );
    files
}

impl TableDescriptor {
    pub fn is_readable_as(&self, newer: &Self) -> bool {
        is_readable_as(self, newer)
    }
}

/// Whether files written under `old` read correctly, and with no column lost, under `new`.
fn is_readable_as(old: &TableDescriptor, new: &TableDescriptor) -> bool {
    let modes = (old.column_mapping(), new.column_mapping());
    old.metadata().partition_columns == new.metadata().partition_columns
        && fields_fit(old.schema(), new.schema(), modes)
}

type Modes = (ColumnMappingMode, ColumnMappingMode);

fn fields_fit(old: &StructType, new: &StructType, modes: Modes) -> bool {
    let kept = old.fields.iter().all(|old| {
        new.field(&old.name).is_some_and(|new| {
            old.physical_name(modes.0) == new.physical_name(modes.1)
                && (new.nullable || !old.nullable)
                && type_fits(&old.data_type, &new.data_type, modes)
        })
    });
    kept && new
        .fields
        .iter()
        .all(|new| new.nullable || old.field(&new.name).is_some())
}

fn type_fits(old: &DataType, new: &DataType, modes: Modes) -> bool {
    match (old, new) {
        (DataType::Struct(old), DataType::Struct(new)) => fields_fit(old, new, modes),
        (DataType::Array(old), DataType::Array(new)) => {
            type_fits(&old.element_type, &new.element_type, modes)
        }
        (DataType::Map(old), DataType::Map(new)) => {
            type_fits(&old.key_type, &new.key_type, modes)
                && type_fits(&old.value_type, &new.value_type, modes)
        }
        _ => old == new || *old == DataType::Void || old.widens_to(new),
    }
}
