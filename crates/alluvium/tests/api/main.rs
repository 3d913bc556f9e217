//! Tests through the public API.

mod catalog;
mod concurrency;
mod embedding;
mod files;
mod generated_partitions;
mod large_statements;
mod layout;
mod maintenance;
mod memory;
mod model;
mod pipelines;
mod reading;
mod simulation;
mod skipping;
mod support;
mod timed;
