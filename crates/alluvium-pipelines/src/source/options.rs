//! Where a stream starts, and how much it takes at a time.

use std::time::{Duration, SystemTime};

use alluvium_engine::bind::time_travel::instant;
use alluvium_engine::bind::{Context, time_travel};
use alluvium_log::parse_size;
use alluvium_sql::{parse_expr, quote_string};
use datafusion::error::Result;

use crate::{Offset, errors};

#[derive(Debug, Clone)]
pub(crate) enum Start {
    Snapshot,
    Latest,
    Version(i64),
    Timestamp(i64),
    After(Offset),
    AfterNumber(i64),
}

/// Options for reading a table as a stream: where to start, what to read, and how large a batch is.
#[derive(Debug, Clone)]
#[must_use]
#[non_exhaustive]
pub struct StreamOptions {
    pub(crate) start: Start,
    pub(crate) reads_changes: bool,
    pub(crate) skips_change_commits: bool,
    pub(crate) max_files: usize,
    pub(crate) max_bytes: u64,
    /// `None` ends the stream once it has caught up with the table.
    pub(crate) poll_interval: Option<Duration>,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self {
            start: Start::Snapshot,
            reads_changes: false,
            skips_change_commits: false,
            max_files: 1000,
            max_bytes: 1 << 30,
            poll_interval: Some(Duration::from_millis(500)),
        }
    }
}

impl StreamOptions {
    /// The defaults: read the table's current rows, then wait for new ones indefinitely. A batch
    /// has up to 1,000 files and about 1 GiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// Resumes after the batch that had this offset. Overrides any starting version or time.
    pub fn resume_after(self, offset: Offset) -> Self {
        Self {
            start: Start::After(offset),
            ..self
        }
    }

    /// Resumes after the batch whose offset had this [number](Offset::number). `None` changes
    /// nothing.
    pub fn resume_after_number(self, number: Option<i64>) -> Self {
        Self {
            start: number.map_or(self.start, Start::AfterNumber),
            ..self
        }
    }

    /// Starts with the rows that this version added, rather than with the table's current rows.
    pub fn with_starting_version(self, version: i64) -> Self {
        self.starting(Start::Version(version))
    }

    /// Starts with the first commit at or after `time`. The stream fails if there is none.
    pub fn with_starting_time(self, time: impl Into<SystemTime>) -> Self {
        self.starting(Start::Timestamp(instant(time.into()).timestamp_millis()))
    }

    /// Sets the start, unless the stream is being resumed: starting over would deliver rows twice.
    fn starting(self, start: Start) -> Self {
        match self.start {
            Start::After(_) | Start::AfterNumber(_) => self,
            _ => Self { start, ..self },
        }
    }

    /// Reads the change data feed, which adds the columns `_change_type`, `_commit_version` and
    /// `_commit_timestamp`. One commit's changes are never split across batches.
    pub fn with_changes(self, reads_changes: bool) -> Self {
        Self {
            reads_changes,
            ..self
        }
    }

    /// Skips the commits that update or delete rows. Without this, such a commit fails the stream.
    pub fn with_skip_change_commits(self, skips_change_commits: bool) -> Self {
        Self {
            skips_change_commits,
            ..self
        }
    }

    /// The maximum number of files in a batch.
    pub fn with_max_files(self, files: usize) -> Self {
        Self {
            max_files: files.max(1),
            ..self
        }
    }

    /// A soft limit on a batch's size: the batch ends with the file that reaches it.
    pub fn with_max_bytes(self, bytes: u64) -> Self {
        Self {
            max_bytes: bytes.max(1),
            ..self
        }
    }

    /// How long an idle stream waits before it looks again; half a second by default.
    pub fn with_poll_interval(self, interval: Duration) -> Self {
        Self {
            poll_interval: self.poll_interval.and(Some(interval)),
            ..self
        }
    }

    /// Ends the stream once it has nothing new.
    pub fn until_caught_up(self) -> Self {
        Self {
            poll_interval: None,
            ..self
        }
    }

    /// Parses options with Spark's names, such as `maxFilesPerTrigger`.
    pub(crate) fn parse(context: &Context, options: &[(String, String)]) -> Result<Self> {
        const KNOWN: &str = "a stream takes readChangeFeed, skipChangeCommits, startingVersion, startingTimestamp, maxFilesPerTrigger and maxBytesPerTrigger";
        options.iter().try_fold(Self::new(), |known, (key, value)| {
            let parsed = match key.to_ascii_lowercase().as_str() {
                "readchangefeed" => value
                    .to_ascii_lowercase()
                    .parse()
                    .ok()
                    .map(|reads| known.with_changes(reads)),
                "skipchangecommits" => value
                    .to_ascii_lowercase()
                    .parse()
                    .ok()
                    .map(|skips| known.with_skip_change_commits(skips)),
                "startingversion" if value.eq_ignore_ascii_case("latest") => Some(Self {
                    start: Start::Latest,
                    ..known
                }),
                "startingversion" => value
                    .parse()
                    .ok()
                    .filter(|version| *version >= 0)
                    .map(|version| known.with_starting_version(version)),
                "startingtimestamp" => {
                    let start = Start::Timestamp(time_travel::epoch_millis(
                        context,
                        &parse_expr(&quote_string(value))?,
                    )?);
                    Some(Self { start, ..known })
                }
                "maxfilespertrigger" => value
                    .parse()
                    .ok()
                    .filter(|files| *files > 0)
                    .map(|files| known.with_max_files(files)),
                "maxbytespertrigger" => parse_size(value).map(|bytes| known.with_max_bytes(bytes)),
                _ => None,
            };
            Ok(parsed.ok_or_else(|| errors::invalid_option(format!("{key} = {value}"), KNOWN))?)
        })
    }
}

/// What is left of a batch's limits.
pub(crate) struct Room {
    files: usize,
    bytes: u64,
}

impl Room {
    pub fn of(options: &StreamOptions) -> Self {
        Self {
            files: options.max_files,
            bytes: options.max_bytes,
        }
    }

    pub fn is_left(&self) -> bool {
        self.files > 0 && self.bytes > 0
    }

    /// Counts a file of this size against the limits, and returns whether it belongs in the batch.
    /// The file that crosses the byte limit still does.
    pub fn take(&mut self, bytes: u64) -> bool {
        let was_left = self.is_left();
        (self.files, self.bytes) = (
            self.files.saturating_sub(1),
            self.bytes.saturating_sub(bytes),
        );
        was_left
    }
}
