//! Name resolution. Each table that a statement names is loaded once, and then the binder of
//! `alluvium-spark` builds the logical plan.

mod context;
mod expectations;
pub mod files;
mod live;
mod outer;
mod paths;
mod relations;
mod request;
pub mod routines;
pub mod table_functions;
mod targets;
mod text;
pub mod time_travel;
pub mod views;

pub use self::context::{Context, Found, Meaning, Origin};
pub use self::live::without_live;
pub use self::outer::{OuterNames, Resolver, Streams};
pub use self::paths::stand_in;
pub use self::relations::{LoadedRelations, delta_relation, plain, relation_of};
pub use self::request::{GIVEN_ROWS, Request};
pub use self::text::{parameter_markers, parse, parse_in};
