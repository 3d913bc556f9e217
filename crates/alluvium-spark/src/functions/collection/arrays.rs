//! Making arrays, and taking them apart by position.

use std::iter::{once, repeat_n};

use alluvium_error::{Error, bail, class, err};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;

use super::{array_and_value, array_first, element_of, maps, picks};
use crate::columns::input::{At, Column, Input, Span, elements};
use crate::columns::output::{NOTHING, Pick, Rows, element_type, gather, structs};
use crate::functions::{Call, Function, INT, MANY, STRING, scalar};
use crate::types::{array_of, nested_type, struct_of};

pub(super) const FUNCTIONS: &[Function] = &[
    // datafusion-spark fails on a column of type VOID with several rows.
    scalar(&["array"], 0..=MANY, array),
    // datafusion-spark gives -1 for NULL, where Spark in ANSI mode gives NULL.
    scalar(&["size", "cardinality"], 1..=1, |call| {
        match call.type_of(0) {
            DataType::Map(..) => call.returns(INT, size),
            _ => array_first(call)?.0.returns(INT, size),
        }
    }),
    scalar(&["array_size"], 1..=1, |call| {
        array_first(call)?.0.returns(INT, size)
    }),
    scalar(&["element_at"], 2..=2, element_at),
    scalar(&["try_element_at"], 2..=2, element_at),
    scalar(&["get"], 2..=2, |call| {
        if call.type_of(0).is_null() {
            return Err(call.wrong_type(0, "an array"));
        }
        let (call, element) = array_first(call)?;
        call.cast_at(1, &INT)?.returns(element, |input| {
            input.pick(&[input.elements(0)?], |(list, index): (Span, i32)| {
                Ok(picks(0, list).nth(index as usize).unwrap_or(NOTHING))
            })
        })
    }),
    // datafusion-spark fails on `slice(a, 2, 2147483647)`, which Spark takes.
    scalar(&["slice"], 3..=3, |call| {
        let (call, element) = array_first(call)?;
        call.cast_at(1, &INT)?
            .cast_at(2, &INT)?
            .checked(array_of(&element), |input| {
                input.pick_many(&[input.elements(0)?], |row| Ok(Some(picks(0, slice(row)?))))
            })
    }),
    scalar(&["array_compact"], 1..=1, |call| {
        let (call, element) = array_first(call)?;
        call.returns(array_of(&element), |input| {
            let values = input.elements(0)?;
            let present = &Column::<At>::new(&values)?;
            input.pick_many(&[input.elements(0)?], |list: Span| {
                Ok(Some(
                    picks(0, list).filter(|(_, index)| present.get(*index).is_some()),
                ))
            })
        })
    }),
    scalar(&["array_append"], 2..=2, |call| {
        insert(call.or_default(2, -1), true)
    }),
    scalar(&["array_prepend"], 2..=2, |call| {
        insert(call.or_default(2, 1), true)
    }),
    scalar(&["array_insert"], 3..=3, |call| insert(call, false)),
    // datafusion-spark tries to allocate 2147483647 elements, where Spark refuses so many.
    scalar(&["array_repeat"], 2..=2, |call| {
        let element = nested_type(&call.type_of(0));
        call.convert_at(0, &element)?
            .cast_at(1, &INT)?
            .returns(array_of(&element), |input| {
                input.pick_many(&input.args[..1], |(value, count): (Option<At>, i32)| {
                    Ok(Some(repeat_n(pick(0, value), count.max(0) as usize)))
                })
            })
    }),
    scalar(&["flatten"], 1..=1, |call| {
        let Ok(inner @ DataType::List(_)) = element_of(&call, 0) else {
            return Err(call.wrong_type(0, "an array of arrays"));
        };
        call.returns(inner, |input| {
            let lists = input.elements(0)?;
            let spans = Column::<Span>::new(&lists)?;
            input.pick_many(&[elements(&lists)?], |outer: Span| {
                let inner: Option<Vec<_>> = outer.map(|index| spans.get(index)).collect();
                Ok(inner.map(|inner| inner.into_iter().flat_map(|span| picks(0, span))))
            })
        })
    }),
    scalar(&["arrays_zip"], 1..=MANY, arrays_zip),
    scalar(&["array_join"], 2..=3, |call| {
        call.cast(&[array_of(&STRING), STRING])?
            .returns(STRING, array_join)
    }),
];

fn pick(source: usize, value: Option<At>) -> Pick {
    value.map_or(NOTHING, |At(index)| (source, index))
}

fn array(call: Call) -> Result<Expr> {
    let (mut call, common) = call.unify_from(0)?;
    let element = nested_type(&common);
    if call.args.is_empty() {
        return Ok(lit(ScalarValue::List(ScalarValue::new_list_nullable(
            &[],
            &element,
        ))));
    }
    for index in 0..call.args.len() {
        call = call.convert_at(index, &element)?;
    }
    call.returns(array_of(&element), |input| {
        let (mut rows, mut picks) = (Rows::with_capacity(input.rows), Vec::new());
        for row in 0..input.rows {
            picks.extend(input.args.iter().map(|arg| row % arg.len()).enumerate());
            rows.push(picks.len())?;
        }
        rows.nest(gather(&input.args, picks)?, input.result)
    })
}

fn size(input: &Input) -> Result<ArrayRef> {
    input.map(|list: Span| list.len() as i32)
}

/// The offset that a position from 1, or from -1 backwards, stands for. It may lie outside.
fn offset(position: i32, length: usize) -> Result<i64> {
    match i64::from(position) {
        0 => bail!(
            INVALID_INDEX_OF_ZERO,
            "Positions count from 1, or from -1 backwards."
        ),
        from_end @ ..0 => Ok(length as i64 + from_end),
        position => Ok(position - 1),
    }
}

fn element_at(call: Call) -> Result<Expr> {
    if let DataType::Map(..) = call.type_of(0) {
        return maps::value(call);
    }
    let (call, element) = array_first(call)?;
    call.cast_at(1, &INT)?.checked(element, |input| {
        // Position 0 is an error even for `try_element_at`.
        for (list, position) in input.iter::<(Span, i32)>()?.flatten() {
            offset(position, list.len())?;
        }
        input.pick(&[input.elements(0)?], |(list, position): (Span, i32)| {
            let length = list.len();
            picks(0, list)
                .nth(offset(position, length)? as usize)
                .ok_or_else(|| {
                    err!(
                        INVALID_ARRAY_INDEX_IN_ELEMENT_AT,
                        "The position {position} is outside an array of {length} element(s). \
                     Use `try_element_at` to get NULL instead."
                    )
                    .into()
                })
        })
    })
}

fn slice((list, start, length): (Span, i32, i32)) -> Result<Span> {
    if start == 0 || length < 0 {
        let message = "`slice` takes a start other than 0, and a length that is not negative.";
        let class = if start == 0 {
            class::INVALID_PARAMETER_VALUE::START
        } else {
            class::INVALID_PARAMETER_VALUE::LENGTH
        };
        return Err(Error::new(class, message).into());
    }
    let start =
        usize::try_from(offset(start, list.len())?).map_or(list.end, |skip| list.start + skip);
    Ok(start..list.end.min(start + length as usize))
}

/// A position beyond either end adds nulls up to it.
fn insert(mut call: Call, value_first: bool) -> Result<Expr> {
    if value_first {
        call.args.swap(1, 2);
    }
    let (call, element) = array_and_value(call, 2)?;
    call.cast_at(1, &INT)?.checked(array_of(&element), |input| {
        let sources = [input.elements(0)?, input.args[2].clone()];
        input.pick_many(
            &sources,
            |(list, position, value): (Span, i32, Option<At>)| {
                let place = offset(position, list.len() + 1)?;
                let nulls = |count: i64| repeat_n(NOTHING, count.max(0) as usize);
                let cut = list.start + place.clamp(0, list.len() as i64) as usize;
                let before = picks(0, list.start..cut).chain(nulls(place - list.len() as i64));
                let after = nulls(-place).chain(picks(0, cut..list.end));
                Ok(Some(before.chain(once(pick(1, value))).chain(after)))
            },
        )
    })
}

pub(in crate::functions) fn reverse_array(call: Call) -> Result<Expr> {
    let result = call.type_of(0);
    call.returns(result, |input| {
        input.pick_many(&[input.elements(0)?], |list: Span| {
            Ok(Some(picks(0, list).rev()))
        })
    })
}

pub(in crate::functions) fn concat_arrays(call: Call) -> Result<Expr> {
    let (call, result) = call.unify_from(0)?;
    call.returns(result, |input| {
        let (rows, elements) = concatenated(input)?;
        rows.nest(elements, input.result)
    })
}

/// Each row's elements or entries from all arguments. It is null if any argument is.
pub(super) fn concatenated(input: &Input) -> Result<(Rows, ArrayRef)> {
    let lists = input.columns_from::<Span>(0)?;
    let (mut rows, mut all) = (Rows::with_capacity(input.rows), Vec::new());
    for row in 0..input.rows {
        if lists.iter().any(|list| list.get(row).is_none()) {
            rows.push_null();
            continue;
        }
        for (source, span) in lists.iter().filter_map(|list| list.get(row)).enumerate() {
            all.extend(picks(source, span));
        }
        rows.push(all.len())?;
    }
    let sources = input
        .args
        .iter()
        .map(elements)
        .collect::<Result<Vec<_>>>()?;
    Ok((rows, gather(&sources, all)?))
}

fn arrays_zip(mut call: Call) -> Result<Expr> {
    let mut fields = Vec::new();
    for index in 0..call.args.len() {
        let element = element_of(&call, index)?;
        call = call.convert_at(index, &array_of(&element))?;
        let name = call.arg_names.get(index).cloned().flatten();
        fields.push((name.unwrap_or(index.to_string()), element));
    }
    let zipped = struct_of(
        fields
            .iter()
            .map(|(name, element)| (name.as_str(), element)),
    );
    call.returns(array_of(&zipped), |input| {
        let lists = input.columns_from::<Span>(0)?;
        let (mut rows, mut fields) = (
            Rows::with_capacity(input.rows),
            vec![Vec::new(); lists.len()],
        );
        for row in 0..input.rows {
            let Some(spans) = lists
                .iter()
                .map(|list| list.get(row))
                .collect::<Option<Vec<_>>>()
            else {
                rows.push_null();
                continue;
            };
            let longest = spans.iter().map(Span::len).max().unwrap_or(0);
            for (field, span) in fields.iter_mut().zip(spans) {
                field.extend(picks(0, span).pad_using(longest, |_| NOTHING));
            }
            rows.push(rows.end() + longest)?;
        }
        let columns = input
            .args
            .iter()
            .zip(fields)
            .map(|(arg, picks)| gather(&[elements(arg)?], picks));
        let zipped = structs(
            columns.collect::<Result<_>>()?,
            None,
            rows.end(),
            element_type(input.result)?,
        )?;
        rows.nest(zipped, input.result)
    })
}

fn array_join(input: &Input) -> Result<ArrayRef> {
    let texts = Column::<&str>::new(input.args[0].as_list::<i32>().values())?;
    let join = |list: Span, separator, for_null| {
        let parts = list.filter_map(|i| texts.get(i).or(for_null));
        let mut joined = String::with_capacity(64);
        joined.extend(Itertools::intersperse(parts, separator));
        joined
    };
    match input.args.len() {
        2 => input.map(|(list, separator): (Span, &str)| join(list, separator, None)),
        _ => input
            .map(|(list, separator, null): (Span, &str, &str)| join(list, separator, Some(null))),
    }
}
