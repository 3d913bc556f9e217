//! Errors of statements, and how to find the class of any of Alluvium's errors.

mod kinds;

use std::error::Error as StdError;

use datafusion::error::DataFusionError;

pub(crate) use kinds::{Error, hint, nearest};

/// The stable class of an error that Alluvium raised, however DataFusion wrapped it.
///
/// It is Spark's or Delta's name where they have one, such as `DIVIDE_BY_ZERO`. Errors of
/// DataFusion itself have none.
pub fn error_class(error: &DataFusionError) -> Option<&'static str> {
    classified(error).map(|(class, _)| class)
}

/// The text to show a user, without DataFusion's wrappers.
pub fn error_message(error: &DataFusionError) -> String {
    match classified(error) {
        Some((_, cause)) => cause.to_string(),
        None => error.strip_backtrace(),
    }
}

/// The version of the commit that a statement lost to, if it failed by a conflict.
///
/// [`error_class`] tells the kind of conflict, such as `DELTA_CONCURRENT_APPEND`.
pub fn conflicting_version(error: &DataFusionError) -> Option<i64> {
    match classified(error)?.1.downcast_ref()? {
        alluvium_log::Error::Conflict { version, .. } => Some(*version),
        _ => None,
    }
}

type Cause<'a> = &'a (dyn StdError + 'static);

fn classified(error: &DataFusionError) -> Option<(&'static str, Cause<'_>)> {
    let mut causes = std::iter::successors(Some(error as Cause), |cause| (*cause).source());
    causes.find_map(|cause| Some((class_of(cause)?, cause)))
}

fn class_of(cause: Cause) -> Option<&'static str> {
    macro_rules! first_class {
        ($($error:ty),*) => { None$(.or_else(|| cause.downcast_ref().map(<$error>::class)))* };
    }
    #[cfg(feature = "cluster")]
    if let Some(class) = first_class!(crate::cluster::ClusterError) {
        return Some(class);
    }
    first_class!(
        Error,
        alluvium_catalog::Error,
        alluvium_exec::change::ChangeError,
        alluvium_exec::scan::ScanError,
        alluvium_exec::write::WriteError,
        alluvium_files::Error,
        alluvium_log::Error,
        alluvium_spark::Error,
        alluvium_sql::Error
    )
}
