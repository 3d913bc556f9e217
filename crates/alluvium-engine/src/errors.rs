//! Errors that are raised in several places.

use std::fmt::Display;

use alluvium_error::{Error, err};
pub use alluvium_warehouse::errors::*;
use datafusion::error::DataFusionError;

pub fn not_installed() -> Error {
    err!(
        ALLUVIUM_NOT_INSTALLED,
        "Alluvium is not installed on this session; call alluvium::install first"
    )
}

pub fn table_exists(name: impl Display) -> Error {
    err!(
        TABLE_OR_VIEW_ALREADY_EXISTS,
        "the table {name} already exists; use IF NOT EXISTS or OR REPLACE"
    )
}

pub fn not_a_table(name: impl Display) -> Error {
    err!(
        EXPECT_TABLE_NOT_VIEW,
        "{name} is not a Delta table, and this statement needs one"
    )
}

pub fn time_travel_on_other(name: impl Display) -> Error {
    err!(
        UNSUPPORTED_FEATURE,
        "{name} is not a Delta table, so it has no versions to travel to"
    )
}

pub(crate) fn stream_elsewhere() -> Error {
    err!(
        UNSUPPORTED_STREAMING_OPERATION,
        "STREAM can only be used in the query of a STREAMING TABLE"
    )
}

pub fn not_for(statement: impl Display, name: impl Display, what: impl Display) -> Error {
    err!(
        WRONG_COMMAND_FOR_OBJECT_TYPE,
        "{statement} cannot be used on {name}, which is {what}"
    )
}

pub fn plain_files(name: impl Display) -> Error {
    err!(
        DELTA_UNSUPPORTED_SOURCE,
        "{name} consists of plain files, and this statement needs a Delta table; run CONVERT TO \
         DELTA on Parquet files, or copy others with CREATE TABLE ... AS SELECT"
    )
}

pub fn insert_arity(table: impl Display, wanted: impl Display, given: impl Display) -> Error {
    err!(
        INSERT_COLUMN_ARITY_MISMATCH,
        "the rows do not fit {table}, which takes ({wanted}); they have ({given})"
    )
}

pub fn invalid_identity(column: impl Display, reason: impl Display) -> Error {
    err!(
        DELTA_IDENTITY_COLUMNS_UNSUPPORTED,
        "{column} cannot be an identity column: {reason}"
    )
}

pub fn invalid_default(column: impl Display, reason: impl Display) -> Error {
    err!(
        INVALID_DEFAULT_VALUE,
        "the default of {column} is not usable: {reason}"
    )
}

pub fn column_not_found<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> DataFusionError {
    let hint = hint(nearest(name, known).as_deref());
    err!(
        UNRESOLVED_COLUMN,
        "the table has no column or field {name}{hint}"
    )
    .into()
}

pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    alluvium_spark::nearest_names(name, known)
        .into_iter()
        .next()
}
