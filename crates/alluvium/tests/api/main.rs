//! Tests through the public API.

mod concurrency;
mod embedding;
mod memory;
mod model;
mod reading;
mod skipping;
mod support;
