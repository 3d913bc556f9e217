//! The one way in which rows reach a table's files.
//!
//! ```text
//! input partition ─▶ TableWriter ─ validate ─ split by partition ─┬─▶ open files (large partitions)
//! input partition ─▶ TableWriter ...                              └─▶ buffer ⇄ spill file
//!                                                                       │ at the end, merged by
//!                                                                       ▼ partition across writers
//!                                                                     files
//! ```
//!
//! All writers of a statement share a `Destination`, which names the files, collects their
//! actions, and removes them again if the statement fails.

pub(crate) mod buffer;
mod clustering;
pub(crate) mod destination;
pub(crate) mod layout;
pub(crate) mod memory;
mod outcome;
mod partition;
mod rolling;
mod spec;
pub(crate) mod spill;
pub(crate) mod stored;
pub(crate) mod task;
pub(crate) mod validate;
pub(crate) mod writer;

pub use clustering::{Clustering, KEYS_TAG, LIQUID, TARGET_TAG};
pub use outcome::{RowCounts, WriteOutcome};
pub use spec::{RowCheck, WriteSpec};
pub use validate::check_rows;
