//! Finds the commits that follow a snapshot, and makes sure that the log still continues it.
//!
//! A missing next commit was either never written or deleted by log cleanup, and the table may have
//! been deleted and recreated. So the snapshot's own commit must still be there, unchanged.
//!
//! | store | how | why |
//! | --- | --- | --- |
//! | local disk | looks for the next commits by name | a listing reads the whole folder |
//! | remote | lists from the snapshot's version on | that is one round trip for everything |

use std::collections::BTreeSet;

use alluvium_error::Result;
use futures::future::try_join_all;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::Snapshot;
use crate::entries::listing::{Listing, last_checkpoint};
use crate::entries::names;

/// After this many incremental commits, load the table again, in case another writer has written a
/// newer checkpoint.
const COMMITS_BETWEEN_LISTINGS: i64 = 500;
pub(super) const WIDEST_PROBE: i64 = 32;

pub(super) struct Newer {
    /// Oldest first, without a gap.
    pub commits: Vec<ObjectMeta>,
    /// The versions that have a checksum, if that is known.
    checksums: Option<BTreeSet<i64>>,
}

impl Newer {
    pub fn may_have_checksum(&self, version: i64) -> bool {
        (self.checksums.as_ref()).is_none_or(|listed| listed.contains(&version))
    }
}

impl Snapshot {
    /// `None` if the table must be loaded anew.
    pub(super) async fn find_newer(&self) -> Result<Option<Newer>> {
        let own_commit = names::commit(self.location(), self.version());
        match &self.anchor {
            Some(anchor) if anchor.location == own_commit => match self.location().is_local() {
                true => self.newer_by_name().await,
                false => self.newer_by_listing(anchor).await,
            },
            _ => Ok(None),
        }
    }

    /// Cleanup keeps a checkpoint after the commits that it deletes. So if it overtakes the
    /// listing, that shows as a gap.
    async fn newer_by_listing(&self, anchor: &ObjectMeta) -> Result<Option<Newer>> {
        let mut listing = Listing::since(self.location(), self.version()).await?;
        let latest = listing.latest_version().unwrap_or(self.version());
        let commits = listing.commits.split_off(&(self.version() + 1));
        let own = listing.commits.get(&self.version());
        let continues = own.is_some_and(|own| is_same_file(anchor, own))
            && commits.len() as i64 == latest - self.version()
            && latest - self.listed_version < COMMITS_BETWEEN_LISTINGS;
        Ok(continues.then(|| Newer {
            commits: commits.into_values().collect(),
            checksums: Some(listing.checksums),
        }))
    }

    /// Cleanup deletes oldest first, so if this snapshot's own commit still exists after the probe,
    /// the next one was never written. A cleanup in any other order shows as a `_last_checkpoint`
    /// beyond the commits found.
    async fn newer_by_name(&self) -> Result<Option<Newer>> {
        let (commits, checkpoint) = futures::join!(self.probe(), last_checkpoint(self.location()));
        let Some(commits) = commits? else {
            return Ok(None);
        };
        let latest = self.version() + commits.len() as i64;
        let continues = checkpoint <= Some(latest) && self.is_in_log().await?;
        Ok(continues.then_some(Newer {
            commits,
            checksums: None,
        }))
    }

    /// Finds the commits after this version with concurrent HEAD requests. `None` if there are too
    /// many, or if their versions have a gap.
    async fn probe(&self) -> Result<Option<Vec<ObjectMeta>>> {
        let mut commits = Vec::new();
        let mut width = 2;
        let mut gap = None;
        loop {
            let next = self.version() + 1 + commits.len() as i64;
            if next - self.listed_version > COMMITS_BETWEEN_LISTINGS || gap == Some((next, true)) {
                return Ok(None);
            }
            let paths: Vec<Path> = (next..next + width)
                .map(|version| names::commit(self.location(), version))
                .collect();
            let found = try_join_all(paths.iter().map(|path| self.head(path))).await?;
            let present = found.iter().flatten().count();
            let contiguous = found.iter().take_while(|file| file.is_some()).count();
            commits.extend(found.into_iter().map_while(|file| file));
            if contiguous < present {
                // Two commits may have landed between our requests, which looks like a gap. Only a
                // gap that is seen twice at the same version is real.
                let missing = next + contiguous as i64;
                gap = Some((missing, gap == Some((missing, false))));
            } else if contiguous < paths.len() {
                return Ok(Some(commits));
            }
            width = (width * 2).min(WIDEST_PROBE);
        }
    }

    /// Whether the log file that ends this version still exists unchanged. It does not after log
    /// cleanup, or if the table was deleted and recreated.
    pub(crate) async fn is_in_log(&self) -> Result<bool> {
        let Some(anchor) = &self.anchor else {
            return Ok(false);
        };
        let now = self.head(&anchor.location).await?;
        Ok(now.is_some_and(|now| is_same_file(anchor, &now)))
    }

    async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        match self.location().store().head(path).await {
            Ok(file) => Ok(Some(file)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn is_same_file(old: &ObjectMeta, new: &ObjectMeta) -> bool {
    match (&old.e_tag, &new.e_tag) {
        // Some stores quote the ETag in one kind of response and not in another.
        (Some(old), Some(new)) => old.trim_matches('"') == new.trim_matches('"'),
        _ => (old.size, old.last_modified) == (new.size, new.last_modified),
    }
}
