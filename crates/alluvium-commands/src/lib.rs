//! Alluvium's SQL commands, one module per statement. A module's `bind` turns the parsed statement
//! into a [`Command`](alluvium_engine::command::Command). `SHOW` and `DESCRIBE` become query plans
//! instead.
//!
//! This crate is internal to Alluvium and has no stable API.

pub mod ddl;
pub mod dml;
mod errors;
pub mod inspect;
pub mod layout;
pub mod maintain;
pub mod script;
pub mod transaction;
