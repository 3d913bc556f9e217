//! The error itself.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use crate::Class;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure with a stable [`Class`]. It displays as `[CLASS] message`.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

/// Boxed, so that a `Result` stays small in the loops over rows.
#[derive(Debug, Clone)]
struct Details {
    class: Class,
    message: String,
    place: Option<Place>,
    winning_version: Option<i64>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

/// Where in a text of SQL the fault lies. Lines and columns count from 1.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
    /// The line, and below it a caret. `None` where it may hold a secret, or is wrong as a whole.
    pub excerpt: Option<String>,
}

impl Error {
    #[cold]
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            class,
            message: message.into(),
            place: None,
            winning_version: None,
            source: None,
        }))
    }

    /// Keeps a library's error for [`causes`]. It is not displayed, so quote it in the message.
    #[must_use]
    pub fn caused_by(mut self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    #[must_use]
    pub fn at(mut self, place: Place) -> Self {
        self.0.place = Some(place);
        self
    }

    /// Marks a conflict with the commit of this version.
    #[must_use]
    pub fn lost_to(mut self, version: i64) -> Self {
        self.0.winning_version = Some(version);
        self
    }

    pub fn class(&self) -> Class {
        self.0.class
    }

    /// Whether it has this class, or one of its subclasses.
    pub fn is(&self, class: Class) -> bool {
        self.0.class.is(class)
    }

    /// Without the class and the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    /// The version of the commit that a transaction lost to.
    pub fn winning_version(&self) -> Option<i64> {
        self.0.winning_version
    }

    /// The first cause of type `T`, such as a store's error.
    pub fn cause<T: StdError + 'static>(&self) -> Option<&T> {
        causes(self).find_map(|cause| cause.downcast_ref())
    }

    /// The outermost `Error` in `error`, however DataFusion or a library wrapped it.
    pub fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        causes(error).find_map(|cause| cause.downcast_ref())
    }

    /// Reads what `Display` wrote in another process. That is how an error leaves a worker, since
    /// datafusion-distributed sends only the text of an error that is not DataFusion's own.
    pub fn from_wire(text: &str) -> Option<Self> {
        let (class, message) = text.strip_prefix('[')?.split_once("] ")?;
        Some(Self::new(Class::named(class)?, message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.class(), self.message())?;
        if let Some(place) = self.place() {
            write!(f, " (line {}, column {})", place.line, place.column)?;
            if let Some(excerpt) = &place.excerpt {
                write!(f, "\n{excerpt}")?;
            }
        }
        Ok(())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

/// `error`, its source, the source of that, and so on.
pub fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |cause| (*cause).source())
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::err;

    #[test]
    fn every_class_survives_the_wire() {
        for class in Class::all() {
            let sent = Error::new(class, "a message with ] and [ in it");
            let received = Error::from_wire(&sent.to_string()).unwrap();
            assert_eq!(received.class(), class);
            assert_eq!(received.to_string(), sent.to_string());
        }
        assert!(Error::from_wire("[NO_SUCH_CLASS] text").is_none());
    }

    #[test]
    fn a_cause_keeps_its_type() {
        let full = io::Error::from(io::ErrorKind::StorageFull);
        let error = err!(STORAGE_ERROR, "{full}").caused_by(full);
        let cause = error.cause::<io::Error>().unwrap();
        assert_eq!(cause.kind(), io::ErrorKind::StorageFull);
    }
}
