//! What a program can learn about a failure, however DataFusion wrapped it.

use alluvium_error::{Class, Classified};
use datafusion::error::DataFusionError;

/// The stable class of an error that Alluvium raised.
///
/// It is Spark's or Delta's name where they have one, such as `DIVIDE_BY_ZERO`. Errors of
/// DataFusion itself have none. [`ErrorClass::named`](crate::ErrorClass::named) gives the kind and the SQLSTATE of a class,
/// and whether to try again.
pub fn error_class(error: &DataFusionError) -> Option<&'static str> {
    error.class().map(Class::name)
}

/// The text to show a user, without DataFusion's wrappers.
pub fn error_message(error: &DataFusionError) -> String {
    error.shown()
}

/// The version of the commit that a statement lost to, if it failed by a conflict.
///
/// [`error_class`] tells the kind of conflict, such as `DELTA_CONCURRENT_APPEND`.
pub fn conflicting_version(error: &DataFusionError) -> Option<i64> {
    error.winning_version()
}
