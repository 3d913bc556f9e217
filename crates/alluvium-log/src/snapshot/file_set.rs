//! Log replay for a snapshot's files (PROTOCOL.md, "Action Reconciliation").
//!
//! The live files are those of the checkpoint that no later commit adds or removes, followed by
//! those that the later commits leave live.
//!
//! A checkpoint may prove damaged after some of its files have been yielded. The stream then
//! continues from a replay of the same version without that checkpoint, skipping the files already
//! yielded, so that each live file appears exactly once.

use std::collections::HashSet;
use std::future::ready;
use std::sync::Arc;

use alluvium_error::{Error, Result, class};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::load;
use super::tail::{Run, Tail};
use crate::checkpoint::Checkpoint;
use crate::entries::listing::Avoid;
use crate::entries::tally::Tally;
use crate::{FileBatch, Remove, TableDescriptor, TableLocation, Totals};

type Batches = BoxStream<'static, Result<FileBatch>>;

#[derive(Debug)]
pub(super) struct FileSet {
    pub table: TableLocation,
    pub version: i64,
    /// Detects a different table that was later created at the same location.
    table_id: String,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub runs: Vec<Arc<Run>>,
    pub avoid: Avoid,
    /// The expected totals: the last version checksum read, plus the changes of the commits since.
    pub predicted: Option<Tally>,
    /// Set if `runs` are a transaction's own changes: the committed files that they apply to.
    pub committed: Option<Arc<FileSet>>,
    tail: OnceCell<Arc<Tail>>,
    fallback: OnceCell<Arc<FileSet>>,
}

impl FileSet {
    pub fn new(
        table: TableLocation,
        version: i64,
        descriptor: &TableDescriptor,
        checkpoint: Option<Arc<Checkpoint>>,
        runs: Vec<Arc<Run>>,
    ) -> Self {
        let (tail, fallback) = (OnceCell::new(), OnceCell::new());
        Self {
            table,
            version,
            table_id: descriptor.metadata().id.clone(),
            checkpoint,
            runs,
            avoid: Avoid::default(),
            predicted: None,
            committed: None,
            tail,
            fallback,
        }
    }

    /// The file set to read: this one, or its fallback if the checkpoint has proved damaged.
    pub fn effective(self: &Arc<Self>) -> &Arc<Self> {
        self.fallback.get().map_or(self, Self::effective)
    }

    pub fn never_had_files(&self) -> bool {
        self.checkpoint.is_none() && self.runs.is_empty()
    }

    /// The live files. The stream ends with an error if their totals contradict the version
    /// checksum.
    pub fn files(self: &Arc<Self>) -> Batches {
        let start = (Arc::clone(self), self.unchecked_files(), Totals::default());
        let next = |(files, mut batches, totals): (Arc<Self>, Batches, Totals)| async move {
            let Some(batch) = batches.try_next().await? else {
                return files.check_totals(totals).await.map(|()| None);
            };
            let totals = totals.plus(Totals::of(&batch));
            Ok(Some((batch, (files, batches, totals))))
        };
        stream::try_unfold(start, next).boxed()
    }

    pub fn unchecked_files(self: &Arc<Self>) -> Batches {
        let files = Arc::clone(self.effective());
        // The number of batches yielded so far, or `None` once an error has ended the replay.
        let mut yielded = Some(0);
        let recover = move |batch: Result<FileBatch>| {
            let Some(count) = yielded.take() else {
                return stream::empty().boxed();
            };
            match batch {
                Err(error) if error.is(class::DELTA_DAMAGED_CHECKPOINT) => {
                    tracing::warn!(
                        "A checkpoint is damaged, so the log is read without it: {error}"
                    );
                    let files = Arc::clone(&files);
                    async move { files.resume(count).await.ok_or(error) }
                        .try_flatten_stream()
                        .boxed()
                }
                batch => {
                    yielded = batch.is_ok().then_some(count + 1);
                    stream::once(ready(batch)).boxed()
                }
            }
        };
        self.effective().replay().flat_map(recover).boxed()
    }

    /// The `remove` actions that no later `add` has canceled, expired or not.
    pub fn tombstones(self: &Arc<Self>) -> BoxStream<'static, Result<Vec<Remove>>> {
        let files = Arc::clone(self.effective());
        // Whether nothing has been yielded yet, or `None` once an error has ended the stream.
        let mut is_first = Some(true);
        let recover = move |removes: Result<_>| match (is_first.take(), removes) {
            (None, _) => stream::empty().boxed(),
            // Log cleanup may have deleted the checkpoint. Its `add` actions can still be cached,
            // but tombstones are always read from the store.
            (Some(is_first), Err(error)) if error.is(class::DELTA_DAMAGED_CHECKPOINT) => {
                let files = Arc::clone(&files);
                let again = async move {
                    let fallback = files.fall_back().await.filter(|_| is_first);
                    fallback.map(Self::tombstones).ok_or(error)
                };
                again.try_flatten_stream().boxed()
            }
            (_, removes) => {
                is_first = removes.is_ok().then_some(false);
                stream::once(ready(removes)).boxed()
            }
        };
        self.effective().own_tombstones().flat_map(recover).boxed()
    }

    fn own_tombstones(self: &Arc<Self>) -> BoxStream<'static, Result<Vec<Remove>>> {
        let files = Arc::clone(self);
        let tombstones = async move {
            let tail = files.tail().await?;
            let newer = tail
                .tombstones
                .iter()
                .map(|(run, position)| files.runs[*run].removes[*position].clone())
                .collect();
            let older = stream::iter(files.checkpoint.clone())
                .flat_map(Checkpoint::removes)
                .map_ok(move |mut removes| {
                    removes.retain(|remove| !tail.decided.contains(remove.key().as_ref()));
                    removes
                });
            Ok::<_, Error>(older.chain(stream::once(ready(Ok(newer)))))
        };
        tombstones.try_flatten_stream().boxed()
    }

    async fn tail(&self) -> Result<Arc<Tail>> {
        self.tail
            .get_or_try_init(|| async { Tail::new(&self.runs).map(Arc::new) })
            .await
            .cloned()
    }

    fn replay(self: &Arc<Self>) -> Batches {
        let files = Arc::clone(self);
        let batches = async move {
            let tail = files.tail().await?;
            let newer = stream::iter(tail.batches.clone()).map(Ok);
            let older = match &files.committed {
                Some(committed) => committed.files(),
                None => stream::iter(files.checkpoint.clone())
                    .flat_map(Checkpoint::adds)
                    .boxed(),
            };
            Ok::<_, Error>(
                older
                    .map_ok(move |batch| without(batch, &tail.decided))
                    .chain(newer),
            )
        };
        batches
            .try_flatten_stream()
            .try_filter(|batch| ready(batch.live().count_set_bits() > 0))
            .boxed()
    }

    /// Continues a replay whose checkpoint failed after `yielded` batches: streams the remaining
    /// live files from the fallback.
    async fn resume(self: &Arc<Self>, yielded: usize) -> Option<Batches> {
        let mut keys = HashSet::new();
        let mut handed_out = self.replay().take(yielded);
        while let Some(batch) = handed_out.try_next().await.ok()? {
            keys.extend(
                batch
                    .live()
                    .set_indices()
                    .map(|row| batch.key(row).into_owned()),
            );
        }
        let files = self.fall_back().await?.unchecked_files();
        Some(files.map_ok(move |batch| without(batch, &keys)).boxed())
    }

    /// Reloads this version without its checkpoint, and keeps the result for all later reads.
    /// `None` if the log cannot rebuild the version that way.
    pub async fn fall_back(&self) -> Option<&Arc<Self>> {
        let mut avoid = self.avoid.clone();
        avoid
            .checkpoints
            .push(self.checkpoint.as_ref()?.path().clone());
        let snapshot = load(&self.table, Some(self.version), avoid).await.ok()??;
        if snapshot.files.table_id != self.table_id {
            return None;
        }
        let files = || ready(Arc::clone(&snapshot.files));
        Some(self.fallback.get_or_init(files).await)
    }
}

fn without(batch: FileBatch, keys: &HashSet<String>) -> FileBatch {
    if keys.is_empty() {
        batch
    } else {
        batch.retain(|row| !keys.contains(batch.key(row).as_ref()))
    }
}
