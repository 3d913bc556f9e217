//! Crossing DataFusion, which carries an [`Error`] as `DataFusionError::External`.

use datafusion_common::DataFusionError;

use crate::{Class, Error};

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Asks a `DataFusionError` about the [`Error`] inside. DataFusion's own errors hold none.
pub trait Classified {
    fn class(&self) -> Option<Class>;

    /// Whether it has this class, or one of its subclasses.
    fn is(&self, class: Class) -> bool {
        self.class().is_some_and(|own| own.is(class))
    }

    /// The version of the commit that a transaction lost to.
    fn winning_version(&self) -> Option<i64>;

    /// The text to show a user, without DataFusion's wrappers.
    fn shown(&self) -> String;
}

impl Classified for DataFusionError {
    fn class(&self) -> Option<Class> {
        Error::find(self).map(Error::class)
    }

    fn winning_version(&self) -> Option<i64> {
        Error::find(self)?.winning_version()
    }

    fn shown(&self) -> String {
        Error::find(self).map_or_else(|| self.strip_backtrace(), Error::to_string)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{class, err};

    #[test]
    fn an_error_is_found_under_the_wrappers_of_datafusion() {
        let inner = DataFusionError::from(err!(DELTA_CONCURRENT_APPEND, "lost").lost_to(7));
        let wrapped = DataFusionError::Shared(Arc::new(inner)).context("a rule");
        assert!(wrapped.is(class::DELTA_CONCURRENT_APPEND));
        assert_eq!(wrapped.winning_version(), Some(7));
        assert_eq!(wrapped.shown(), "[DELTA_CONCURRENT_APPEND] lost");
    }
}
