//! What is declared about each class of error.

use std::fmt;

/// Who or what is at fault. A gRPC status and an exit status follow from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// The statement or the call is wrong, whatever the rows.
    Statement,
    /// A value or a row is rejected. A `try_` function gives null for these, and for no others.
    Data,
    /// A table, a file or another thing that was named is not there.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// It is valid in Spark or Delta, and Alluvium does not do it.
    Unsupported,
    /// The session may not do it.
    Denied,
    /// The client has not shown who it is.
    Unauthenticated,
    /// Another writer came first.
    Conflict,
    /// A limit on size, memory or number was reached.
    Limit,
    /// The work was stopped on request.
    Cancelled,
    /// The work was stopped at its time limit.
    TimedOut,
    /// What is stored is incomplete, or contradicts itself.
    Damaged,
    /// A disk, a store, a worker or the terminal failed.
    Environment,
    /// The process was started with wrong options.
    Usage,
    /// A bug in Alluvium.
    Internal,
}

/// A stable name for one cause of failure: Spark's or Delta's, where they have one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) sqlstate: &'static str,
    pub(crate) is_retryable: bool,
}

impl Class {
    /// The class with this [name](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|class| class.name == name)
    }

    /// Every class, each before its subclasses.
    pub fn all() -> impl Iterator<Item = Self> {
        crate::class::ALL.iter().copied()
    }

    /// Such as `DIVIDE_BY_ZERO`, or `FAILED_READ_FILE.FILE_NOT_EXIST` for a subclass.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Who or what is at fault.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// The SQL standard's code of five characters, as Spark or Delta assigns it.
    pub fn sqlstate(self) -> &'static str {
        self.sqlstate
    }

    /// Whether the statement may succeed if it is sent again as it is, and will not then act twice.
    pub fn is_retryable(self) -> bool {
        self.is_retryable
    }

    /// Whether this is `other`, or one of its subclasses.
    pub fn is(self, other: Self) -> bool {
        (self.name.strip_prefix(other.name))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Makes a constant of each line `NAME: Kind, "SQLSTATE";`. The word `retry` after the SQLSTATE
/// marks a retryable class. Subclasses follow in braces, and become `NAME::SUBCLASS`.
macro_rules! classes {
    ($(
        $name:ident: $kind:ident, $sqlstate:literal $(, $retry:ident)? $({ $($sub:ident,)+ })?;
    )+) => {
        $(
            pub const $name: $crate::Class = $crate::Class {
                name: stringify!($name),
                kind: $crate::Kind::$kind,
                sqlstate: $sqlstate,
                is_retryable: classes!(@is $($retry)?),
            };
            $(
                #[allow(non_snake_case)]
                pub mod $name {
                    $(pub const $sub: $crate::Class = $crate::Class {
                        name: concat!(stringify!($name), ".", stringify!($sub)),
                        ..super::$name
                    };)+
                }
            )?
        )+

        pub(crate) static ALL: &[$crate::Class] = &[$($name, $($($name::$sub,)+)?)+];
    };
    (@is) => { false };
    (@is retry) => { true };
}
pub(crate) use classes;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::class::{CAST_OVERFLOW, CAST_OVERFLOW_IN_TABLE_INSERT, FAILED_READ_FILE};

    #[test]
    fn a_subclass_is_its_class_but_a_longer_name_is_not() {
        assert!(FAILED_READ_FILE::FILE_NOT_EXIST.is(FAILED_READ_FILE));
        assert!(!FAILED_READ_FILE.is(FAILED_READ_FILE::FILE_NOT_EXIST));
        assert!(!CAST_OVERFLOW_IN_TABLE_INSERT.is(CAST_OVERFLOW));
    }

    #[test]
    fn every_sqlstate_has_the_standard_form() {
        for class in Class::all() {
            let is_valid = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
            let state = class.sqlstate();
            assert!(state.len() == 5 && state.bytes().all(is_valid), "{class}");
        }
    }
}
