//! Starts on the files of a remote table before their turn.
//!
//! A partition reads one file at a time, and unless it needs much of that file, nearly all of the
//! time is spent waiting for the store. This module decides which files to start on, and
//! [`prefetch`](super::prefetch) what to fetch of each.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryPool;
use parking_lot::Mutex;

use super::budget::Budget;
use super::prefetch::{MOST_BYTES, prefetch};
use super::{AtHand, ReadRequest, is_stored, may_match};
use crate::scan::file::ScanFile;

const FILES_AHEAD: usize = 64;

/// Gives the running partitions of a scan one [`ReadAhead`], as they take files from each other.
/// The plan does not own it, so what was fetched in vain is freed when they end.
pub(in crate::scan) struct SharedReadAhead {
    pool: Arc<dyn MemoryPool>,
    running: Mutex<Weak<ReadAhead>>,
}

impl SharedReadAhead {
    pub fn new(pool: Arc<dyn MemoryPool>) -> Self {
        let running = Mutex::default();
        Self { pool, running }
    }

    pub fn join(&self) -> Arc<ReadAhead> {
        let mut running = self.running.lock();
        running.upgrade().unwrap_or_else(|| {
            let ahead = Arc::new(ReadAhead {
                budget: Budget::new(&self.pool),
                fetches: Mutex::default(),
            });
            *running = Arc::downgrade(&ahead);
            ahead
        })
    }
}

pub(in crate::scan) struct ReadAhead {
    budget: Budget,
    /// By the file's index.
    fetches: Mutex<HashMap<usize, Fetch>>,
}

enum Fetch {
    Started(SpawnedTask<Result<AtHand>>),
    /// It was taken, or the file is not worth it.
    Settled,
}

impl ReadAhead {
    /// Starts on the `files` after `index`, and waits for the part `bytes` of that one. A failure
    /// is left for the ordinary read to report.
    pub async fn advance_to(
        &self,
        index: usize,
        bytes: Range<u64>,
        files: &[ScanFile],
        request: &Arc<ReadRequest>,
    ) -> AtHand {
        let mut inputs = request.filter_inputs.iter().chain(&request.other_inputs);
        if request.row_limit.is_some() || !inputs.any(is_stored) {
            return AtHand::default();
        }
        let own = {
            let mut fetches = self.fetches.lock();
            let own = match fetches.insert(index, Fetch::Settled) {
                Some(Fetch::Started(task)) => Some(Fetch::Started(task)),
                _ => (files.get(index)).and_then(|file| self.start(file, bytes, request)),
            };
            for (next, file) in files.iter().enumerate().skip(index + 1).take(FILES_AHEAD) {
                if fetches.contains_key(&next) {
                    continue;
                }
                // Nearer files come first, and the next call goes on from here.
                let Some(fetch) = self.start(file, 0..u64::MAX, request) else {
                    break;
                };
                fetches.insert(next, fetch);
            }
            own
        };
        match own {
            Some(Fetch::Started(task)) => task.await.ok().and_then(Result::ok).unwrap_or_default(),
            _ => AtHand::default(),
        }
    }

    /// `None` if the budget has no room now.
    fn start(
        &self,
        file: &ScanFile,
        bytes: Range<u64>,
        request: &Arc<ReadRequest>,
    ) -> Option<Fetch> {
        let room = (self.budget).reserve(file.add.size.unsigned_abs().min(MOST_BYTES) as usize)?;
        if !is_needed(file, request).unwrap_or(false) {
            return Some(Fetch::Settled);
        }
        let fetch = prefetch(Arc::clone(request), file.clone(), bytes, room);
        Some(Fetch::Started(SpawnedTask::spawn(fetch)))
    }
}

fn is_needed(file: &ScanFile, request: &ReadRequest) -> Result<bool> {
    let url = request.location.resolve(&file.add.path)?.url;
    let (condition, _) = request.current_filters()?;
    Ok(file.add.size > 0 && may_match(request, file, &url, &condition)?)
}
