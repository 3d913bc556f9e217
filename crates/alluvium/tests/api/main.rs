//! Tests through the public API.

mod acting;
mod catalog;
mod change_events;
mod concurrency;
mod delta_table;
mod embedding;
mod files;
mod generated_partitions;
mod guarded_plans;
mod host_planner;
mod large_statements;
mod layout;
mod maintenance;
mod memory;
mod model;
mod pipelines;
mod reading;
mod round_trips;
mod services;
mod simulation;
mod skipping;
mod stream_state;
mod support;
mod timed;
mod transactions;
