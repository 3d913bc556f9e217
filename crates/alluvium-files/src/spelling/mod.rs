//! The ways in which people spell numbers and dates.

pub(crate) mod dates;
pub(crate) mod numbers;

use self::dates::Order;
use self::numbers::Notation;

/// How a column spells its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reading {
    pub notation: Notation,
    pub order: Order,
}
