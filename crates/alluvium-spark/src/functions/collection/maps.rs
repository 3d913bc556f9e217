//! Maps, whose keys are distinct and never null.

use std::collections::HashSet;

use alluvium_error::bail;
use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};

use super::arrays::concatenated;
use super::{element_of, picks};
use crate::cast::Caster;
use crate::columns::input::{At, Column, Input, Span};
use crate::columns::output::{Rows, element_type, gather, nest, structs};
use crate::functions::keys::Keys;
use crate::functions::{Call, Function, MANY, STRING, scalar};
use crate::operators::access::{element_fields, struct_fields, subscript};
use crate::operators::float::{normalize, normalize_key};
use crate::types::{Arg, array_of, map_of, map_types, struct_of};

pub(super) const FUNCTIONS: &[Function] = &[
    scalar(&["map"], 0..=MANY, map),
    // datafusion-spark's `map_from_arrays` and `map_from_entries` take 0.0 and -0.0 for two keys,
    // where Spark fails on the duplicate.
    scalar(&["map_from_arrays"], 2..=2, map_from_arrays),
    scalar(&["map_from_entries"], 1..=1, map_from_entries),
    scalar(&["map_concat"], 0..=MANY, |call| {
        if call.args.is_empty() {
            return empty_map(&STRING);
        }
        let (call, result) = call.unify_from(0)?;
        key_and_value(&call)?;
        call.checked(result, |input| {
            let (rows, entries) = concatenated(input)?;
            from_entries(input, rows, &entries)
        })
    }),
    scalar(&["map_keys"], 1..=1, |call| Ok(map_keys(&call)?.expr)),
    scalar(&["map_values"], 1..=1, |mut call| {
        let (_, value) = key_and_value(&call)?;
        Ok(element_fields(call.take(0).expr, 1, &value).expr)
    }),
    scalar(&["map_entries"], 1..=1, |call| {
        let (key, value) = key_and_value(&call)?;
        call.returns(
            array_of(&struct_of([("key", &key), ("value", &value)])),
            |input| {
                let maps = input.args[0].as_map();
                let (columns, count) = (maps.entries().columns().to_vec(), maps.entries().len());
                let entries = structs(columns, None, count, element_type(input.result)?)?;
                nest(
                    maps.offsets().clone(),
                    entries,
                    maps.nulls().cloned(),
                    input.result,
                )
            },
        )
    }),
    scalar(&["map_contains_key"], 2..=2, |call| {
        call.delegate("array_contains", [map_keys(&call)?, call.args[1].clone()])
    }),
];

fn key_and_value(call: &Call) -> Result<(DataType, DataType)> {
    let types = map_types(&call.args[0].data_type).map(|(key, value)| (key.clone(), value.clone()));
    types.ok_or_else(|| call.wrong_type(0, "a map"))
}

fn map_keys(call: &Call) -> Result<Arg> {
    Ok(element_fields(
        call.args[0].expr.clone(),
        0,
        &key_and_value(call)?.0,
    ))
}

/// `element_at(map, key)`.
pub(super) fn value(mut call: Call) -> Result<Expr> {
    Ok(subscript(call.take(0), call.take(1), call.zone())?.expr)
}

fn map_type(call: &Call, key: &DataType, value: &DataType) -> Result<DataType> {
    call.require_orderable(key)?;
    Ok(map_of(key, value))
}

fn empty_map(both: &DataType) -> Result<Expr> {
    let (data_type, mut rows) = (map_of(both, both), Rows::with_capacity(1));
    rows.push(0)?;
    let map = rows.nest(new_empty_array(element_type(&data_type)?), &data_type)?;
    Ok(lit(ScalarValue::try_from_array(&map, 0)?))
}

fn map(call: Call) -> Result<Expr> {
    if call.args.is_empty() {
        return empty_map(&DataType::Null);
    }
    if call.args.len() % 2 == 1 {
        return Err(call.wrong_count("an even number of"));
    }
    let every_other = |first: usize| {
        let args: Vec<_> = call.args[first..].iter().step_by(2).cloned().collect();
        let (args, common) = call.step("map", args).unify_from(0)?;
        Result::<_>::Ok(Arg::new(
            call.delegate("array", args.args)?,
            array_of(&common),
        ))
    };
    let keys = every_other(0)?;
    let keys = match element_type(&keys.data_type)?.is_floating() {
        true => normalize_key(keys),
        false => keys,
    };
    call.delegate("map_from_arrays", [keys, every_other(1)?])
}

fn map_from_arrays(call: Call) -> Result<Expr> {
    let (key, value) = (element_of(&call, 0)?, element_of(&call, 1)?);
    let result = map_type(&call, &key, &value)?;
    call.cast(&[array_of(&key), array_of(&value)])?
        .checked(result, |input| {
            let (mut rows, mut keys, mut values) =
                (Rows::with_capacity(input.rows), Vec::new(), Vec::new());
            for row in input.iter::<(Span, Span)>()? {
                let Some((key_span, value_span)) = row else {
                    rows.push_null();
                    continue;
                };
                if key_span.len() != value_span.len() {
                    bail!(
                        MAP_ARRAYS_DIFFER_IN_LENGTH,
                        "The key array and value array of a map must have the same length."
                    );
                }
                keys.extend(picks(0, key_span));
                values.extend(picks(0, value_span));
                rows.push(keys.len())?;
            }
            let keys = gather(&[input.elements(0)?], keys)?;
            maps_of(input, rows, keys, gather(&[input.elements(1)?], values)?)
        })
}

fn map_from_entries(call: Call) -> Result<Expr> {
    let entry = element_of(&call, 0)?;
    let Some([key, value]) = struct_fields(&entry).map(|fields| &fields[..]) else {
        return Err(call.wrong_type(0, "an array of structs with two fields"));
    };
    let result = map_type(&call, key.data_type(), value.data_type())?;
    call.checked(result, |input| {
        let entries = input.elements(0)?;
        let present = Column::<At>::new(&entries)?;
        let (mut rows, mut kept) = (Rows::with_capacity(input.rows), Vec::new());
        for list in input.iter::<Span>()? {
            match list.filter(|list| list.clone().all(|index| present.get(index).is_some())) {
                Some(list) => {
                    kept.extend(picks(0, list));
                    rows.push(kept.len())?;
                }
                None => rows.push_null(),
            }
        }
        from_entries(input, rows, &gather(&[input.elements(0)?], kept)?)
    })
}

fn from_entries(input: &Input, rows: Rows, entries: &ArrayRef) -> Result<ArrayRef> {
    let [key, value] = [0, 1].map(|index| entries.as_struct().column(index).clone());
    maps_of(input, rows, without_negative_zero(key)?, value)
}

/// Spark stores 0.0 for a key of -0.0, except in `map_from_arrays`.
fn without_negative_zero(keys: ArrayRef) -> Result<ArrayRef> {
    match keys.data_type().is_floating() {
        true => normalize(&keys),
        false => Ok(keys),
    }
}

/// The result's maps, once their keys are checked.
pub(in crate::functions) fn maps_of(
    input: &Input,
    rows: Rows,
    keys: ArrayRef,
    values: ArrayRef,
) -> Result<ArrayRef> {
    if keys.logical_null_count() > 0 {
        bail!(NULL_MAP_KEY, "A map's key cannot be null.");
    }
    let entries = structs(
        vec![keys.clone(), values],
        None,
        keys.len(),
        element_type(input.result)?,
    )?;
    let maps = rows.nest(entries, input.result)?;
    let (comparable, mut seen) = (Keys::of(&keys)?, HashSet::new());
    for ends in maps.as_map().offsets().windows(2) {
        seen.clear();
        let mut span = ends[0] as usize..ends[1] as usize;
        if let Some(index) = span.find(|index| !seen.insert(comparable.get(*index))) {
            let key = Caster::strict(input.zone).cast(&keys.slice(index, 1), &STRING)?;
            bail!(
                DUPLICATED_MAP_KEY,
                "A map would have the key {:.200} twice.",
                key.as_string_view().value(0)
            );
        }
    }
    Ok(maps)
}
