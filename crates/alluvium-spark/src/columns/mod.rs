//! Arrow's columns as typed Rust values, so that a function is written for one row.

pub(crate) mod input;
pub(crate) mod output;
