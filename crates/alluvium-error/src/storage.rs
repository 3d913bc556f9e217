//! What `?` makes of the errors of the libraries below the log.
//!
//! A decoder's error that reaches a user this way is our bug: code that reads what others wrote
//! names the file, under a class of the kind `Damaged`.

use crate::{Error, class};

macro_rules! convert {
    ($($source:ty => $class:ident,)+) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::new(class::$class, error.to_string()).caused_by(error)
            }
        }
    )+};
}

convert! {
    object_store::Error => STORAGE_ERROR,
    arrow_schema::ArrowError => INTERNAL_ERROR,
    parquet::errors::ParquetError => INTERNAL_ERROR,
    serde_json::Error => INTERNAL_ERROR,
    tokio::task::JoinError => INTERNAL_ERROR,
    url::ParseError => INTERNAL_ERROR,
}
