//! The catalog of a warehouse: its schemas, tables and views, by name.
//!
//! This crate is internal to Alluvium and has no stable API. Its file format is stable, and is
//! specified in `docs/catalog.md`.
//!
//! [`LogCatalog`] is a log whose entries are written by put-if-absent and never change, so any
//! number of processes can share it on any store without a lock.

mod annotation;
mod catalog;
mod entry;
pub mod errors;
mod format;
mod interface;
mod log;
mod managed;
mod name;
mod routine;
mod state;

pub use annotation::{AllAnnotations, Annotations, Key, KeyKind, Object, Tags};
pub use catalog::{LogCatalog, UNDROP_PERIOD};
pub use entry::{
    Content, Entry, FileTable, Folder, Loan, Notes, Pin, PipelineView, View, ViewColumn, Volume,
};
pub use interface::{
    Annotating, Catalog, Loans, Namespaces, Routines, Tables, Undropping, Volumes,
};
pub use managed::{Move, managed_table_id, split_managed_volume};
pub use name::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Namespace, QualifiedName};
pub use routine::{Routine, RoutineParameter, RoutineResult};

/// The folder of the managed tables, below the warehouse.
pub const MANAGED_FOLDER: &str = "tables/";
/// The folder of the catalog's entries, below the warehouse.
pub const ENTRY_FOLDER: &str = "_catalog/log/";

/// The folder of managed volumes, beside that of managed tables.
pub const VOLUME_FOLDER: &str = "volumes/";
