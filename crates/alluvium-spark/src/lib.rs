//! Spark's meaning of SQL on DataFusion. Internal to Alluvium, with no stable API.
//!
//! The binder turns sqlparser's syntax trees into logical plans that mean what Spark 4 means
//! in ANSI mode. A plan carries all of that meaning in itself, as explicit casts, explicit null
//! orders and functions that hold their time zone, so it runs on any session as it is.

mod binder;
mod calendar;
mod cast;
mod coerce;
mod collated;
mod collation;
mod columns;
mod environment;
pub mod errors;
mod event_time;
mod functions;
mod interchange;
mod interval;
mod kernel;
mod names;
mod native;
mod nested;
mod operators;
mod plan;
mod precedence;
mod probe;
pub mod repair;
mod serde_forms;
pub mod text;
mod time_zone;
mod types;
mod unavailable;
pub mod wire;

pub use binder::{
    Binder, CHAR_LENGTH_KEY, FunctionParameter, FunctionResult, Relation, Relations, SqlFunction,
    function_names, is_built_in, output_partitions_hint, value_of,
};
pub use cast::{StructMatch, cast, store_assign, try_cast};
pub use coerce::can_widen;
pub use collated::stored::{COLLATION_KEY, honouring_collation, without_honoured_uses};
pub use collation::{Collation, has_collation, is_collated};
pub use environment::{Environment, Parameters, RecursionLimits};
pub use errors::nearest_names;
pub use event_time::{Session, Timing, Timings, shifted_time};
pub use functions::{Fold, exact_total, fold_of};
pub use interchange::{plain_batch, plain_columns, plain_schema};
pub use interval::INTERVAL_TYPE_KEY;
pub use names::{fresh_name, name_hint};
pub use operators::opaque::unfenced;
pub use plan::{
    Recursion, Shared, aggregate_follows_order, columns_used, filter, has_node, has_subquery, join,
    may_vary, plain_join, project, same_values, share_repeats, subquery_of,
};
pub use probe::TypeProbe;
pub use time_zone::{Tz, parse_time_zone};
pub use types::{
    arrow_type, is_interval, is_orderable, is_variant, same_name, type_name, uncollated_type,
};
