//! Shared by RESTORE and CLONE: the actions that give a table the files of a given snapshot.

use std::collections::HashSet;

use alluvium_engine::transaction::Commit;
use alluvium_error::bail;
use alluvium_log::{Action, Add, CLUSTERING_DOMAIN, DomainMetadata, FileLocation, Snapshot};
use alluvium_warehouse::folders;
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use twox_hash::XxHash3_128;

const NAMED_FILES: usize = 10;
const FILES_AT_ONCE: usize = 4096;

#[derive(Default)]
pub(crate) struct FileCount {
    pub files: u64,
    pub bytes: u64,
}

impl FileCount {
    fn add(&mut self, file: &Add) {
        self.files += 1;
        self.bytes += file.size.unsigned_abs();
    }
}

/// Sets of files hold this 128-bit hash instead of the name, to save memory on millions of files.
fn digest(name: &str) -> u128 {
    XxHash3_128::oneshot(name.as_bytes())
}

/// Computes the actions that turn the files of the snapshot `present` into those of another. Call
/// `add_wanted` and then `remove_rest`.
pub(crate) struct Difference<'a> {
    present: Option<&'a Snapshot>,
    /// Digests of the present files that `add_wanted` has not found in the wanted snapshot.
    unwanted: HashSet<u128>,
}

impl<'a> Difference<'a> {
    pub async fn of(present: Option<&'a Snapshot>) -> Result<Self> {
        let mut unwanted = HashSet::new();
        if let Some(mut batches) = present.map(Snapshot::files) {
            while let Some(batch) = batches.try_next().await? {
                let rows = batch.live().set_indices();
                unwanted.extend(rows.map(|row| digest(&batch.key(row))));
            }
        }
        Ok(Self { present, unwanted })
    }

    /// Maps each file of `wanted` through `take`, and adds it to `commit` unless the table has it.
    /// Returns the totals of all wanted files, and of the added ones.
    pub async fn add_wanted(
        &mut self,
        commit: &mut Commit,
        wanted: &Snapshot,
        mut take: impl FnMut(Add) -> Result<Add>,
    ) -> Result<(FileCount, FileCount)> {
        let (mut all, mut added) = (FileCount::default(), FileCount::default());
        let mut batches = wanted.files();
        while let Some(batch) = batches.try_next().await? {
            for rows in batch
                .live()
                .set_indices()
                .collect_vec()
                .chunks(FILES_AT_ONCE)
            {
                let mut actions = Vec::new();
                for row in rows {
                    let mut file = take(batch.add(*row)?)?;
                    all.add(&file);
                    if !self.unwanted.remove(&digest(&file.key())) {
                        added.add(&file);
                        file.data_change = true;
                        actions.push(Action::Add(file));
                    }
                }
                commit.extend_in_bulk(actions)?;
            }
        }
        Ok((all, added))
    }

    pub async fn remove_rest(self, commit: &mut Commit, now: i64) -> Result<FileCount> {
        let mut removed = FileCount::default();
        let Some(present) = self.present.filter(|_| !self.unwanted.is_empty()) else {
            return Ok(removed);
        };
        let mut batches = present.files();
        while let Some(batch) = batches.try_next().await? {
            let is_unwanted = |row: &usize| self.unwanted.contains(&digest(&batch.key(*row)));
            let rows = batch.live().set_indices().filter(is_unwanted).collect_vec();
            for rows in rows.chunks(FILES_AT_ONCE) {
                let mut actions = Vec::new();
                for row in rows {
                    let file = batch.add(*row)?;
                    removed.add(&file);
                    actions.push(Action::Remove(file.to_remove(now, true)));
                }
                commit.extend_in_bulk(actions)?;
            }
        }
        Ok(removed)
    }
}

/// Clears a file's row tracking fields, so that a table with row tracking assigns new ones when the
/// file is committed.
pub(crate) fn without_row_ids(file: Add) -> Add {
    Add {
        base_row_id: None,
        default_row_commit_version: None,
        ..file
    }
}

/// The action that gives a table the clustering keys of `wanted`. Other domains stay as they are.
pub(crate) fn clustering_change(present: Option<&Snapshot>, wanted: &Snapshot) -> Option<Action> {
    let old = present.and_then(|present| present.domain(CLUSTERING_DOMAIN));
    let is_partitioned = !wanted.table().partition_columns().is_empty();
    let new = wanted.domain(CLUSTERING_DOMAIN).filter(|_| !is_partitioned);
    (old != new).then_some(Action::DomainMetadata(DomainMetadata {
        domain: CLUSTERING_DOMAIN.to_owned(),
        configuration: new.or(old)?.to_owned(),
        removed: new.is_none(),
    }))
}

/// Checks that all data files and deletion vectors of `version` exist. The error names the first
/// few that do not.
pub(crate) async fn check_files_exist(version: &Snapshot) -> Result<()> {
    let (location, listed) = (version.location(), listed_if_many(version).await?);
    let is_listed = |file: &FileLocation| {
        file.url.as_str().starts_with(location.url().as_str())
            && listed.contains(&digest(file.path.as_ref()))
    };
    let (mut batches, mut gone, mut names) = (version.files(), HashSet::new(), Vec::new());
    while let Some(batch) = batches.try_next().await? {
        let rows = batch.live().set_indices().collect_vec();
        for rows in rows.chunks(FILES_AT_ONCE) {
            let mut needed = Vec::new();
            for row in rows {
                needed.push(location.resolve(batch.paths().value(*row))?);
                if let Some(vector) = batch.deletion_vector(*row) {
                    needed.extend(vector.file(location)?);
                }
            }
            needed.retain(|file| !is_listed(file));
            for url in folders::missing(needed).await? {
                if gone.insert(digest(url.as_str())) && names.len() < NAMED_FILES {
                    names.push(url);
                }
            }
        }
    }
    if gone.is_empty() {
        return Ok(());
    }
    let (version, count, names) = (version.version(), gone.len(), names.iter().join(", "));
    bail!(
        DELTA_MISSING_FILES_UNEXPECTED_VERSION,
        "version {version} needs {count} files that are gone, perhaps by VACUUM: {names}"
    )
}

/// For a large table in a remote store, the digests of all files in its folder; otherwise empty.
/// One list request covers a thousand files, so it is far cheaper than checking them one by one.
async fn listed_if_many(version: &Snapshot) -> Result<HashSet<u128>> {
    let table = version.location();
    if table.url().scheme() == "file" || version.totals().await?.num_files < FILES_AT_ONCE as i64 {
        return Ok(HashSet::new());
    }
    let files = table.store().list(Some(table.root()));
    Ok(files
        .map_ok(|file| digest(file.location.as_ref()))
        .try_collect()
        .await?)
}
