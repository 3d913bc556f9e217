//! Deletes the part of a log that lies before a checkpoint (PROTOCOL.md, "Metadata Cleanup").
//!
//! Commits are submitted for deletion oldest first, so that an interrupted cleanup leaves no gap.
//! Checkpoints are deleted only after all the commits. Under `checkpointProtection`, a checkpoint
//! saves readers that lack a dropped feature from replaying the commits that use it, so it must
//! outlive those commits.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alluvium_error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::checkpoint;
use crate::checkpoint::Checkpoint;
use crate::clock::before;
use crate::entries::listing::Listing;
use crate::entries::names;
use crate::{DeltaLog, Snapshot};

const DAY_MILLIS: i64 = 86_400_000;

impl DeltaLog {
    /// Applies `delta.logRetentionDuration`. The cutoff is rounded down to midnight UTC, so this
    /// process cleans up at most once a day.
    pub(super) async fn clean_up_if_due(&self, snapshot: &Snapshot) -> Result<()> {
        let Some(retention) = snapshot.table().config().log_retention else {
            return Ok(());
        };
        let expiry = before(self.clock().now_millis(), retention);
        let cutoff = expiry - expiry.rem_euclid(DAY_MILLIS);
        if self.cleaned_until.load(Relaxed) != cutoff {
            self.clean_up(snapshot, cutoff).await?;
            self.cleaned_until.store(cutoff, Relaxed);
        }
        Ok(())
    }

    /// Deletes the log files that no version since `cutoff` needs, and returns the earliest version
    /// left.
    pub async fn clean_up(&self, snapshot: &Snapshot, cutoff: i64) -> Result<i64> {
        let files = self.log_files().await?;
        let listing = Listing::new(self.location(), files.clone());
        let expired = listing
            .commits
            .iter()
            .take_while(|(_, file)| modified(file) < cutoff);
        let kept = expired
            .last()
            .and_then(|(version, _)| listing.checkpoint_at_or_before(*version));
        let protected = snapshot.table().config().checkpoints_protected_before;
        let earliest = listing.earliest_version().unwrap_or(0);
        let Some(kept) = kept.filter(|kept| kept.version >= protected && kept.version > earliest)
        else {
            return Ok(earliest);
        };
        // Read the checkpoint's files first. Once the earlier commits are gone, nothing can replace
        // it if it is damaged.
        let (checkpoint, _) = Checkpoint::open(self.location(), kept.clone()).await?;
        Arc::new(checkpoint)
            .adds()
            .try_for_each(|_| async { Ok(()) })
            .await?;
        // A sidecar under a day old may belong to a checkpoint that is still being written.
        let settled = before(self.clock().now_millis(), Duration::from_hours(24));
        self.delete_before(kept.version, files, &listing, settled)
            .await?;
        Ok(kept.version)
    }

    /// Makes `version` the earliest version: checkpoints it without tombstones, and deletes the log
    /// before it.
    pub async fn truncate_history(&self, version: i64) -> Result<()> {
        let snapshot = self.just_committed(version).await?;
        snapshot.verify_checksum().await?;
        let started = self.clock().now_millis();
        let older = Listing::all(self.location())
            .await?
            .checkpoint_at_or_before(version)
            .cloned();
        let written = checkpoint::write(&snapshot, started, i64::MAX).await?;
        let replaced = older
            .iter()
            .filter(|older| older.version == version)
            .flat_map(|older| &older.parts);
        self.delete(
            replaced
                .map(|part| part.location.clone())
                .filter(|path| path != written.path())
                .collect(),
        )
        .await?;
        self.forget_snapshot();
        let files = self.log_files().await?;
        let listing = Listing::new(self.location(), files.clone());
        self.delete_before(version, files, &listing, started).await
    }

    async fn log_files(&self) -> Result<Vec<ObjectMeta>> {
        let table = self.location();
        Ok(table
            .store()
            .list(Some(&table.log_dir()))
            .try_collect()
            .await?)
    }

    /// Deletes the log files before `version`, and the sidecars that no remaining checkpoint
    /// references and that were last modified at or before `settled`.
    async fn delete_before(
        &self,
        version: i64,
        files: Vec<ObjectMeta>,
        listing: &Listing,
        settled: i64,
    ) -> Result<()> {
        let folder = format!("{}/", self.location().log_dir());
        let (mut old, mut sidecars) = (Vec::new(), Vec::new());
        for file in files {
            let name = file
                .location
                .as_ref()
                .strip_prefix(&folder)
                .unwrap_or_default();
            if let Some(own) = names::leading_version(name).filter(|own| *own < version) {
                old.push((own, file.location));
            } else if name.starts_with(names::SIDECARS) && modified(&file) <= settled {
                sidecars.push(file.location);
            }
        }
        if !sidecars.is_empty() {
            let mut used = HashSet::new();
            for files in listing
                .checkpoints()
                .iter()
                .filter(|files| files.version >= version)
            {
                let (checkpoint, _) = Checkpoint::open(self.location(), files.clone()).await?;
                used.extend(checkpoint.sidecars().cloned());
            }
            sidecars.retain(|path| !used.contains(path));
        }
        old.sort();
        let (checkpoints, others) = (old.into_iter())
            .map(|(_, path)| path)
            .partition(names::is_checkpoint);
        // Separate calls, because a store may delete the paths of one call in any order.
        for paths in [others, checkpoints, sidecars] {
            self.delete(paths).await?;
        }
        Ok(())
    }

    async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut deletions = self
            .location()
            .store()
            .delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = deletions.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn modified(file: &ObjectMeta) -> i64 {
    file.last_modified.timestamp_millis()
}
