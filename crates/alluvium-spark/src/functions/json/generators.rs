//! The arrays from which `variant_explode` and `json_tuple` make their rows.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use parquet_variant::Variant;
use serde::{Deserialize, Serialize};

use super::parser::Syntax;
use super::tree::Json;
use super::wanted::Wanted;
use crate::cast::variant::{encode, read_variants, variants};
use crate::columns::input::Input;
use crate::columns::output::{List, Rows, collect, element_type, structs};
use crate::functions::{INT, STRING};
use crate::kernel::{Kernel, apply};
use crate::time_zone::Tz;
use crate::types::{Arg, array_of, struct_of, variant};

/// The elements of a variant array or the members of a variant object, as an
/// `array<struct<pos:int,key:string,value:variant>>`. It is NULL for any other variant.
///
/// `value` is a VARIANT or a VOID.
pub(crate) fn variant_entries(value: Arg) -> Arg {
    let entry = struct_of([("pos", &INT), ("key", &STRING), ("value", &variant())]);
    apply(JsonRows::VariantEntries, vec![value.expr], array_of(&entry))
}

/// For each key, the text of that member of a JSON object, as an `array<string>`. It is never
/// NULL: where `json` is null or no object, all its elements are.
///
/// Each argument is a STRING or a VOID.
pub(crate) fn json_fields(json: Arg, keys: impl IntoIterator<Item = Arg>) -> Arg {
    let args = [json].into_iter().chain(keys).map(|arg| arg.expr);
    apply(JsonRows::Fields, args.collect(), array_of(&STRING))
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum JsonRows {
    VariantEntries,
    Fields,
}

impl Kernel for JsonRows {
    fn name(&self) -> &str {
        match self {
            Self::VariantEntries => "variant_entries",
            Self::Fields => "json_fields",
        }
    }

    fn is_strict(&self) -> bool {
        *self == Self::VariantEntries
    }

    fn invoke(&self, args: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        match self {
            Self::VariantEntries => entries(&args[0], result),
            Self::Fields => fields(args, result),
        }
    }
}

fn entries(array: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    let values = match array.data_type() {
        DataType::Null => vec![None; array.len()],
        _ => read_variants(array)?,
    };
    let (mut rows, mut entries) = (Rows::with_capacity(values.len()), Vec::new());
    for value in &values {
        match value {
            Some(Variant::List(list)) => {
                entries.extend((0_i32..).zip(list.iter().map(|item| (None, item))))
            }
            Some(Variant::Object(object)) => {
                entries.extend((0..).zip(object.iter().map(|(key, item)| (Some(key), item))));
            }
            _ => {
                rows.push_null();
                continue;
            }
        }
        rows.push(entries.len())?;
    }
    let count = entries.len();
    let columns = vec![
        collect(entries.iter().map(|(position, _)| *position), &INT)?,
        collect(entries.iter().map(|(_, (key, _))| *key), &DataType::Utf8)?,
        variants(
            entries
                .into_iter()
                .map(|(_, (_, item))| encode(item).map(Some)),
        )?,
    ];
    rows.nest(
        structs(columns, None, count, element_type(result)?)?,
        result,
    )
}

fn fields(args: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let as_text = |arg: &ArrayRef| match arg.data_type() {
        DataType::Null => arrow::array::new_null_array(&STRING, arg.len()),
        _ => arg.clone(),
    };
    let input = Input::new(
        &args.iter().map(as_text).collect::<Vec<_>>(),
        result,
        Tz::UTC,
        false,
    )?;
    let (texts, keys) = (input.column::<&str>(0)?, input.columns_from::<&str>(1)?);
    let (keys, are_constant) = (&keys, args[1..].iter().all(|key| key.len() == 1));
    let wanted = match are_constant {
        true => Wanted::members(
            keys.iter()
                .filter_map(|key| Some((key.get(0)?, Wanted::All))),
        ),
        false => Wanted::All,
    };
    let rows = (0..input.rows).map(|row| {
        let members = match texts
            .get(row)
            .and_then(|text| Json::parse_only(text, Syntax::EXTRACTING, &wanted))
        {
            Some(Json::Object(members)) => members,
            _ => Vec::new(),
        };
        List(keys.iter().map(move |key| {
            let key = key.get(row)?;
            match &members
                .iter()
                .rfind(|(name, value)| name == key && *value != Json::Null)?
                .1
            {
                Json::String(text) => Some(text.clone()),
                other => Some(other.to_string().into()),
            }
        }))
    });
    collect(rows, result)
}

#[cfg(test)]
mod tests {
    use datafusion::common::ScalarValue;

    use super::*;
    use crate::cast::cast_arg;
    use crate::functions::json::variant::json_to_variant;

    fn shown(arg: Arg) -> String {
        cast_arg(arg, &STRING, Tz::UTC)
            .unwrap()
            .as_literal()
            .unwrap()
            .to_string()
    }

    #[test]
    fn a_key_gives_its_last_value_that_is_not_null() {
        let void = || Arg::literal(ScalarValue::Null);
        let keys = || {
            ["a", "b", "c"]
                .map(Arg::literal)
                .into_iter()
                .chain([void()])
        };
        let json = Arg::literal(r#"{"a": 1, "b": {"x": 1e2}, "a": "z", "a": null}"#);
        assert_eq!(
            shown(json_fields(json, keys())),
            r#"[z, {"x":100.0}, null, null]"#
        );
        for json in [void(), Arg::literal(r#"{"a": 1, "b":"#)] {
            assert_eq!(shown(json_fields(json, keys())), "[null, null, null, null]");
        }
    }

    #[test]
    fn only_arrays_and_objects_have_entries() {
        let entries = |text| {
            let encoded = json_to_variant(&Json::parse(text, Syntax::STANDARD).unwrap());
            let array = variants([Ok(encoded)].into_iter()).unwrap();
            shown(variant_entries(Arg::literal(
                ScalarValue::try_from_array(&array, 0).unwrap(),
            )))
        };
        assert_eq!(entries(r#"{"b": 1, "a": [2]}"#), "[{0, a, [2]}, {1, b, 1}]");
        assert_eq!(entries("[true]"), "[{0, null, true}]");
        assert_eq!(entries("1"), "NULL");
    }
}
