//! Errors that are raised in several places.

use std::fmt::Display;

use alluvium_error::{Error, err};
use datafusion::error::DataFusionError;

pub(crate) fn not_installed() -> Error {
    err!(
        ALLUVIUM_NOT_INSTALLED,
        "Alluvium is not installed on this session; call alluvium::install first"
    )
}

pub(crate) fn needs_delta_sql(what: impl Display) -> Error {
    err!(
        UNSUPPORTED_FEATURE,
        "{what} is not possible in DataFusion's own SQL; use delta_sql"
    )
}

pub(crate) fn table_exists(name: impl Display) -> Error {
    err!(
        TABLE_OR_VIEW_ALREADY_EXISTS,
        "the table {name} already exists; use IF NOT EXISTS or OR REPLACE"
    )
}

pub(crate) fn view_exists(name: impl Display) -> Error {
    err!(
        TEMP_TABLE_OR_VIEW_ALREADY_EXISTS,
        "the view {name} already exists; use OR REPLACE"
    )
}

pub(crate) fn not_a_table(name: impl Display) -> Error {
    err!(
        EXPECT_TABLE_NOT_VIEW,
        "{name} is not a Delta table, and this statement needs one"
    )
}

pub(crate) fn time_travel_on_other(name: impl Display) -> Error {
    err!(
        UNSUPPORTED_FEATURE,
        "{name} is not a Delta table, so it has no versions to travel to"
    )
}

pub(crate) fn cannot_stream(reason: impl Display) -> Error {
    err!(
        UNSUPPORTED_STREAMING_OPERATION,
        "{reason}. A streaming table takes filters, projections, unions of streams and joins to \
         other tables; use a MATERIALIZED VIEW for any other query"
    )
}

pub(crate) fn stream_elsewhere() -> Error {
    err!(
        UNSUPPORTED_STREAMING_OPERATION,
        "STREAM can only be used in the query of a STREAMING TABLE"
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

pub(crate) fn location_in_use(folder: impl Display) -> Error {
    err!(
        DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION,
        "{folder} already holds files; choose an empty folder"
    )
}

pub(crate) fn unset_missing_property(key: impl Display) -> Error {
    err!(
        DELTA_UNSET_NON_EXISTENT_PROPERTY,
        "the table has no property {key}; use IF EXISTS"
    )
}

pub(crate) fn not_for(statement: impl Display, name: impl Display, what: impl Display) -> Error {
    err!(
        WRONG_COMMAND_FOR_OBJECT_TYPE,
        "{statement} cannot be used on {name}, which is {what}"
    )
}

pub(crate) fn plain_files(name: impl Display) -> Error {
    err!(
        DELTA_UNSUPPORTED_SOURCE,
        "{name} consists of plain files, and this statement needs a Delta table; run CONVERT TO \
         DELTA on Parquet files, or copy others with CREATE TABLE ... AS SELECT"
    )
}

pub(crate) fn insert_arity(
    table: impl Display,
    wanted: impl Display,
    given: impl Display,
) -> Error {
    err!(
        INSERT_COLUMN_ARITY_MISMATCH,
        "the rows do not fit {table}, which takes ({wanted}); they have ({given})"
    )
}

pub(crate) fn invalid_identity(column: impl Display, reason: impl Display) -> Error {
    err!(
        DELTA_IDENTITY_COLUMNS_UNSUPPORTED,
        "{column} cannot be an identity column: {reason}"
    )
}

pub(crate) fn not_identity(column: impl Display) -> Error {
    err!(
        DELTA_IDENTITY_COLUMNS_ALTER_NON_IDENTITY_COLUMN,
        "{column} is not an identity column"
    )
}

pub(crate) fn invalid_default(column: impl Display, reason: impl Display) -> Error {
    err!(
        INVALID_DEFAULT_VALUE,
        "the default of {column} is not usable: {reason}"
    )
}

pub(crate) fn constraint_exists(name: impl Display, sql: impl Display) -> Error {
    err!(
        DELTA_CONSTRAINT_ALREADY_EXISTS,
        "the table already has the constraint {name} ({sql}); drop it first"
    )
}

pub(crate) fn unreadable_clone(location: impl Display, cause: impl Display) -> Error {
    err!(
        DELTA_UNREADABLE_CLONE,
        "nothing was deleted, as the shallow clone at {location} may need the files and cannot be \
         read: {cause}"
    )
}

pub(crate) fn protected_folder(folder: impl Display, reason: impl Display) -> Error {
    err!(
        LOCATION_OVERLAP,
        "plain files cannot be written to {folder}, which {reason}; choose another folder"
    )
}

pub(crate) fn unsupported(what: impl Display) -> DataFusionError {
    err!(UNSUPPORTED_FEATURE, "{what} is not supported").into()
}

pub(crate) fn invalid_path(path: impl Display, reason: impl Display) -> DataFusionError {
    err!(INVALID_LOCATION, "'{path}' is not a usable path: {reason}").into()
}

pub(crate) fn table_not_found(name: impl Display, nearest: Option<&str>) -> DataFusionError {
    err!(
        TABLE_OR_VIEW_NOT_FOUND,
        "the table or view {name} does not exist{}",
        hint(nearest)
    )
    .into()
}

pub(crate) fn column_not_found<'a>(
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> DataFusionError {
    let hint = hint(nearest(name, known).as_deref());
    err!(
        UNRESOLVED_COLUMN,
        "the table has no column or field {name}{hint}"
    )
    .into()
}

pub(crate) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    alluvium_spark::nearest_names(name, known)
        .into_iter()
        .next()
}

pub(crate) fn hint(nearest: Option<&str>) -> String {
    nearest.map_or_else(String::new, |name| format!("; did you mean {name}?"))
}
