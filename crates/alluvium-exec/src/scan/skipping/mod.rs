//! Deciding from statistics what need not be read.
//!
//! A filter is compiled to a [`Condition`] that any *container* of rows (a file, a row group, a
//! run of pages) must meet if it holds a matching row. Each level only supplies [`Bounds`], so
//! the rules that keep skipping safe exist once.

mod bloom;
mod bounds;
mod compile;
mod condition;
mod files;
mod footer;
mod operand;

pub(super) use bloom::passes_bloom_filters;
pub(super) use bounds::Bounds;
pub(super) use condition::Condition;
pub use files::{FilePruner, select_files};
pub(super) use files::{is_decided_by_partition, log_bounds, stats_column};
pub(super) use footer::{has_page_index, matching_pages, matching_row_groups};
