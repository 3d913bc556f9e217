//! What every statement stands on: the session, the resolving of names, a table's rules, the
//! driver of phases, and the transaction.
//!
//! This crate is internal to Alluvium and has no stable API. It knows no statement. Those in the
//! crates above [bind] to a [`Command`](command::Command), which runs its phases through a
//! [`Driver`](command::Driver) and stages a [`Commit`](transaction::Commit).

pub mod bind;
pub mod command;
pub mod errors;
pub mod live;
pub mod plan;
mod planner;
pub mod results;
pub mod rules;
pub mod session;
pub mod table;
pub mod transaction;

pub use planner::DeltaPlanner;

/// The future of a trait's method. It is spelled out, since under `async_trait`'s lifetime bounds
/// rustc proves anew for each method that plans and syntax trees are `Send`, which takes seconds.
pub type Work<'a, T> = futures::future::BoxFuture<'a, datafusion::error::Result<T>>;
