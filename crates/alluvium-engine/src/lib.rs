//! The machinery that all statements share: the session, name resolution, the rules for a table's
//! new rows, the driver that runs commands, and the transaction.
//!
//! This crate is internal to Alluvium and has no stable API. It implements no statement itself. The
//! crates that depend on it [bind] each statement to a [`Command`](command::Command), which runs
//! its plans through a [`Driver`](command::Driver) and stages a [`Commit`](transaction::Commit).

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
mod transaction_planner;
pub mod variables;

pub use planner::DeltaPlanner;
pub use transaction_planner::TransactionPlanner;

/// The boxed future that async trait methods return. It replaces `async_trait`, under whose
/// lifetime bounds rustc proves again for each method that plans and syntax trees are `Send`, which
/// adds seconds to a build.
pub type Work<'a, T> = futures::future::BoxFuture<'a, datafusion::error::Result<T>>;
