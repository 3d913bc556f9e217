//! Table names to locations, kept in the warehouse.
//!
//! This crate is internal to Alluvium and has no stable API. Its files do last:
//! `docs/catalog.md` specifies them.
//!
//! The catalog is a log whose entries are written by put-if-absent and never change, so any
//! number of processes can share it on any store without a lock.

mod catalog;
mod error;
mod format;
mod log;
mod name;
mod state;

pub use catalog::{Catalog, TableEntry};
pub use error::{Damage, Error, Result};
pub use name::{DEFAULT_CATALOG, DEFAULT_SCHEMA, QualifiedName};
