//! The files of the simulated store, and every commit that the table ever had.

use std::collections::BTreeMap;
use std::fmt;

use alluvium_log::Clock;
use bytes::Bytes;
use chrono::DateTime;
use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{
    Error, GetOptions, GetResult, GetResultPayload, ListResult, ObjectMeta, PutMode, PutResult,
    Result,
};
use parking_lot::Mutex;
use serde_json::Value;

use super::clock::VirtualClock;

pub const ROOT: &str = "sim://bucket";
pub const TABLE_FOLDER: &str = "t";

#[derive(Debug)]
pub struct Bucket {
    clock: VirtualClock,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    files: BTreeMap<Path, (ObjectMeta, Bytes)>,
    puts: u64,
    commits: Vec<Commit>,
    deleted: Vec<Path>,
}

#[derive(Debug, Clone)]
pub struct Commit {
    pub version: usize,
    /// When it landed.
    pub time: u64,
    pub operation: String,
    pub read_version: Option<usize>,
    /// The number of the statement that made it, from its `userMetadata`.
    pub statement: Option<usize>,
    pub in_commit_timestamp: Option<i64>,
    pub removed: Vec<String>,
    pub redefines_table: bool,
}

impl Bucket {
    pub fn new(clock: VirtualClock) -> Self {
        Self {
            clock,
            state: Mutex::default(),
        }
    }

    /// In the order in which they landed.
    pub fn commits(&self) -> Vec<Commit> {
        self.state.lock().commits.clone()
    }

    pub fn latest_version(&self) -> usize {
        self.state.lock().commits.len() - 1
    }

    pub fn deleted(&self) -> Vec<Path> {
        self.state.lock().deleted.clone()
    }

    pub fn put(&self, path: &Path, data: Bytes, mode: &PutMode) -> Result<PutResult> {
        let mut state = self.state.lock();
        if *mode != PutMode::Overwrite && state.files.contains_key(path) {
            return Err(Error::AlreadyExists {
                path: path.to_string(),
                source: "it exists".into(),
            });
        }
        state.puts += 1;
        let e_tag = Some(state.puts.to_string());
        let meta = ObjectMeta {
            location: path.clone(),
            last_modified: DateTime::from_timestamp_millis(self.clock.now_millis()).unwrap(),
            size: data.len() as u64,
            e_tag: e_tag.clone(),
            version: None,
        };
        if let Some(version) = version_of_commit(path) {
            state
                .commits
                .push(Commit::parse(version, self.clock.elapsed(), &data));
        }
        state.files.insert(path.clone(), (meta, data));
        Ok(PutResult {
            e_tag,
            version: None,
        })
    }

    pub fn read(&self, path: &Path) -> Result<(ObjectMeta, Bytes)> {
        let missing = || Error::NotFound {
            path: path.to_string(),
            source: "no such file".into(),
        };
        self.state
            .lock()
            .files
            .get(path)
            .cloned()
            .ok_or_else(missing)
    }

    pub fn get(&self, path: &Path, options: &GetOptions) -> Result<GetResult> {
        let (meta, data) = self.read(path)?;
        options.check_preconditions(&meta)?;
        let range = match &options.range {
            Some(range) => range.as_range(meta.size).unwrap(),
            None => 0..meta.size,
        };
        let data = data.slice(range.start as usize..range.end as usize);
        let payload = GetResultPayload::Stream(stream::iter([Ok(data)]).boxed());
        Ok(GetResult {
            payload,
            meta,
            range,
            attributes: Default::default(),
        })
    }

    pub fn delete(&self, path: &Path) {
        let mut state = self.state.lock();
        if state.files.remove(path).is_some() {
            state.deleted.push(path.clone());
        }
    }

    /// Backwards, since a store promises no order.
    pub fn list(&self, prefix: &Path) -> Vec<ObjectMeta> {
        let state = self.state.lock();
        let files = state.files.values().rev().map(|(meta, _)| meta);
        let is_below =
            |meta: &&ObjectMeta| meta.location != *prefix && meta.location.prefix_matches(prefix);
        files.filter(is_below).cloned().collect()
    }

    pub fn list_level(&self, prefix: &Path) -> ListResult {
        let depth = prefix.parts().count() + 1;
        let (objects, deeper): (Vec<_>, Vec<_>) = (self.list(prefix).into_iter())
            .partition(|meta| meta.location.parts().count() == depth);
        let folders = deeper
            .iter()
            .map(|meta| Path::from_iter(meta.location.parts().take(depth)));
        ListResult {
            common_prefixes: folders.unique().collect(),
            objects,
        }
    }
}

fn version_of_commit(path: &Path) -> Option<usize> {
    let name = path
        .as_ref()
        .strip_prefix(TABLE_FOLDER)?
        .strip_prefix("/_delta_log/")?;
    name.strip_suffix(".json")?.parse().ok()
}

impl Commit {
    fn parse(version: usize, time: u64, text: &[u8]) -> Self {
        let lines = serde_json::Deserializer::from_slice(text).into_iter();
        let lines: Vec<Value> = lines.try_collect().unwrap();
        let info = &lines[0]["commitInfo"];
        let removed = lines
            .iter()
            .filter_map(|line| line["remove"]["path"].as_str());
        Self {
            version,
            time,
            operation: info["operation"].as_str().unwrap().to_owned(),
            read_version: info["readVersion"].as_u64().map(|version| version as usize),
            statement: info["userMetadata"]
                .as_str()
                .map(|tag| tag.parse().unwrap()),
            in_commit_timestamp: info["inCommitTimestamp"].as_i64(),
            removed: removed.map(str::to_owned).collect(),
            redefines_table: lines.iter().any(|line| line["metaData"].is_object()),
        }
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            version,
            time,
            operation,
            read_version,
            statement,
            removed,
            ..
        } = self;
        write!(
            f,
            "version {version} at {time}: {operation} by {statement:?}, read {read_version:?}, removed {} files",
            removed.len()
        )
    }
}
