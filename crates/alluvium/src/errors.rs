//! Errors that are raised in several places.

use std::fmt::Display;

pub(crate) use alluvium_engine::errors::*;
use alluvium_error::{Error, err};

pub(crate) fn needs_delta_sql(what: impl Display) -> Error {
    err!(
        UNSUPPORTED_FEATURE,
        "{what} is not possible in DataFusion's own SQL; use delta_sql"
    )
}
