//! A table's properties, typed and combined with what its protocol supports.

use std::collections::BTreeMap;
use std::time::Duration;

use super::properties::{self as key, parse_auto_compact, parse_bool, parse_interval};
use crate::{Feature, Protocol, parse_size};

const DEFAULT_CHECKPOINT_INTERVAL: i64 = 10;
const DEFAULT_LOG_RETENTION: Duration = Duration::from_hours(30 * 24);
const DEFAULT_DELETED_FILE_RETENTION: Duration = Duration::from_hours(7 * 24);

/// A table's properties, parsed. A feature counts as enabled only if the protocol also supports it
/// (PROTOCOL.md, "Active Features"). The exception is `append_only`, which is always honored.
///
/// If a value does not parse, the table can be read and the property corrected, but other writes
/// fail: see [`TableDescriptor::check_writable`](super::TableDescriptor::check_writable). Meanwhile
/// an invalid retention counts as infinite.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableConfig {
    pub append_only: bool,
    pub change_data_feed: bool,
    /// Whether writers may add deletion vectors. Readers apply them regardless.
    pub deletion_vectors: bool,
    /// Whether row tracking is enabled: every row has an id, which rewrites must preserve.
    pub row_tracking: bool,
    /// Whether new files get row ids. They do once the feature is supported, even before it is
    /// enabled (PROTOCOL.md, "Row Tracking").
    pub assigns_row_ids: bool,
    pub type_widening: bool,
    /// The first version that has an in-commit timestamp, if the feature is enabled.
    pub in_commit_timestamps_from: Option<i64>,
    pub target_file_size: Option<u64>,
    pub compression: Compression,
    pub isolation_level: IsolationLevel,
    pub checkpoint_interval: i64,
    pub v2_checkpoints: bool,
    pub checkpoint_stats_as_json: bool,
    pub checkpoint_stats_as_struct: bool,
    pub deleted_file_retention: Duration,
    pub transaction_retention: Option<Duration>,
    /// `None` keeps the whole log.
    pub log_retention: Option<Duration>,
    /// Under `checkpointProtection`, log cleanup must delete either all versions before this one or
    /// none of them.
    pub checkpoints_protected_before: i64,
    pub optimize_write: bool,
    pub auto_compact: bool,
    pub symlink_manifest: bool,
}

impl TableConfig {
    pub(super) fn new(protocol: &Protocol, properties: &BTreeMap<String, String>) -> Self {
        let text = |key: &str| properties.get(key).map(String::as_str);
        let flag = |key| text(key).and_then(parse_bool);
        let number = |key| text(key).and_then(|value| value.parse::<i64>().ok());
        let enabled = |key, feature| key::is_on(properties, key) && protocol.supports(feature);
        let assigns_row_ids = protocol.supports(Feature::ROW_TRACKING)
            && flag(key::ROW_TRACKING_SUSPENDED) != Some(true);
        let stats_as_json = flag(key::STATS_AS_JSON).unwrap_or(true);
        Self {
            append_only: flag(key::APPEND_ONLY) == Some(true),
            change_data_feed: enabled(key::CHANGE_DATA_FEED, Feature::CHANGE_DATA_FEED),
            deletion_vectors: enabled(key::DELETION_VECTORS, Feature::DELETION_VECTORS),
            row_tracking: assigns_row_ids && flag(key::ROW_TRACKING) == Some(true),
            assigns_row_ids,
            type_widening: enabled(key::TYPE_WIDENING, Feature::TYPE_WIDENING),
            in_commit_timestamps_from: enabled(
                key::IN_COMMIT_TIMESTAMPS,
                Feature::IN_COMMIT_TIMESTAMP,
            )
            .then(|| number(key::IN_COMMIT_TIMESTAMPS_VERSION).unwrap_or(0)),
            target_file_size: text(key::TARGET_FILE_SIZE).and_then(parse_size),
            compression: text(key::COMPRESSION)
                .and_then(Compression::parse)
                .unwrap_or_default(),
            isolation_level: text(key::ISOLATION_LEVEL)
                .and_then(IsolationLevel::parse)
                .unwrap_or_default(),
            checkpoint_interval: number(key::CHECKPOINT_INTERVAL)
                .filter(|interval| *interval > 0)
                .unwrap_or(DEFAULT_CHECKPOINT_INTERVAL),
            v2_checkpoints: protocol.supports(Feature::V2_CHECKPOINT)
                && text(key::CHECKPOINT_POLICY) == Some("v2"),
            checkpoint_stats_as_json: stats_as_json,
            // Spark writes `stats_parsed` by default, so a table that turns off JSON statistics
            // expects to get the struct instead.
            checkpoint_stats_as_struct: flag(key::STATS_AS_STRUCT).unwrap_or(!stats_as_json),
            deleted_file_retention: text(key::DELETED_FILE_RETENTION)
                .map_or(Some(DEFAULT_DELETED_FILE_RETENTION), parse_interval)
                .unwrap_or(Duration::MAX),
            transaction_retention: text(key::TRANSACTION_RETENTION).and_then(parse_interval),
            log_retention: (text(key::LOG_RETENTION)
                .map_or(Some(DEFAULT_LOG_RETENTION), parse_interval))
            .filter(|_| text(key::LOG_CLEANUP).is_none_or(|on| parse_bool(on) == Some(true))),
            checkpoints_protected_before: text(key::PROTECTED_BEFORE)
                .map_or(0, |version| version.parse().unwrap_or(i64::MAX)),
            optimize_write: flag(key::OPTIMIZE_WRITE).or(flag(key::AUTO_OPTIMIZE)) == Some(true),
            auto_compact: (text(key::AUTO_COMPACT).and_then(parse_auto_compact))
                .or(flag(key::AUTO_OPTIMIZE))
                == Some(true),
            symlink_manifest: flag(key::SYMLINK_MANIFEST) == Some(true),
        }
    }
}

/// The codec of new Parquet files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Compression {
    Uncompressed,
    #[default]
    Snappy,
    Gzip,
    Lz4,
    Lz4Raw,
    Zstd,
}

/// What one writer does otherwise than the table's properties say. It is never stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Overrides {
    pub target_file_size: Option<u64>,
    pub compression: Option<Compression>,
    /// For the codecs that have levels.
    pub compression_level: Option<u8>,
    /// Whether column names may have the characters that Spark writes only under column mapping.
    pub allows_any_name: bool,
    /// Whether a protocol that lists no features rises to a version that implies them, where one does.
    pub prefers_legacy_protocol: bool,
}

impl Compression {
    pub fn parse(text: &str) -> Option<Self> {
        Some(match text.to_ascii_lowercase().as_str() {
            "uncompressed" | "none" => Self::Uncompressed,
            "snappy" => Self::Snappy,
            "gzip" => Self::Gzip,
            "lz4" => Self::Lz4,
            "lz4_raw" => Self::Lz4Raw,
            "zstd" => Self::Zstd,
            _ => return None,
        })
    }
}

impl From<Compression> for parquet::basic::Compression {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::Uncompressed => Self::UNCOMPRESSED,
            Compression::Snappy => Self::SNAPPY,
            Compression::Gzip => Self::GZIP(Default::default()),
            Compression::Lz4 => Self::LZ4,
            Compression::Lz4Raw => Self::LZ4_RAW,
            Compression::Zstd => Self::ZSTD(Default::default()),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IsolationLevel {
    Serializable,
    /// As `Serializable`, but a blind append may be ordered after a commit that follows it.
    #[default]
    WriteSerializable,
    /// For commits that change no data. It cannot be set on a table.
    SnapshotIsolation,
}

impl IsolationLevel {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Serializable => "Serializable",
            Self::WriteSerializable => "WriteSerializable",
            Self::SnapshotIsolation => "SnapshotIsolation",
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        [Self::Serializable, Self::WriteSerializable]
            .into_iter()
            .find(|level| level.as_str().eq_ignore_ascii_case(text))
    }
}
