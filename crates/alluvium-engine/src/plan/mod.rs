//! Alluvium's own nodes of a plan, and the repairs that keep DataFusion's plans right.

pub(crate) mod constant_rows;
mod dialect;
pub(crate) mod exact_bounds;
pub mod guards;
mod mended_rules;
pub(crate) mod optional_rules;
pub(crate) mod repeated_names;
pub(crate) mod shared;
pub(crate) mod sink;
mod sources;
mod workers;

pub use self::dialect::{SparkDialect, spark_state};
pub use self::mended_rules::mend_rules;
pub use self::sink::Sink;
pub use self::sources::can_be_read_again;
pub(crate) use self::sources::reads_delta;
pub use self::workers::Workers;

/// Gives a logical node the comparisons that DataFusion asks for. A node with side effects
/// equals only itself, so the optimizer never takes two of them for one.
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
