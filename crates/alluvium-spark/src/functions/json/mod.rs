//! JSON text, and variants.

mod extract;
mod from_json;
mod generators;
mod infer;
mod parser;
mod path;
mod plain;
mod read;
mod shape;
mod tree;
mod variant;
mod variant_get;
mod variant_schema;
mod wanted;
mod write;

pub(crate) use self::extract::JsonAccess;
pub(crate) use self::generators::{JsonRows, json_fields, variant_entries};
pub use self::parser::Syntax;
pub(crate) use self::path::Step;
pub use self::read::JsonReader;
pub use self::shape::Shape;
pub use self::tree::Json;
pub(super) use self::tree::MAX_TYPED_DEPTH;
pub use self::wanted::Wanted;
use super::Function;

pub(super) const FUNCTIONS: &[&[Function]] = &[
    extract::FUNCTIONS,
    from_json::FUNCTIONS,
    infer::FUNCTIONS,
    write::FUNCTIONS,
    variant::FUNCTIONS,
    variant_get::FUNCTIONS,
    variant_schema::FUNCTIONS,
];
