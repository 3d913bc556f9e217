//! Notes: the marker files that a shallow clone writes into `_clones/` in each folder whose data
//! files it reads.
//!
//! Unlike a loan in the catalog, a note is found by anyone who reaches that folder: from any
//! warehouse, by any URL, and after a move. `docs/catalog.md` specifies the format.

use std::sync::Arc;

use alluvium_error::Error;
use alluvium_log::{Snapshot, TableLocation, canonical_path};
use bytes::Bytes;
use datafusion::error::Result;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;
use url::Url;
use uuid::Uuid;

use crate::{Warehouse, errors, folders};

/// Other engines ignore a folder whose name starts with an underscore.
pub(super) const NOTES_FOLDER: &str = "_clones";
const EXTENSION: &str = "jsonl";
const FORMAT: u64 = 1;

/// The first line of a note, which identifies the clone. Each further line is the name of a file
/// that the clone reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    format: u64,
    /// The table id in the clone's `metaData` action.
    table_id: String,
    /// The clone's URL when the note was written.
    pub borrower: Url,
    /// The URL of the folder that holds the note, when the note was written.
    lender: Url,
    /// The version of the clone that adds the files. From then on, its own log lists them.
    pub version: i64,
    pub since_ms: u64,
}

impl Claim {
    pub fn new(table_id: &str, borrower: &Url, lender: &Url, version: i64, since_ms: u64) -> Self {
        Self {
            format: FORMAT,
            table_id: table_id.to_owned(),
            borrower: borrower.clone(),
            lender: lender.clone(),
            version,
            since_ms,
        }
    }

    /// The file name prefix that all notes of this clone share.
    fn prefix(&self) -> String {
        format!("{:032x}", XxHash3_128::oneshot(self.table_id.as_bytes()))
    }
}

/// A shallow clone's marker file in its source's folder, which protects the files that it lists.
pub struct Note {
    pub claim: Claim,
    lender: TableLocation,
    path: Path,
    files: Bytes,
}

impl Note {
    /// The body of a note: one line for each data file and deletion vector file of `version`.
    /// Folders are left out, because their names hold partition values, which would stay in the
    /// note after the rows were erased.
    pub async fn files_of(version: &Snapshot) -> Result<Bytes> {
        let mut lines = Vec::new();
        let mut add = |path: &str| {
            let name = canonical_path(path.rsplit('/').next().unwrap_or_default());
            serde_json::to_writer(&mut lines, &name).map(|()| lines.push(b'\n'))
        };
        let mut batches = version.files();
        while let Some(batch) = batches.try_next().await? {
            for row in batch.live().set_indices() {
                add(batch.paths().value(row)).map_err(Error::from)?;
                if let Some(vector) = batch.deletion_vector(row)
                    && let Some(file) = vector.file(version.location())?
                {
                    add(file.url.path()).map_err(Error::from)?;
                }
            }
        }
        Ok(lines.into())
    }

    pub async fn write(lender: TableLocation, claim: Claim, files: Bytes) -> Result<Self> {
        let name = format!("{}-{}.{EXTENSION}", claim.prefix(), Uuid::new_v4());
        let path = lender.root().clone().join(NOTES_FOLDER).join(name);
        let head = serde_json::to_string(&claim).map_err(Error::from)? + "\n";
        let text = [Bytes::from(head), files.clone()].into_iter().collect();
        lender.store().put(&path, text).await?;
        Ok(Self {
            claim,
            lender,
            path,
            files,
        })
    }

    pub async fn list(lender: &TableLocation) -> Result<Vec<Path>> {
        let folder = lender.root().clone().join(NOTES_FOLDER);
        let files = lender.store().list_with_delimiter(Some(&folder)).await?;
        let paths = files.objects.into_iter().map(|file| file.location);
        let is_note = |path: &Path| {
            let is_hidden = path.filename().is_some_and(|name| name.starts_with('.'));
            path.extension() == Some(EXTENSION) && !is_hidden
        };
        Ok(paths.filter(is_note).collect())
    }

    /// Reads the note at `path`. `None` if it was deleted after the listing.
    pub async fn read(lender: &TableLocation, path: Path) -> Result<Option<Self>> {
        let mut files = match lender.store().get(&path).await {
            Err(StoreError::NotFound { .. }) => return Ok(None),
            found => found?.bytes().await?,
        };
        let head = files.split_to(files.iter().take_while(|byte| **byte != b'\n').count());
        let claim = serde_json::from_slice::<Claim>(&head).ok();
        Ok(Some(Self {
            claim: (claim.filter(|claim| claim.format <= FORMAT))
                .ok_or_else(|| unreadable(lender, &path))?,
            lender: lender.clone(),
            path,
            files,
        }))
    }

    pub fn files(&self) -> Result<Vec<String>> {
        let names = serde_json::Deserializer::from_slice(&self.files).into_iter();
        let names: Result<_, _> = names.collect();
        Ok(names.map_err(|_| unreadable(&self.lender, &self.path))?)
    }

    /// Whether the clone and its source had the same parent folder, as the managed tables of one
    /// warehouse do.
    pub(crate) fn is_between_neighbours(&self) -> bool {
        self.claim.borrower.join("..") == self.claim.lender.join("..")
    }

    /// The warning for a clone that cannot be read: its files are kept until the note is deleted.
    pub fn doubt(&self) -> String {
        format!(
            "The shallow clone at {} cannot be read there, so the files that it took are kept. If \
             it is gone for good, delete {}",
            self.claim.borrower,
            url_of(&self.lender, &self.path)
        )
    }

    pub async fn delete(self) -> Result<()> {
        let name = folders::below(&self.lender, &self.path).to_owned();
        folders::delete_by_store(&self.lender, &[name]).await
    }
}

fn url_of(lender: &TableLocation, path: &Path) -> String {
    format!("{}{}", lender.url(), folders::below(lender, path))
}

fn unreadable(lender: &TableLocation, path: &Path) -> Error {
    let cause =
        "this note of it is damaged, or from a newer version; delete the note if the clone is gone";
    errors::unreadable_clone(url_of(lender, path), cause)
}

/// Where `folder` would be if it had moved together with the folder that went from `from` to `to`.
/// For example, a move from `/old/a/` to `/new/a/` takes `/old/b/` to `/new/b/`.
pub(super) fn moved_along(folder: &Url, from: &Url, to: &Url) -> Option<Url> {
    // Without `./`, the URL parser would read a first segment such as `a:b` as a scheme.
    to.join(&format!("./{}", from.make_relative(folder)?)).ok()
}

impl Warehouse {
    /// The possible locations of the note's clone, the likeliest first.
    pub(super) async fn places(&self, note: &Note) -> Result<Vec<Url>> {
        let Claim {
            borrower, lender, ..
        } = &note.claim;
        let mut places = Vec::from_iter(moved_along(borrower, lender, note.lender.url()));
        places.push(borrower.clone());
        if let Some(catalog) = self.lending()? {
            places.push(catalog.present_location(borrower).await?);
        }
        places.dedup();
        Ok(places)
    }

    /// The latest snapshot of the note's clone, from the first of `places` that has its table id.
    pub(super) async fn find_clone(&self, note: &Note, places: &[Url]) -> Option<Arc<Snapshot>> {
        for place in places {
            if let Ok(log) = self.log(place)
                && let Ok(Some(latest)) = log.try_latest().await
                && latest.table().metadata().id == note.claim.table_id
            {
                return Some(latest);
            }
        }
        None
    }

    /// Deletes the same clone's earlier notes in the folder of `newest`, which replaces them.
    pub async fn delete_older_notes(&self, newest: &Note) -> Result<()> {
        let (claim, prefix) = (&newest.claim, newest.claim.prefix());
        let mut paths = Note::list(&newest.lender).await?;
        paths.retain(|path| {
            *path != newest.path
                && path
                    .filename()
                    .is_some_and(|name| name.starts_with(&prefix))
        });
        for path in paths {
            let Some(note) = Note::read(&newest.lender, path).await? else {
                continue;
            };
            // A copy of the clone's folder has the same table id, and must keep its own note.
            let found = self.find_clone(&note, &self.places(&note).await?).await;
            if (note.claim.version, note.claim.since_ms) < (claim.version, claim.since_ms)
                && found.is_none_or(|found| *found.location().url() == claim.borrower)
            {
                note.delete().await?;
            }
        }
        Ok(())
    }

    /// Deletes the notes that the clone in `folder` left in `lender`, if the clone can no longer be
    /// found, or is about to be deleted (`is_doomed`).
    pub(super) async fn delete_notes_of(
        &self,
        folder: &Url,
        is_doomed: bool,
        lender: &Url,
    ) -> Result<()> {
        let lender = self.location(lender)?;
        for path in Note::list(&lender).await? {
            let Some(note) = Note::read(&lender, path).await? else {
                continue;
            };
            let places = self.places(&note).await?;
            if places.contains(folder)
                && (self.find_clone(&note, &places).await)
                    .is_none_or(|found| is_doomed && found.location().url() == folder)
            {
                note.delete().await?;
            }
        }
        Ok(())
    }
}
