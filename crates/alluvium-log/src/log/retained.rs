//! The file sets that VACUUM needs: files that versions within the retention period refer to, and
//! files that were removed before it.

use crate::entries::listing::despite_cleanup;
use std::collections::HashSet;

use alluvium_error::Result;
use futures::TryStreamExt;
use object_store::path::Path;

use super::DeltaLog;
use super::history::Timeline;
use crate::snapshot::read_commits;
use crate::{DeletionVectorDescriptor, Snapshot, TableLocation, errors};

/// The commits on one side of a cutoff.
#[derive(Clone, Copy, PartialEq)]
enum Commits {
    Expired,
    /// With `strict`, the log must reach back to the cutoff.
    Retained {
        strict: bool,
    },
}

/// A set of data, deletion vector and change data files under one folder.
#[derive(Debug)]
pub struct FileNames {
    folder: TableLocation,
    paths: HashSet<Path>,
    unplaced: HashSet<String>,
}

impl FileNames {
    pub fn below(folder: &TableLocation) -> Self {
        Self {
            folder: folder.clone(),
            paths: HashSet::new(),
            unplaced: HashSet::new(),
        }
    }

    /// The files' paths in the folder's object store.
    pub fn paths(&self) -> &HashSet<Path> {
        &self.paths
    }

    /// The base names of files that a table references outside its own root, as a shallow clone
    /// does, and whose URL is not under the folder. Such a file may still be in the folder, if the
    /// folder has moved or has a second URL.
    pub fn unplaced(&self) -> &HashSet<String> {
        &self.unplaced
    }

    pub fn extend_unplaced(&mut self, names: impl IntoIterator<Item = String>) {
        self.unplaced.extend(names);
    }

    pub async fn insert_live(&mut self, snapshot: &Snapshot) -> Result<()> {
        let mut batches = snapshot.files();
        while let Some(batch) = batches.try_next().await? {
            for row in batch.live().set_indices() {
                self.insert(
                    snapshot.location(),
                    batch.paths().value(row),
                    batch.deletion_vector(row).as_ref(),
                )?;
            }
        }
        Ok(())
    }

    fn insert(
        &mut self,
        table: &TableLocation,
        path: &str,
        vector: Option<&DeletionVectorDescriptor>,
    ) -> Result<()> {
        let vector = vector
            .map(|vector| vector.file(table))
            .transpose()?
            .flatten();
        for file in [table.resolve(path)?].into_iter().chain(vector) {
            let is_borrowed = !file.url.as_str().starts_with(table.url().as_str());
            let name = file
                .path
                .filename()
                .filter(|_| is_borrowed)
                .map(str::to_owned);
            match self.folder.own_path(file) {
                Some(path) => _ = self.paths.insert(path),
                None => self.unplaced.extend(name),
            }
        }
        Ok(())
    }
}

impl DeltaLog {
    /// Adds to `names` the files of `snapshot`, and of every version that was the latest at some
    /// time after `cutoff`.
    ///
    /// Tombstones expire after the table's own retention, which may be shorter, so the commits are
    /// read too. With `strict`, fails if the log does not reach back to `cutoff`.
    pub async fn retained_files(
        &self,
        snapshot: &Snapshot,
        cutoff: i64,
        strict: bool,
        names: &mut FileNames,
    ) -> Result<()> {
        snapshot.verify_checksum().await?;
        names.insert_live(snapshot).await?;
        let mut tombstones = snapshot.tombstones();
        while let Some(removes) = tombstones.try_next().await? {
            for remove in removes
                .iter()
                .filter(|remove| remove.deletion_timestamp > Some(cutoff))
            {
                names.insert(
                    &self.location,
                    &remove.path,
                    remove.deletion_vector.as_ref(),
                )?;
            }
        }
        let commits = Commits::Retained { strict };
        self.released_files(snapshot, cutoff, commits, names)
            .await
            .map(drop)
    }

    /// Adds to `names` the files that the commits up to `cutoff` removed, and those commits' change
    /// data files. Returns whether the log has been truncated, so that some may be missed.
    pub async fn expired_files(
        &self,
        snapshot: &Snapshot,
        cutoff: i64,
        names: &mut FileNames,
    ) -> Result<bool> {
        self.released_files(snapshot, cutoff, Commits::Expired, names)
            .await
    }

    /// The versions committed after `cutoff`, up to that of `snapshot`.
    pub async fn versions_after(&self, snapshot: &Snapshot, cutoff: i64) -> Result<Vec<i64>> {
        Ok(Timeline::new(snapshot).await?.split_at(cutoff).await?.1)
    }

    /// Adds the files that `commits` released, and returns whether the log has been truncated.
    async fn released_files(
        &self,
        snapshot: &Snapshot,
        cutoff: i64,
        commits: Commits,
        names: &mut FileNames,
    ) -> Result<bool> {
        let names = &tokio::sync::Mutex::new(names);
        despite_cleanup(|| async move {
            self.released_as_listed(snapshot, cutoff, commits, *names.lock().await)
                .await
        })
        .await
    }

    async fn released_as_listed(
        &self,
        snapshot: &Snapshot,
        cutoff: i64,
        commits: Commits,
        names: &mut FileNames,
    ) -> Result<bool> {
        let timeline = Timeline::new(snapshot).await?;
        let (expired, retained) = timeline.split_at(cutoff).await?;
        if commits == (Commits::Retained { strict: true })
            && expired.is_empty()
            && retained.first() != Some(&0)
        {
            let (location, earliest) = (self.location.to_string(), snapshot.timestamp().await?);
            let earliest = if retained.is_empty() {
                earliest
            } else {
                timeline.time_at(0).await?
            };
            return Err(errors::history_too_short(location, earliest));
        }
        let is_cut = expired.first().or(retained.first()) != Some(&0);
        let versions = match commits {
            Commits::Expired => expired,
            Commits::Retained { .. } => retained,
        };
        let mut commits = read_commits(&self.location, versions);
        while let Some(commit) = commits.try_next().await? {
            for remove in &commit.removes {
                names.insert(
                    &self.location,
                    &remove.path,
                    remove.deletion_vector.as_ref(),
                )?;
            }
            for changes in &commit.cdcs {
                names.insert(&self.location, &changes.path, None)?;
            }
        }
        Ok(is_cut)
    }
}

impl Timeline {
    /// The versions committed up to `cutoff`, and those after it.
    async fn split_at(&self, cutoff: i64) -> Result<(Vec<i64>, Vec<i64>)> {
        let mut versions: Vec<_> = self.commits.iter().map(|(version, _)| *version).collect();
        let last = self.last_at_or_before(cutoff, 0..versions.len()).await?;
        let later = versions.split_off(last.map_or(0, |last| last + 1));
        Ok((versions, later))
    }
}
