//! Tests through the public API.

mod catalog;
mod concurrency;
mod embedding;
mod generated_partitions;
mod files;
mod large_statements;
mod layout;
mod maintenance;
mod memory;
mod model;
mod reading;
mod simulation;
mod skipping;
mod support;
mod timed;
