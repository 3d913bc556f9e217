//! What a table demands of the rows that a statement writes, and how a statement finds the rows
//! that it changes.

mod assignments;
mod candidates;
mod dependents;
mod derived_filters;
mod drawn_once;
mod evolution;
mod identity;
mod key_filter;
mod new_rows;
mod partitions;
mod properties;
mod stored_sql;
mod target;

pub use self::assignments::{Assignments, NewValues};
pub use self::candidates::Candidates;
pub use self::dependents::check_unused;
pub use self::derived_filters::{derive_partition_filters, evaluate};
pub use self::drawn_once::DrawnOnce;
pub use self::evolution::{Incoming, fits_without_loss};
pub use self::key_filter::{JoinKey, KeyFilter};
pub use self::new_rows::Rules;
pub use self::partitions::{in_time_zone, partition_condition, partition_values, partitions_of};
pub use self::properties::{
    check_no_reserved_property, session_properties, take_comment, warn_of_tuning,
};
pub use self::stored_sql::in_spark_dialect;
pub use self::target::Target;
