//! Errors that are raised in several places.

use std::fmt::Display;

pub(crate) use alluvium_engine::errors::*;
use alluvium_error::{Error, err};

pub(crate) fn cannot_stream(reason: impl Display) -> Error {
    err!(
        UNSUPPORTED_STREAMING_OPERATION,
        "{reason}. docs/pipelines.md says what a stream can do; a MATERIALIZED VIEW takes any query"
    )
}

pub(crate) fn source_gone(detail: impl Display) -> Error {
    err!(
        DELTA_MISSING_FILES_UNEXPECTED_VERSION,
        "what the stream must read next is gone, by VACUUM or the log's cleanup; start again with \
         a FULL refresh. {detail}"
    )
}

pub(crate) fn stream_schema(table: impl Display, reason: impl Display) -> Error {
    err!(
        DELTA_SCHEMA_CHANGED,
        "the rows no longer fit {table}: {reason}; change the query, or start again with a FULL \
         refresh"
    )
}

pub(crate) fn pipeline_cycle(table: impl Display) -> Error {
    err!(
        CYCLIC_PIPELINE,
        "{table} would depend on itself; let one of the tables read something else"
    )
}

pub(crate) fn unreadable_state(what: impl Display, cause: impl Display) -> Error {
    err!(
        DELTA_DAMAGED_DOMAIN_METADATA,
        "{what} cannot be read: {cause}"
    )
}

pub(crate) fn invalid_option(option: impl Display, known: impl Display) -> Error {
    err!(
        INVALID_OPTIONS,
        "the option {option} is not valid here; {known}"
    )
}

pub(crate) fn state_misfit(reason: impl Display) -> Error {
    err!(
        STREAMING_STATE_NOT_COMPATIBLE,
        "the query no longer fits the state that the table has kept: {reason}. Go back to the old query, or start again by CREATE OR REPLACE or a FULL refresh"
    )
}

pub(crate) fn state_lost(file: impl Display, cause: impl Display) -> Error {
    unreadable_state(
        format!("the state file {file}"),
        format!("{cause}. If it is gone or damaged, start again with a FULL refresh"),
    )
}

pub(crate) fn overtaken(table: impl Display, cause: impl Display) -> Error {
    err!(
        DELTA_CONCURRENT_WRITE,
        "another refresh of {table} has finished first: {cause}"
    )
}

pub(crate) fn shared_aggregation() -> Error {
    err!(
        INVALID_FLOW,
        "an aggregation that no WATERMARK ends must be the only flow of its table"
    )
}
