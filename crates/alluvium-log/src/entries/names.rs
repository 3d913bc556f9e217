//! The names of the files in `_delta_log` (PROTOCOL.md, "File Types").

use object_store::path::Path;
use uuid::Uuid;

use crate::TableLocation;

pub const CHANGE_FOLDER: &str = "_change_data";
/// The column of a change data file that says what happened to a row.
pub const CHANGE_TYPE: &str = "_change_type";
pub(crate) const LAST_CHECKPOINT: &str = "_last_checkpoint";
pub(crate) const SIDECARS: &str = "_sidecars";

/// The kind of a log file, as given by the part of its name after the version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Commit,
    Checksum,
    /// A single-file checkpoint, classic or UUID-named.
    Checkpoint,
    CheckpointPart {
        of: i64,
    },
    /// A log compaction file for the commits up to `end`, inclusive.
    Compaction {
        end: i64,
    },
}

pub(crate) fn parse(name: &str) -> Option<(i64, Kind)> {
    let (version, rest) = name.split_once('.')?;
    let kind = match rest.split('.').collect::<Vec<_>>()[..] {
        ["json"] => Kind::Commit,
        ["crc"] => Kind::Checksum,
        ["checkpoint", "parquet"] => Kind::Checkpoint,
        ["checkpoint", id, "json" | "parquet"] if Uuid::try_parse(id).is_ok() => Kind::Checkpoint,
        ["checkpoint", part, of, "parquet"] => {
            let (part, of) = (number(part, 10)?, number(of, 10)?);
            (1..=of)
                .contains(&part)
                .then_some(Kind::CheckpointPart { of })?
        }
        [end, "compacted", "json"] => Kind::Compaction {
            end: number(end, 20)?,
        },
        _ => return None,
    };
    Some((number(version, 20)?, kind))
}

/// The version at the start of a file name of any kind. Skips a leading dot, so that Hadoop's
/// hidden `.<name>.crc` files match too.
pub(crate) fn leading_version(name: &str) -> Option<i64> {
    number(name.trim_start_matches('.').split_once('.')?.0, 20)
}

pub(crate) fn checksum(table: &TableLocation, version: i64) -> Path {
    versioned(table, version, ".crc")
}

pub(crate) fn is_checkpoint(file: &Path) -> bool {
    matches!(
        file.filename().and_then(parse),
        Some((_, Kind::Checkpoint | Kind::CheckpointPart { .. }))
    )
}

/// The version of a commit, or the last version that a log compaction file covers.
pub(crate) fn last_version(file: &Path) -> Option<i64> {
    match file.filename().and_then(parse)? {
        (_, Kind::Compaction { end }) => Some(end),
        (version, _) => Some(version),
    }
}

pub(crate) fn is_compaction(file: &Path) -> bool {
    matches!(
        file.filename().and_then(parse),
        Some((_, Kind::Compaction { .. }))
    )
}

/// Parses a number of exactly `digits` digits. Rejects huge values, so that arithmetic on versions
/// cannot overflow.
fn number(text: &str, digits: usize) -> Option<i64> {
    let well_formed = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse()
        .ok()
        .filter(|number| well_formed && *number < i64::MAX / 2)
}

/// The file of `version` whose name ends in `suffix`.
pub(crate) fn versioned(table: &TableLocation, version: i64, suffix: &str) -> Path {
    table.log_dir().join(format!("{version:020}{suffix}"))
}

pub(crate) fn commit(table: &TableLocation, version: i64) -> Path {
    versioned(table, version, ".json")
}
