//! Errors that are raised in several places.

use std::fmt::Display;

use alluvium_error::{Error, err};
use alluvium_sql::FileFormat;
use arrow::datatypes::Field;

pub fn path_not_found(path: impl Display) -> Error {
    err!(PATH_NOT_FOUND, "there is no file at {path}")
}

pub(crate) fn ambiguous(place: impl Display, doubt: impl Display) -> Error {
    err!(AMBIGUOUS_FILE_CONTENT, "{place}: {doubt}")
}

pub fn no_columns(path: impl Display) -> Error {
    err!(
        UNABLE_TO_INFER_SCHEMA,
        "no columns can be told from {path}; give them with the option schema"
    )
}

pub fn unknown_format(path: impl Display) -> Error {
    err!(
        UNABLE_TO_INFER_SCHEMA,
        "the format of {path} cannot be told from its name; give the option format"
    )
}

pub(crate) fn unsupported_type(format: FileFormat, column: &Field) -> Error {
    err!(
        UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE,
        "{} files cannot hold the column {} of type {}",
        format.name(),
        column.name(),
        alluvium_spark::type_name(column.data_type())
    )
}

pub(crate) fn unreadable(file: &str, cause: impl Display) -> Error {
    err!(FAILED_READ_FILE, "{file} cannot be read: {cause}")
}

pub(crate) fn malformed(file: &str, line: u64, fault: impl Display) -> Error {
    err!(MALFORMED_RECORD_IN_PARSING, "{file}, line {line}: {fault}")
}

/// A value from a file, fit for a message.
pub(crate) fn shown(value: &str) -> String {
    const LONGEST: usize = 80;
    let start: String = value
        .chars()
        .take(LONGEST)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    format!(
        "'{start}{}'",
        if value.chars().nth(LONGEST).is_some() {
            "..."
        } else {
            ""
        }
    )
}
