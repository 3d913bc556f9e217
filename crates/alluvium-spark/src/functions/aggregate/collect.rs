//! Aggregates that keep all their values: lists, joined strings, percentiles and the mode.

use alluvium_error::{bail, class};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::Adapted;
use crate::cast::cast;
use crate::columns::input::{Column, Input, Span};
use crate::columns::output::{List, NOTHING, Pick, collect, nest};
use crate::errors::unsupported;
use crate::functions::call::Body;
use crate::functions::keys::Keys;
use crate::functions::{BINARY, BOOLEAN, Call, DOUBLE, Function, STRING, aggregate};
use crate::operators::float::{normalize, normalize_key};
use crate::types::{Arg, array_of, is_datetime, is_interval, nested_type};

pub(super) const FUNCTIONS: &[Function] = &[
    // datafusion-spark ignores DISTINCT beside other aggregates.
    aggregate(&["collect_list", "array_agg"], 1..=1, collect_list).with_ignore_nulls(),
    // datafusion-spark keeps both 0.0 and -0.0, which are one value to Spark.
    aggregate(&["collect_set"], 1..=1, |mut call| {
        call.require_orderable(&call.type_of(0))?;
        call.distinct = true;
        collect_list(call)
    })
    .with_ignore_nulls(),
    aggregate(&["listagg", "string_agg"], 1..=2, listagg).with_within_group(),
    aggregate(&["median"], 1..=1, |call| {
        percentile(call.or_default(1, 0.5), false, continuous)
    }),
    aggregate(&["percentile"], 2..=2, |call| {
        percentile(call, false, continuous)
    }),
    aggregate(&["percentile_cont"], 1..=1, |call| {
        let (call, descending) = ordered_value(call)?;
        percentile(call, descending, continuous)
    })
    .with_within_group(),
    aggregate(&["percentile_disc"], 1..=1, |call| {
        let (call, descending) = ordered_value(call)?;
        percentile(call, descending, discrete)
    })
    .with_within_group(),
    aggregate(
        &["percentile_approx", "approx_percentile"],
        2..=3,
        percentile_approx,
    ),
    aggregate(&["mode"], 0..=2, mode).with_within_group(),
];

/// The aggregate that lists the first argument's values that are not null, and its call.
fn list_of(mut call: Call) -> Result<(Adapted, Call)> {
    call.args.truncate(1);
    call.ignore_nulls = true;
    let element = nested_type(&call.type_of(0));
    let list = Adapted::new(array_agg_udaf(), array_of(&element)).complete();
    Ok((list, call.convert_at(0, &element)?))
}

/// Applies `body` to the list of values, and `constants`.
fn over_list(call: Call, constants: Vec<ScalarValue>, result: DataType, body: Body) -> Result<Arg> {
    let (list, call) = list_of(call)?;
    Ok(list.then(&call, constants, result, body).of(call))
}

fn collect_list(call: Call) -> Result<Expr> {
    let (list, call) = list_of(call)?;
    let list = list.following_order().of(call.clone());
    let result = list.data_type.clone();

    call.step("list_or_empty", [list]).returns(result, |input| {
        let offsets = input.args[0].as_list::<i32>().offsets().clone();
        nest(offsets, input.elements(0)?, None, input.result)
    })
}

/// Lists byte strings that hold a row's sort keys, its text and the text's length.
fn listagg(call: Call) -> Result<Expr> {
    if call.type_of(0) == BINARY {
        return Err(unsupported("`listagg` of binary values"));
    }
    let mut call = call.or_default(1, "");
    let separator = call.constant(1, &STRING)?;
    let mut args = vec![call.take(0)];
    for key in std::mem::take(&mut call.within_group) {
        call.require_orderable(&key.arg.data_type)?;
        if call.distinct && key.arg != args[0] {
            let class = class::INVALID_WITHIN_GROUP_EXPRESSION::MISMATCH_WITH_DISTINCT_INPUT;
            return Err(call.mismatch(class, "no other key than its value, with DISTINCT"));
        }
        args.extend([
            key.arg,
            Arg::literal(!key.ascending),
            Arg::literal(key.nulls_first),
        ]);
    }
    let items = call.step("sortable_text", args).cast_at(0, &STRING)?;
    call.args[0] = items.step_result(BINARY, sortable_text);
    let (list, call) = list_of(call)?;
    let joined = list.then(&call, vec![separator], STRING, |input| {
        let items = input.elements(0)?;
        let items = items.as_binary::<i32>();
        input.map(|(list, separator): (Span, Option<&str>)| {
            let mut items: Vec<_> = list.filter_map(|i| key_and_text(items.value(i))).collect();
            items.sort_by_key(|(key, _)| *key);
            let texts = items.iter().map(|(_, text)| String::from_utf8_lossy(text));
            (!items.is_empty()).then(|| itertools::join(texts, separator.unwrap_or("")))
        })
    });
    Ok(joined.following_order().of(call).expr)
}

fn sortable_text(input: &Input) -> Result<ArrayRef> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for key in (1..input.args.len()).step_by(3) {
        let flag = |index: usize| input.args[index].as_boolean().value(0);
        let options = SortOptions::new(flag(key + 1), flag(key + 2));
        fields.push(SortField::new_with_options(
            input.args[key].data_type().clone(),
            options,
        ));
        columns.push(normalize(&input.expanded(key)?)?);
    }
    let keys = RowConverter::new(fields)?.convert_columns(&columns)?;
    let texts = input.column::<&[u8]>(0)?;
    let items = (0..input.rows).map(|row| {
        let text = texts.get(row)?;
        let key = if columns.is_empty() {
            &[]
        } else {
            keys.row(row).data()
        };
        Some([key, text, &(text.len() as u32).to_le_bytes()].concat())
    });
    collect(items, &BINARY)
}

fn key_and_text(item: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, length) = item.split_last_chunk()?;
    rest.split_at_checked(
        rest.len()
            .checked_sub(u32::from_le_bytes(*length) as usize)?,
    )
}

/// Makes the key of WITHIN GROUP the first argument, and says whether it descends.
fn ordered_value(mut call: Call) -> Result<(Call, bool)> {
    let keys = std::mem::take(&mut call.within_group);
    let Ok(key) = keys.into_iter().exactly_one() else {
        bail!(
            INVALID_WITHIN_GROUP_EXPRESSION::WITHIN_GROUP_MISSING,
            "`{}` needs WITHIN GROUP (ORDER BY value).",
            call.name
        );
    };
    call.args.insert(0, key.arg);
    Ok((call, !key.ascending))
}

/// The second argument as a list of fractions, and whether it was one.
fn fractions(call: &Call) -> Result<(ScalarValue, bool)> {
    let is_list = matches!(call.type_of(1), DataType::List(_));
    let fractions = match is_list {
        true => call.constant(1, &array_of(&DOUBLE))?,
        false => ScalarValue::List(ScalarValue::new_list_nullable(
            &[call.constant(1, &DOUBLE)?],
            &DOUBLE,
        )),
    };
    let list = fractions.to_array()?;
    let mut values = list
        .as_list::<i32>()
        .values()
        .as_primitive::<Float64Type>()
        .iter();
    if list.is_null(0) || !values.all(|value| value.is_some_and(|v| (0.0..=1.0).contains(&v))) {
        return Err(call.out_of_range("percentages from 0 to 1"));
    }
    Ok((fractions, is_list))
}

/// `body` gives a list with a percentile for each fraction.
fn percentiles(call: Call, descending: bool, body: Body) -> Result<Expr> {
    let (fractions, is_list) = fractions(&call)?;
    let result = array_of(&call.type_of(0));
    let list = over_list(
        call.clone(),
        vec![fractions, descending.into()],
        result,
        body,
    )?;
    match is_list {
        true => Ok(list.expr),
        false => call.delegate("get", [list, Arg::literal(0)]),
    }
}

fn percentile(call: Call, descending: bool, body: Body) -> Result<Expr> {
    percentiles(call.cast_at(0, &DOUBLE)?, descending, body)
}

/// The result is exact, which is within any accuracy.
fn percentile_approx(mut call: Call) -> Result<Expr> {
    if call.args.len() == 3 && call.constant_int(2)?.is_none_or(|accuracy| accuracy <= 0) {
        return Err(call.out_of_range("an accuracy above 0"));
    }
    let data_type = call.type_of(0);
    if !(data_type.is_numeric() || is_datetime(&data_type) || is_interval(&data_type)) {
        call = call.cast_at(0, &DOUBLE)?;
    }
    percentiles(call, false, discrete)
}

/// Interpolates between the two nearest values.
fn continuous(input: &Input) -> Result<ArrayRef> {
    let (values, fractions) = (normalize(&input.elements(0)?)?, input.elements(1)?);
    let values = values.as_primitive::<Float64Type>().values();
    let fractions = fractions.as_primitive::<Float64Type>().values();
    input.map(|(list, _, descending): (Span, Span, bool)| {
        let mut values = values[list].to_vec();
        let last = values.len().checked_sub(1)?;
        let order = |a: &f64, b: &f64| {
            if descending {
                b.total_cmp(a)
            } else {
                a.total_cmp(b)
            }
        };
        let percentiles = fractions.iter().map(|fraction| {
            let position = last as f64 * fraction;
            let (_, &mut low, above) = values.select_nth_unstable_by(position as usize, order);
            match above.iter().copied().min_by(order) {
                Some(high) if position.fract() > 0.0 && high != low => {
                    (position.ceil() - position) * low + position.fract() * high
                }
                _ => low,
            }
        });
        Some(List(percentiles.collect_vec()))
    })
}

/// The first value at which the cumulative distribution reaches the fraction.
fn discrete(input: &Input) -> Result<ArrayRef> {
    let (values, fractions) = (input.elements(0)?, input.elements(1)?);
    let (keys, fractions) = (Keys::of(&values)?, Column::<f64>::new(&fractions)?);
    input.pick_many(
        &[values],
        |(list, wanted, descending): (Span, Span, bool)| {
            let mut list = list.collect_vec();
            let count = list.len();
            let picks = wanted.map(|fraction| -> Pick {
                let rank = (fractions.get(fraction).unwrap_or(0.0) * count as f64).ceil() as usize;
                let rank = rank.clamp(1, count);
                let index = if descending { count - rank } else { rank - 1 };
                (
                    0,
                    *list.select_nth_unstable_by_key(index, |i| keys.get(*i)).1,
                )
            });
            Ok((count > 0).then(|| picks.collect_vec()))
        },
    )
}

/// Of equally frequent values it gives the first in the order, so it is always deterministic.
fn mode(call: Call) -> Result<Expr> {
    let (mut call, descending) = match (call.args.len(), call.within_group.len()) {
        (0, _) => ordered_value(call)?,
        (_, 0) => (call, false),
        _ => return Err(call.wrong_count("0, with WITHIN GROUP,")),
    };
    if call.args.len() == 2 {
        call.constant(1, &BOOLEAN)?;
    }
    let result = call.type_of(0);
    call.require_orderable(&result)?;
    call.args[0] = normalize_key(call.args[0].clone());
    let (zone, element) = (call.zone(), nested_type(&result));
    let mode = over_list(call, vec![descending.into()], element.clone(), |input| {
        let values = input.elements(0)?;
        let keys = Keys::of(&values)?;
        input.pick(&[values], |(list, descending): (Span, bool)| {
            let sorted = list.sorted_unstable_by_key(|i| keys.get(*i));
            let runs = sorted.dedup_by_with_count(|a, b| keys.get(*a) == keys.get(*b));
            let longest = match descending {
                true => runs.max_by_key(|(count, _)| *count),
                false => runs.min_by_key(|(count, _)| std::cmp::Reverse(*count)),
            };
            Ok(longest.map_or(NOTHING, |(_, index)| (0, index)))
        })
    });
    cast(mode?.expr, &element, &result, zone)
}
