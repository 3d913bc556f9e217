//! Tests through the public API.

mod concurrency;
mod embedding;
mod large_statements;
mod memory;
mod model;
mod reading;
mod skipping;
mod support;
