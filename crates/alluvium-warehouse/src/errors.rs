//! Errors that are raised in several places.

use std::fmt::Display;

use alluvium_error::{Error, err};
use datafusion::error::DataFusionError;

pub(crate) fn unreadable_clone(location: impl Display, cause: impl Display) -> Error {
    err!(
        DELTA_UNREADABLE_CLONE,
        "nothing was deleted, as the shallow clone at {location} may need the files and cannot be \
         read: {cause}"
    )
}

pub fn unsupported(what: impl Display) -> DataFusionError {
    err!(UNSUPPORTED_FEATURE, "{what} is not supported").into()
}

pub fn invalid_path(path: impl Display, reason: impl Display) -> DataFusionError {
    err!(INVALID_LOCATION, "'{path}' is not a usable path: {reason}").into()
}

pub fn table_not_found(name: impl Display, nearest: Option<&str>) -> DataFusionError {
    err!(
        TABLE_OR_VIEW_NOT_FOUND,
        "the table or view {name} does not exist{}",
        hint(nearest)
    )
    .into()
}

pub fn hint(nearest: Option<&str>) -> String {
    nearest.map_or_else(String::new, |name| format!("; did you mean {name}?"))
}
