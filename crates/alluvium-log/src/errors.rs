//! Errors that are raised in several places.

use std::error::Error as StdError;
use std::fmt::Display;

use alluvium_error::{Error, class, err};
use chrono::{DateTime, SecondsFormat};

pub fn not_a_table(location: impl Display) -> Error {
    err!(
        DELTA_MISSING_DELTA_TABLE,
        "{location} is not a Delta table: it has no commits in _delta_log"
    )
}

pub fn no_store(url: impl Display) -> Error {
    err!(
        DELTA_NO_OBJECT_STORE,
        "no object store is registered for {url}"
    )
}

pub(crate) fn missing_commit(location: impl Display, version: i64) -> Error {
    err!(
        DELTA_VERSIONS_NOT_CONTIGUOUS,
        "the versions of {location} are not contiguous: commit {version} ({version:020}.json) is \
         missing, and no checkpoint covers it"
    )
}

pub(crate) fn damaged_checkpoint(file: impl Display, cause: impl Display) -> Error {
    err!(
        DELTA_DAMAGED_CHECKPOINT,
        "the checkpoint file {file} is damaged or unreadable, and the log cannot be replayed \
         without it: {cause}. Put a sound copy in its place"
    )
}

pub(crate) fn timestamp_out_of_range(timestamp: i64, earliest: i64, latest: i64) -> Error {
    let (class, side) = match timestamp < earliest {
        true => (
            class::DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION,
            "before",
        ),
        false => (class::DELTA_TIMESTAMP_GREATER_THAN_COMMIT, "after"),
    };
    let [asked, first, last] = [timestamp, earliest, latest].map(instant);
    Error::new(
        class,
        format!(
            "{asked} is {side} the available versions, which were committed from {first} to {last}"
        ),
    )
}

pub(crate) fn missing_commit_timestamp(version: i64) -> Error {
    err!(
        DELTA_MISSING_COMMIT_TIMESTAMP,
        "commit {version} has no inCommitTimestamp, which the table requires"
    )
}

pub(crate) fn unsupported_reader_features(features: &[String]) -> Error {
    err!(
        DELTA_UNSUPPORTED_FEATURES_FOR_READ,
        "the table cannot be read: it needs the unsupported reader features {}",
        features.join(", ")
    )
}

pub(crate) fn unsupported_writer_features(features: &[String]) -> Error {
    err!(
        DELTA_UNSUPPORTED_FEATURES_FOR_WRITE,
        "the table cannot be written: it needs the unsupported writer features {}",
        features.join(", ")
    )
}

pub(crate) fn invalid_schema(reason: impl Display) -> Error {
    err!(
        DELTA_INVALID_SCHEMA,
        "the table's schema is not valid: {reason}"
    )
}

pub(crate) fn unsupported_type(data_type: impl Display) -> Error {
    err!(
        DELTA_UNSUPPORTED_DATA_TYPES,
        "the type {data_type} is not supported in a Delta table"
    )
}

pub(crate) fn duplicate_column(column: impl Display) -> Error {
    err!(
        DELTA_DUPLICATE_COLUMNS_FOUND,
        "the column `{column}` appears more than once"
    )
}

pub fn no_data_columns() -> Error {
    err!(
        DELTA_CANNOT_USE_ALL_COLUMNS_FOR_PARTITION,
        "a table needs at least one column that is neither a partition column nor VOID"
    )
}

pub(crate) fn invalid_property(
    key: impl Display,
    value: impl Display,
    expected: impl Display,
) -> Error {
    err!(
        DELTA_INVALID_TABLE_PROPERTY,
        "'{value}' is not a valid value of `{key}`: expected {expected}"
    )
}

pub(crate) fn unsupported_property(key: impl Display, value: impl Display) -> Error {
    err!(
        DELTA_UNSUPPORTED_TABLE_PROPERTY,
        "the table property `{key}` = '{value}' is not supported"
    )
}

pub(crate) fn read_only_property(key: impl Display) -> Error {
    err!(
        DELTA_CANNOT_MODIFY_TABLE_PROPERTY,
        "the table property `{key}` cannot be changed directly"
    )
}

pub(crate) fn row_count_needed(file: impl Display, purpose: impl Display) -> Error {
    err!(
        DELTA_MISSING_NUM_RECORDS,
        "{purpose} needs the row count of {file}, and its statistics have no numRecords"
    )
}

pub(crate) fn damaged_domain(domain: impl Display, cause: impl Display) -> Error {
    err!(
        DELTA_DAMAGED_DOMAIN_METADATA,
        "the metadata of the domain {domain} is damaged: {cause}"
    )
}

pub fn table_replaced(location: impl Display) -> Error {
    err!(
        DELTA_TABLE_REPLACED,
        "the table at {location} was dropped or replaced, or its history deleted, while the \
         statement ran"
    )
}

pub(crate) fn commit_outcome_unknown(version: i64, cause: impl Into<Cause>) -> Error {
    let cause = cause.into();
    err!(
        DELTA_COMMIT_OUTCOME_UNKNOWN,
        "version {version} may or may not have been committed; look at the table's history before \
         running the statement again: {cause}"
    )
    .caused_by(cause)
}

pub(crate) fn clustering_with_partitions() -> Error {
    err!(
        SPECIFY_CLUSTER_BY_WITH_PARTITIONED_BY_IS_NOT_ALLOWED,
        "a table that is or was clustered cannot be partitioned, nor the other way round; create \
         a new table, and cluster by the partition columns"
    )
}

pub fn manifest_with_vectors() -> Error {
    err!(
        DELTA_UNSUPPORTED_GENERATE_WITH_DELETION_VECTORS,
        "readers of a manifest would see the rows that deletion vectors hide; set \
         'delta.enableDeletionVectors' = 'false', and run REORG TABLE ... APPLY (PURGE)"
    )
}

pub(crate) fn history_too_short(location: impl Display, earliest: i64) -> Error {
    err!(
        DELTA_VACUUM_HISTORY_TOO_SHORT,
        "the log of {location} begins at {}, and no longer tells which files were in use before; \
         choose a shorter retention",
        instant(earliest)
    )
}

/// A decoding error, which the caller wraps with the name of the damaged file.
pub(crate) type Cause = Box<dyn StdError + Send + Sync>;

/// Whether `error` is the object store's `NotFound`.
pub fn is_absent(error: &Error) -> bool {
    error.is(class::STORAGE_ERROR)
        && matches!(error.cause(), Some(object_store::Error::NotFound { .. }))
}

fn instant(millis: i64) -> String {
    match DateTime::from_timestamp_millis(millis) {
        Some(time) => time.to_rfc3339_opts(SecondsFormat::Millis, true),
        None => format!("{millis} ms after 1970"),
    }
}
