//! Splits a table's history into batches: first the files of an initial snapshot, then the files
//! that each later commit adds.
//!
//! A version's files are taken in path order, so an offset can point into the middle of a version
//! with just a count.

use std::fmt;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use alluvium_engine::table::{Table, files_where};
use alluvium_engine::transaction::Operation;
use alluvium_error::{Error, class, err};
use alluvium_log::{Add, FollowedCommit, Snapshot};
use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::options::{Room, Start};
use crate::format::{FORMAT, NEWER_FORMAT, decode};
use crate::{StreamOptions, errors};

/// The layout of `Offset::number`: the version in the high bits, then one bit for `in_snapshot`,
/// then 28 bits for `files_done`.
const VERSION_SHIFT: u32 = 29;
const IN_SNAPSHOT: i64 = 1 << (VERSION_SHIFT - 1);

/// How far a stream has read.
///
/// To persist it, use serde, or `to_string` and `parse`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offset {
    #[serde(deserialize_with = "known_format")]
    format: u64,
    table_id: String,
    /// The version to read next. Its first `files_done` files have been read already.
    pub(crate) version: i64,
    files_done: usize,
    /// Whether the stream is still in its initial snapshot, and so reads all files of `version`
    /// rather than only those that its commit added.
    pub(crate) in_snapshot: bool,
}

impl Offset {
    /// The offset as one number that grows from batch to batch, for
    /// [`StreamOptions::resume_after_number`]. It lacks the table's id, so a stream that resumes
    /// from it cannot detect that another table has taken the name.
    pub fn number(&self) -> i64 {
        self.version << VERSION_SHIFT
            | if self.in_snapshot { IN_SNAPSHOT } else { 0 }
            | self.files_done as i64
    }

    pub(crate) async fn first(table: &Table, start: &Start) -> Result<Self> {
        let version = match start {
            Start::After(offset) => return Ok(offset.clone()),
            Start::AfterNumber(number) => number >> VERSION_SHIFT,
            Start::Snapshot => table.snapshot.version(),
            Start::Latest => table.snapshot.version() + 1,
            Start::Version(version) if *version > table.snapshot.version() + 1 => {
                table.log.at_version(*version).await?.version()
            }
            Start::Version(version) => *version,
            Start::Timestamp(millis) => table.log.first_version_from(*millis).await?,
        };
        let table_id = table.descriptor().metadata().id.clone();
        let (files_done, in_snapshot) = match start {
            Start::AfterNumber(number) => (
                (number & (IN_SNAPSHOT - 1)) as usize,
                number & IN_SNAPSHOT != 0,
            ),
            _ => (0, matches!(start, Start::Snapshot)),
        };
        Ok(Self {
            format: FORMAT,
            table_id,
            version,
            files_done,
            in_snapshot,
        })
    }

    /// Takes as many of this version's unread `files` as `room` allows, and advances the offset: to
    /// the next version if none is left.
    fn take(&mut self, mut files: Vec<Add>, room: &mut Room) -> Vec<Add> {
        files.sort_by_cached_key(|file| file.key().into_owned());
        files.drain(..self.files_done.min(files.len()));
        let (all, count) = (
            files.len(),
            files
                .iter()
                .take_while(|file| room.take(file.size.unsigned_abs()))
                .count(),
        );
        files.truncate(count);
        match count < all {
            true => self.files_done += count,
            false => self.next_version(),
        }
        files
    }

    fn next_version(&mut self) {
        (self.version, self.files_done, self.in_snapshot) = (self.version + 1, 0, false);
    }
}

fn known_format<'de, D: Deserializer<'de>>(stored: D) -> Result<u64, D::Error> {
    match u64::deserialize(stored)? {
        ..=FORMAT => Ok(FORMAT),
        _ => Err(de::Error::custom(NEWER_FORMAT)),
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Offset {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        decode(text.as_bytes(), "the offset")
    }
}

/// The next batch of a table.
pub(crate) struct Slice {
    /// A detached snapshot that holds just the batch's files.
    pub rows: Arc<Snapshot>,
    pub is_empty: bool,
    pub end: Offset,
    /// The timestamp of the first commit that contributed rows, in milliseconds.
    pub since: Option<i64>,
}

impl Slice {
    /// Plans the batch that follows `start`. When reading the change feed after the initial
    /// snapshot, `rows` is empty: the caller reads the feed from `start.version` to just before
    /// `end.version`.
    pub async fn after(table: &Table, start: &Offset, options: &StreamOptions) -> Result<Self> {
        let (latest, mut end, mut room) =
            (table.snapshot.version(), start.clone(), Room::of(options));
        if start.table_id != table.descriptor().metadata().id || start.version > latest + 1 {
            return Err(source_replaced(&table.id).into());
        }
        let (mut files, mut since, mut has_changes) = (Vec::new(), None, false);
        let mut written_as = Arc::clone(&table.snapshot);
        if start.in_snapshot {
            written_as = table.log.at_version(start.version).await.map_err(gone)?;
            files = end.take(files_where(&written_as, |_| true).await?, &mut room);
        }
        let mut commits = table
            .log
            .follow(end.version..=if start.in_snapshot { -1 } else { latest });
        while room.is_left()
            && let Some(commit) = commits.try_next().await.map_err(gone)?
        {
            // End the batch before a commit that redefines the table or must be refused. So a batch
            // has one schema, and all earlier rows are delivered before the error.
            let refusal = refusal(table, &commit, end.version, options);
            if (commit.redefines_table || refusal.is_some()) && (has_changes || !files.is_empty()) {
                break;
            }
            refusal.map_or(Ok(()), Err)?;
            let before = files.len();
            if options.reads_changes {
                let sizes = commit
                    .added
                    .iter()
                    .map(|file| file.size.unsigned_abs())
                    .chain(std::iter::repeat_n(0, commit.removed_files));
                has_changes |= sizes.filter(|size| room.take(*size)).count() > 0;
                end.next_version();
            } else if commit.removed_files > 0 {
                end.next_version();
            } else {
                files.extend(end.take(commit.added, &mut room));
            }
            since = since.or(commit
                .info
                .timestamp
                .filter(|_| has_changes || files.len() > before));
        }
        let last_read = end.version - i64::from(end.files_done == 0);
        if !start.in_snapshot && !files.is_empty() && last_read < latest {
            written_as = table.log.at_version(last_read).await.map_err(gone)?;
        }
        let descriptor = Some(table.descriptor())
            .filter(|newest| written_as.table().is_readable_as(newest))
            .unwrap_or(written_as.table());
        let is_empty = files.is_empty() && !has_changes;
        let rows = Snapshot::detached(table.log.location().clone(), Arc::clone(descriptor), files)?;
        Ok(Self {
            rows: Arc::new(rows),
            is_empty,
            end,
            since,
        })
    }
}

/// The error to raise if the stream cannot pass `commit`: it replaced the table, or it removed rows
/// from a stream that takes only appends.
fn refusal(
    table: &Table,
    commit: &FollowedCommit,
    version: i64,
    options: &StreamOptions,
) -> Option<Error> {
    if Operation::has_replaced_table(&commit.info) && version > 0 {
        return Some(source_replaced(&table.id));
    }
    (commit.removed_files > 0 && !options.reads_changes && !options.skips_change_commits).then(
        || {
            err!(
                DELTA_SOURCE_TABLE_IGNORE_CHANGES,
                "rows of {} were updated or deleted in version {version}, and a stream takes only \
                 appends; pass over such commits with the option skipChangeCommits, or start \
                 again with a FULL refresh",
                table.id
            )
        },
    )
}

fn gone(error: Error) -> DataFusionError {
    let is_gone = error.is(class::DELTA_VERSION_NOT_FOUND)
        || error.is(class::DELTA_VERSIONS_NOT_CONTIGUOUS)
        || alluvium_log::errors::is_absent(&error);
    match is_gone {
        true => errors::source_gone(&error).into(),
        false => error.into(),
    }
}

fn source_replaced(source: impl Display) -> Error {
    err!(
        DIFFERENT_DELTA_TABLE_READ_BY_STREAMING_SOURCE,
        "{source} was replaced since the stream last read it; start again with a FULL refresh"
    )
}
