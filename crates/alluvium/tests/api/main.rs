//! Tests through the public API.

mod concurrency;
mod embedding;
mod memory;
mod model;
mod support;
