//! Fetches the small files of a remote table before their turn.
//!
//! A partition reads one file at a time, and for a small file nearly all of that time is spent
//! waiting for the store.

use std::collections::HashMap;
use std::sync::Arc;

use alluvium_log::FileLocation;
use datafusion::common::runtime::SpawnedTask;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parking_lot::Mutex;

use super::{ReadRequest, is_stored, may_match};
use crate::scan::file::ScanFile;

const FILES_AHEAD: usize = 16;
/// Up to this size, one request for the whole file beats several for its parts.
const SMALL_FILE_BYTES: i64 = 512 * 1024;

/// Gives the place of a copy in memory. A failure is left for the ordinary read to report.
type Fetch = SpawnedTask<Option<FileLocation>>;

/// One for all the partitions of a scan, as they take files from each other.
#[derive(Default)]
pub(in crate::scan) struct ReadAhead {
    /// By the file's index. `None` once it is taken, or if it is not worth fetching.
    fetches: Mutex<HashMap<usize, Option<Fetch>>>,
}

impl ReadAhead {
    /// Starts on the files after `index`, and returns the copy of that one, if it has any.
    pub async fn advance_to(
        &self,
        index: usize,
        files: &[ScanFile],
        request: &ReadRequest,
    ) -> Option<FileLocation> {
        if request.location.url().scheme() == "file" || request.row_limit.is_some() {
            return None;
        }
        let own = {
            let mut fetches = self.fetches.lock();
            for (next, file) in files.iter().enumerate().skip(index + 1).take(FILES_AHEAD) {
                fetches.entry(next).or_insert_with(|| fetch(file, request));
            }
            fetches.insert(index, None).flatten()
        };
        own?.await.ok()?
    }
}

fn fetch(file: &ScanFile, request: &ReadRequest) -> Option<Fetch> {
    let mut inputs = request.filter_inputs.iter().chain(&request.other_inputs);
    if !(1..=SMALL_FILE_BYTES).contains(&file.add.size) || !inputs.any(is_stored) {
        return None;
    }
    let location = request.location.resolve(&file.add.path).ok()?;
    let (condition, _) = request.current_filters().ok()?;
    if !may_match(request, file, &location.url, &condition).ok()? {
        return None;
    }
    let all = 0..file.add.size.unsigned_abs();
    Some(SpawnedTask::spawn(async move {
        let content = location.store.get_range(&location.path, all).await.ok()?;
        let store = Arc::new(InMemory::new());
        store.put(&location.path, content.into()).await.ok()?;
        Some(FileLocation { store, ..location })
    }))
}
