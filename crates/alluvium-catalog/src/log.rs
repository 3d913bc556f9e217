//! Reads and appends to the catalog's log in the object store.
//!
//! Entries are never deleted. Otherwise a writer with stale state could reuse a freed number, and
//! commit an entry that no reader sees. The log therefore only grows, and is never listed whole:
//! entries are grouped into segment folders, and checkpoints, which only speed up reading, have a
//! small folder of their own.

use std::fmt::Display;
use std::sync::Arc;

use alluvium_error::{Error, Result, class, err};
use futures::future::join_all;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use url::Url;
use uuid::Uuid;

use crate::errors;
use crate::format::{File, Position, Record};
use crate::state::State;

const FOLDER: &str = "_catalog";
const EXTENSION: &str = ".jsonl";
/// Determines the path of each entry, so changing it would break existing catalogs.
const ENTRIES_PER_SEGMENT: u64 = 100;
const CHECKPOINT_INTERVAL: u64 = 20;
/// The older checkpoint is kept for readers that listed the folder before the newer one appeared.
const CHECKPOINTS_KEPT: usize = 2;

/// An entry, unless the log ends before it.
type Fetched = Result<Option<File>>;

#[derive(Debug)]
pub(crate) struct Log {
    store: Arc<dyn ObjectStore>,
    root: Path,
    /// The store's scheme and host, for error messages. Empty for the local disk.
    origin: String,
}

impl Log {
    pub fn new(store: Arc<dyn ObjectStore>, warehouse: &Url) -> Result<Self> {
        let root = Path::from_url_path(warehouse.path()).map_err(|cause| {
            err!(
                INVALID_LOCATION,
                "{warehouse} cannot be a warehouse: {cause}"
            )
        })?;
        let origin = match warehouse.scheme() {
            "file" => String::new(),
            scheme => format!("{scheme}://{}", warehouse.host_str().unwrap_or_default()),
        };
        let root = root.join(FOLDER);
        Ok(Self {
            store,
            root,
            origin,
        })
    }

    /// Brings `known` up to date. That takes one round trip when nothing has changed.
    pub async fn refresh(&self, known: State) -> Result<State> {
        if let Some(position) = known.position() {
            let next = self.read_entries(known.next_number(), 1);
            let (holds, next) = futures::join!(self.holds(position), next);
            if holds? {
                return self.replay(known, next).await;
            }
        }
        // Nothing is known yet, or the warehouse was deleted or restored meanwhile.
        let checkpoints = self.numbers_in(&self.checkpoint_folder()).await?;
        // What follows the newest checkpoint does not wait for it, as it is nearly always valid.
        let expected = checkpoints.last().map_or(1, |last| last.saturating_add(1));
        let (state, mut entries, mut last) = futures::join!(
            self.newest_checkpoint(&checkpoints),
            self.read_entries(expected, self.entries_at_once()),
            self.last_entry_near(expected)
        );
        let state = state?;
        if state.next_number() != expected {
            entries.clear();
        }
        let mut state = self.replay(state, entries).await?;
        if self.segment(state.next_number()) != self.segment(expected) {
            last = self.last_entry_near(state.next_number()).await;
        }
        let last = last?;
        if last >= state.next_number() {
            // Either entries were appended after the replay, or the log has a gap.
            state = self.replay(state, Vec::new()).await?;
            if last >= state.next_number() {
                return Err(self.damaged(&self.entry_path(state.next_number()), "it is missing"));
            }
        }
        Ok(state)
    }

    /// Tries to write the entry after `state`. Returns the state one entry later, and whether
    /// that entry is ours rather than another writer's.
    pub async fn append(&self, state: State, records: Vec<Record>) -> Result<(State, bool)> {
        let position = Position {
            number: state.next_number(),
            id: Uuid::new_v4(),
        };
        let path = self.entry_path(position.number);
        let ours = File { position, records };
        let entry = match self.create(&path, &ours).await {
            Ok(()) => ours,
            Err(error) => self.settle(&path, position, error).await?,
        };
        let won = entry.position == position;
        let state = self.apply(state, entry, &path)?;
        if won && position.number.is_multiple_of(CHECKPOINT_INTERVAL) {
            let records = state.records();
            if let Err(error) = self.write_checkpoint(File { position, records }).await {
                tracing::warn!(
                    "The catalog is changed, but writing its checkpoint failed: {error}"
                );
            }
        }
        Ok((state, won))
    }

    /// After a failed put, reads the entry that is at `path`. It may be another writer's, or ours
    /// if only the response was lost.
    async fn settle(&self, path: &Path, ours: Position, failure: Error) -> Result<File> {
        let Some(source) = failure.cause::<object_store::Error>() else {
            return Err(failure);
        };
        let is_refusal = matches!(
            *source,
            object_store::Error::NotImplemented { .. }
                | object_store::Error::NotSupported { .. }
                | object_store::Error::PermissionDenied { .. }
                | object_store::Error::Unauthenticated { .. }
        );
        match self.read(path, ours.number).await {
            // A local disk loses no response. If our entry is there, it could not be synced.
            Ok(Some(entry)) if entry.position != ours || !self.origin.is_empty() => Ok(entry),
            // Otherwise a delayed request could still create the entry. That cannot happen if the
            // store refused it, or on the local disk.
            Ok(None) if is_refusal || self.origin.is_empty() => Err(failure),
            Err(damage) if !damage.is(class::CATALOG_STORAGE_ERROR) => Err(damage),
            Ok(_) | Err(_) => Err(err!(
                DELTA_COMMIT_OUTCOME_UNKNOWN,
                "The catalog may or may not have been changed; look at it before running the \
                 statement again: {source}"
            )
            .caused_by(failure)),
        }
    }

    async fn holds(&self, position: Position) -> Result<bool> {
        let entry = self
            .read(&self.entry_path(position.number), position.number)
            .await?;
        Ok(entry.is_some_and(|entry| entry.position == position))
    }

    /// Applies all the entries after `state`, of which the first may have been `fetched` already.
    async fn replay(&self, mut state: State, mut fetched: Vec<Fetched>) -> Result<State> {
        loop {
            for entry in fetched {
                let path = self.entry_path(state.next_number());
                match entry? {
                    Some(entry) => state = self.apply(state, entry, &path)?,
                    None => return Ok(state),
                }
            }
            fetched = (self.read_entries(state.next_number(), self.entries_at_once())).await;
        }
    }

    async fn read_entries(&self, first: u64, count: u64) -> Vec<Fetched> {
        let read = |number| async move { self.read(&self.entry_path(number), number).await };
        join_all((0..count).map(|step| read(first.saturating_add(step)))).await
    }

    /// A remote store is asked at once for all the entries that can follow a checkpoint.
    fn entries_at_once(&self) -> u64 {
        match self.origin.is_empty() {
            true => 1,
            false => CHECKPOINT_INTERVAL,
        }
    }

    /// The state in the newest valid one of the checkpoints `numbers`, or else the empty state.
    async fn newest_checkpoint(&self, numbers: &[u64]) -> Result<State> {
        for &number in numbers.iter().rev() {
            let path = file_in(self.checkpoint_folder(), number);
            let entry_path = self.entry_path(number);
            let (checkpoint, entry) =
                futures::join!(self.read(&path, number), self.read(&entry_path, number));
            let checkpoint = match checkpoint {
                Ok(Some(checkpoint)) => checkpoint,
                Ok(None) => continue,
                Err(error) if error.is(class::CATALOG_DAMAGED) => {
                    tracing::warn!(%error, "passing over a checkpoint of the catalog");
                    continue;
                }
                Err(error) => return Err(error),
            };
            match entry? {
                Some(entry) if entry.position == checkpoint.position => {
                    return self.apply(State::default(), checkpoint, &path);
                }
                Some(_) => tracing::warn!(%path, "passing over a checkpoint of another catalog"),
                None => return Err(self.damaged(&entry_path, "it is missing")),
            }
        }
        Ok(State::default())
    }

    async fn write_checkpoint(&self, checkpoint: File) -> Result<()> {
        let path = file_in(self.checkpoint_folder(), checkpoint.position.number);
        self.create(&path, &checkpoint).await?;
        let numbers = self.numbers_in(&self.checkpoint_folder()).await?;
        for &old in numbers.iter().rev().skip(CHECKPOINTS_KEPT) {
            self.store
                .delete(&file_in(self.checkpoint_folder(), old))
                .await
                .map_err(errors::store_failed)?;
        }
        Ok(())
    }

    /// The highest entry number in the segment of `number` and the next segment, or 0.
    async fn last_entry_near(&self, number: u64) -> Result<u64> {
        let next = self.segment(number.saturating_add(ENTRIES_PER_SEGMENT));
        let this = self.segment(number);
        let (this, next) = futures::try_join!(self.numbers_in(&this), self.numbers_in(&next))?;
        Ok(this.into_iter().chain(next).max().unwrap_or(0))
    }

    /// The numbers of the files in `folder`, ascending. Other files, such as `.DS_Store`, are
    /// ignored.
    async fn numbers_in(&self, folder: &Path) -> Result<Vec<u64>> {
        let files = self
            .store
            .list_with_delimiter(Some(folder))
            .await
            .map_err(errors::store_failed)?
            .objects;
        let number = |path: &Path| path.filename()?.strip_suffix(EXTENSION)?.parse().ok();
        let mut numbers: Vec<_> = files
            .iter()
            .filter_map(|file| number(&file.location))
            .collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    async fn read(&self, path: &Path, number: u64) -> Result<Option<File>> {
        let bytes = match self.store.get(path).await {
            Ok(found) => found.bytes().await.map_err(errors::store_failed)?,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(errors::store_failed(error)),
        };
        File::decode(&bytes, number, &self.display(path)).map(Some)
    }

    async fn create(&self, path: &Path, file: &File) -> Result<()> {
        let options = PutMode::Create.into();
        self.store
            .put_opts(path, file.encode().into(), options)
            .await
            .map_err(errors::store_failed)?;
        Ok(())
    }

    fn apply(&self, state: State, file: File, path: &Path) -> Result<State> {
        state
            .apply(file)
            .map_err(|damage| self.damaged(path, damage))
    }

    fn segment(&self, number: u64) -> Path {
        let segment = number / ENTRIES_PER_SEGMENT;
        self.root.clone().join("log").join(segment.to_string())
    }

    fn entry_path(&self, number: u64) -> Path {
        file_in(self.segment(number), number)
    }

    fn checkpoint_folder(&self) -> Path {
        self.root.clone().join("checkpoints")
    }

    fn display(&self, path: &Path) -> String {
        format!("{}/{path}", self.origin)
    }

    fn damaged(&self, path: &Path, damage: impl Display) -> Error {
        let file = self.display(path);
        errors::damaged(file, damage)
    }
}

fn file_in(folder: Path, number: u64) -> Path {
    folder.join(format!("{number}{EXTENSION}"))
}
