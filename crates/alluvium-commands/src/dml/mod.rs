//! Statements that write rows: to Delta tables, or to plain files.

pub mod delete;
pub mod export;
pub mod insert;
pub mod merge;
pub mod truncate;
pub mod update;
