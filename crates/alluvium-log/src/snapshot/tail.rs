//! The commits after the checkpoint, replayed in memory.
//!
//! The newest action on a file's key decides whether the file is live (PROTOCOL.md,
//! "Action Reconciliation"). The protocol forbids one commit to both add and remove a key. If one
//! does, the `add` wins.

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_error::Result;
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::entries::json::{Actions, read_groups};
use crate::entries::tally::Tally;
use crate::table::TableState;
use crate::{FileBatch, Remove, TableLocation};

/// Batches of fewer files than this are merged, as each batch has a fixed cost for its reader.
const SMALL_BATCH: usize = 4096;

/// The reconciled file actions of a few consecutive commits.
#[derive(Debug)]
pub(crate) struct Run {
    pub adds: FileBatch,
    pub removes: Vec<Remove>,
}

/// The combined effect of a range of commits.
pub(super) struct Commits {
    pub runs: Vec<Arc<Run>>,
    pub state: TableState,
    /// Their change to the totals, if it can be predicted.
    pub change: Option<Tally>,
    /// Whether every commit matched its own action count, and so is known to be complete.
    pub are_counted: bool,
}

impl Commits {
    /// Reads commits and log compaction files, in parallel.
    pub async fn read(table: &TableLocation, files: &[ObjectMeta]) -> Result<Self> {
        let paths = files.iter().map(|file| file.location.clone()).collect();
        Self::read_paths(table, paths).await
    }

    pub async fn read_paths(table: &TableLocation, files: Vec<Path>) -> Result<Self> {
        let mut all = Self {
            runs: Vec::new(),
            state: TableState::default(),
            change: Some(Tally::ZERO),
            are_counted: true,
        };
        let mut groups = std::pin::pin!(read_groups(table, files, Self::replay));
        while let Some(group) = groups.try_next().await? {
            all.runs.extend(group.runs);
            all.state.apply(group.state);
            all.change = Tally::sum(all.change, group.change);
            all.are_counted &= group.are_counted;
        }
        Ok(all)
    }

    fn replay(commits: Vec<Actions>) -> Self {
        let changes = commits.iter().map(Tally::change);
        let change = changes.reduce(Tally::sum).unwrap_or(Some(Tally::ZERO));
        let are_counted = commits.iter().all(|commit| commit.is_counted);
        let (run, state) = Run::replay(commits);
        let has_files = !run.adds.is_empty() || !run.removes.is_empty();
        Self {
            runs: Vec::from_iter(has_files.then(|| Arc::new(run))),
            state,
            change,
            are_counted,
        }
    }
}

impl Run {
    pub fn replay(mut commits: Vec<Actions>) -> (Self, TableState) {
        let mut state = TableState::default();
        commits
            .iter_mut()
            .for_each(|commit| state.apply(std::mem::take(&mut commit.state)));
        let mut decided = HashSet::new();
        let (mut adds, mut removes) = (Vec::new(), Vec::new());
        for commit in commits.into_iter().rev() {
            adds.extend(
                commit
                    .adds
                    .into_iter()
                    .rev()
                    .filter(|add| decided.insert(add.key().into_owned())),
            );
            removes.extend(
                commit
                    .removes
                    .into_iter()
                    .filter(|remove| decided.insert(remove.key().into_owned())),
            );
        }
        adds.reverse();
        (
            Self {
                adds: FileBatch::from_adds(&adds),
                removes,
            },
            state,
        )
    }
}

/// The net effect of all the runs.
#[derive(Debug, Default)]
pub(super) struct Tail {
    /// The live files, oldest first.
    pub batches: Vec<FileBatch>,
    /// The keys of all files that the runs add or remove. The checkpoint's actions on them are
    /// stale.
    pub decided: HashSet<String>,
    /// The `remove` actions that no later `add` cancels, as (index of the run, index within it).
    pub tombstones: Vec<(usize, usize)>,
}

impl Tail {
    pub fn new(runs: &[Arc<Run>]) -> Result<Self> {
        let mut decided = HashSet::with_capacity(
            runs.iter()
                .map(|run| run.adds.len() + run.removes.len())
                .sum(),
        );
        let (mut batches, mut tombstones) = (Vec::new(), Vec::new());
        for (index, run) in runs.iter().enumerate().rev() {
            batches.push(
                run.adds
                    .retain(|row| decided.insert(run.adds.key(row).into_owned())),
            );
            let standing = run
                .removes
                .iter()
                .enumerate()
                .filter(|(_, remove)| decided.insert(remove.key().into_owned()));
            tombstones.extend(standing.map(|(position, _)| (index, position)));
        }
        batches.reverse();
        Ok(Self {
            batches: merge_small(batches)?,
            decided,
            tombstones,
        })
    }
}

fn merge_small(batches: Vec<FileBatch>) -> Result<Vec<FileBatch>> {
    let mut groups: Vec<(usize, Vec<FileBatch>)> = Vec::new();
    for batch in batches {
        match (groups.last_mut(), batch.live().count_set_bits()) {
            (_, 0) => {}
            (Some((files, group)), live) if *files < SMALL_BATCH && live < SMALL_BATCH => {
                *files += live;
                group.push(batch);
            }
            (_, live) => groups.push((live, vec![batch])),
        }
    }
    let merge = |(_, group): (usize, Vec<FileBatch>)| match &group[..] {
        [only] => Ok(only.clone()),
        several => FileBatch::concat(several),
    };
    groups.into_iter().map(merge).collect()
}
