//! Errors that are raised in several places.

use parquet::errors::ParquetError;

/// What to tell the user about a data file that cannot be decoded.
pub const WAY_OUT_OF_DAMAGE: &str = "If the file is damaged, put a sound copy in its place. \
    To give up its rows instead, delete it and run FSCK REPAIR TABLE on its table";

pub(crate) fn damaged(cause: &str) -> ParquetError {
    ParquetError::General(cause.to_owned())
}
