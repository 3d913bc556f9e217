//! JSON text, and variants.

mod extract;
mod infer;
mod path;
mod read;
mod tree;
mod variant;
mod variant_get;
mod write;

use arrow::array::AsArray;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

pub(crate) use self::extract::JsonAccess;
pub use self::infer::Shape;
pub(crate) use self::path::Step;
pub use self::read::JsonReader;
pub use self::tree::Json;
use super::datetime::pattern::Pattern;
use super::{Call, Function, STRING};
use crate::columns::input::Input;
use crate::errors::unsupported;
use crate::types::{Arg, map_of};

pub(super) const FUNCTIONS: &[&[Function]] = &[
    extract::FUNCTIONS,
    read::FUNCTIONS,
    infer::FUNCTIONS,
    write::FUNCTIONS,
    variant::FUNCTIONS,
    variant_get::FUNCTIONS,
];

/// The options of `from_json` and `to_json` that become arguments 1 to 3 of their kernels.
const PATTERN_OPTIONS: [&str; 3] = ["dateFormat", "timestampFormat", "timestampNTZFormat"];

/// Reads the map of options at `index`, if there is one. Returns the pattern options as
/// arguments, and the value of the one `other` option in lower case. Refuses any more.
fn options(call: &Call, index: usize, other: &str) -> Result<(Vec<Arg>, Option<String>)> {
    let (mut patterns, mut other_value) = (vec![Arg::literal(ScalarValue::Utf8(None)); 3], None);
    if index < call.args.len() {
        let options = call
            .constant(index, &map_of(&STRING, &STRING))?
            .to_array()?;
        let [keys, values] = [options.as_map().keys(), options.as_map().values()];
        for (key, value) in keys
            .as_string::<i32>()
            .iter()
            .flatten()
            .zip(values.as_string::<i32>())
        {
            match PATTERN_OPTIONS
                .iter()
                .position(|name| name.eq_ignore_ascii_case(key))
            {
                Some(position) => patterns[position] = Arg::literal(value),
                None if key.eq_ignore_ascii_case(other) => {
                    other_value = value.map(str::to_lowercase)
                }
                None => {
                    return Err(unsupported(format!(
                        "The option `{key}` of `{}`",
                        call.name
                    )));
                }
            }
        }
    }
    Ok((patterns, other_value))
}

/// The patterns for DATE, TIMESTAMP and TIMESTAMP_NTZ that [`options`] passed on.
fn patterns(input: &Input, read: fn(&str) -> Result<Pattern>) -> Result<[Option<Pattern>; 3]> {
    let pattern = |index| input.column::<&str>(index)?.get(0).map(read).transpose();
    Ok([pattern(1)?, pattern(2)?, pattern(3)?])
}
