//! The log's behaviour, through the crate's public items.

mod changed_commits;
mod changes;
mod checkpoints;
mod commits;
mod committers;
mod conflicts;
mod damage;
mod definitions;
mod deletion_vectors;
mod faulty_store;
mod foreign_checkpoints;
mod history;
mod integrity;
mod partitions;
mod replay;
mod row_conflicts;
mod statistics;
mod support;
mod upkeep;
