//! Alluvium's own plan nodes, and workarounds for DataFusion plans that would give wrong results.

pub(crate) mod constant_rows;
mod dialect;
pub(crate) mod exact_bounds;
pub mod guards;
pub(crate) mod input_size;
mod joins;
mod mended_rules;
pub(crate) mod optional_rules;
pub(crate) mod recursion;
pub(crate) mod repeated_names;
pub(crate) mod shared;
pub(crate) mod sink;
mod source_join;
mod sources;
mod workers;

pub use self::dialect::{SparkDialect, spark_state, spill_shuffles_by_batch};
pub use self::joins::order_joins_by_cost;
pub use self::mended_rules::mend_rules;
pub use self::sink::Sink;
pub use self::source_join::state_for_join;
pub use self::sources::can_be_read_again;
pub(crate) use self::sources::reads_delta;
pub use self::workers::Workers;

/// Implements the comparison traits that DataFusion requires of a logical node, by the identity of
/// its `$shared` field. The optimizer thus never merges two nodes that have side effects.
macro_rules! compare_by_identity {
    ($node:ty, $shared:ident) => {
        impl PartialEq for $node {
            fn eq(&self, other: &Self) -> bool {
                std::sync::Arc::ptr_eq(&self.$shared, &other.$shared)
                    && self.inputs() == other.inputs()
            }
        }

        impl Eq for $node {}

        impl PartialOrd for $node {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                (self == other).then_some(std::cmp::Ordering::Equal)
            }
        }

        impl std::hash::Hash for $node {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                std::sync::Arc::as_ptr(&self.$shared)
                    .cast::<()>()
                    .hash(state);
            }
        }
    };
}
pub(crate) use compare_by_identity;
