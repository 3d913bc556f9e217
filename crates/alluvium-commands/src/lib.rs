//! One module for each statement. Its `bind` turns the syntax into a
//! [`Command`](alluvium_engine::command::Command), or for `SHOW` and `DESCRIBE` into rows.
//!
//! This crate is internal to Alluvium and has no stable API.

pub mod ddl;
pub mod dml;
mod errors;
pub mod inspect;
pub mod layout;
pub mod maintain;
