//! The one error type of Alluvium, and the table of its classes.
//!
//! An [`Error`] is a [`Class`] and a message. Programs act on the class, and people read the
//! message, which is written where the fault is found:
//!
//! ```
//! use alluvium_error::{Kind, Result, bail, class};
//!
//! fn divide(a: i64, b: i64) -> Result<i64> {
//!     if b == 0 {
//!         bail!(DIVIDE_BY_ZERO, "{a} cannot be divided by zero");
//!     }
//!     Ok(a / b)
//! }
//!
//! let error = divide(1, 0).unwrap_err();
//! assert!(error.is(class::DIVIDE_BY_ZERO));
//! assert_eq!(error.class().kind(), Kind::Data);
//! assert_eq!(error.to_string(), "[DIVIDE_BY_ZERO] 1 cannot be divided by zero");
//! ```
//!
//! With the feature `datafusion`, `?` turns an `Error` into a `DataFusionError`, and
//! [`Error::find`] gets it back from under any wrapping.

pub mod class;
#[cfg(feature = "datafusion")]
mod datafusion;
mod declaration;
mod error;
#[cfg(feature = "storage")]
mod storage;

#[cfg(feature = "datafusion")]
pub use datafusion::Classified;
pub use declaration::{Class, Kind};
pub use error::{Error, Place, Result, causes};

/// An [`Error`] of a class from the [table](class), with a message as `format!` takes it.
#[macro_export]
macro_rules! err {
    ($($class:ident)::+, $($message:tt)+) => {
        $crate::Error::new($crate::class::$($class)::+, ::std::format!($($message)+))
    };
}

/// Returns an [`err!`] from a function whose error is an [`Error`] or a `DataFusionError`.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return ::std::result::Result::Err($crate::err!($($arguments)+).into())
    };
}
