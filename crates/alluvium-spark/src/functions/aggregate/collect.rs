//! Aggregates that keep all their values: lists, joined strings and the mode.

use alluvium_error::{bail, class};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{self, SortOptions};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::Adapted;
use crate::cast::cast;
use crate::columns::input::{Input, Span};
use crate::columns::output::{NOTHING, collect, nest};
use crate::functions::call::Body;
use crate::functions::keys::Keys;
use crate::functions::{BINARY, BOOLEAN, Call, Function, STRING, aggregate};
use crate::operators::float::{normalize, normalize_key};
use crate::types::{Arg, array_of, nested_type};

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
    aggregate(&["mode"], 0..=2, mode).with_within_group(),
];

/// The aggregate that lists the first argument's values that are not null, and its call.
pub(super) fn list_of(mut call: Call) -> Result<(Adapted, Call)> {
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
    let mut call = call.or_default(1, ScalarValue::Null);
    let result = if call.type_of(0) == BINARY {
        BINARY
    } else {
        STRING
    };
    if !call.type_of(1).is_null() && (call.type_of(1) == BINARY) != (result == BINARY) {
        let class = class::DATATYPE_MISMATCH::DATA_DIFF_TYPES;
        return Err(call.mismatch(
            class,
            "a binary separator for binary values, and only for those",
        ));
    }
    let separator = call.constant(1, &result)?;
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
    let items = call.step("sortable_text", args).cast_at(0, &result)?;
    call.args[0] = items.step_result(BINARY, sortable_text);
    let (list, call) = list_of(call)?;
    let joined = list.then(&call, vec![separator], result, |input| {
        let items = input.elements(0)?;
        let items = items.as_binary::<i32>();
        let joined = input.map(|(list, separator): (Span, Option<&[u8]>)| {
            let mut items: Vec<_> = list.filter_map(|i| key_and_text(items.value(i))).collect();
            items.sort_by_key(|(key, _)| *key);
            let texts = items.into_iter().map(|(_, text)| text).collect_vec();
            (!texts.is_empty()).then(|| texts.join(separator.unwrap_or_default()))
        });
        Ok(compute::cast(&joined?, input.result)?)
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
pub(super) fn ordered_value(mut call: Call) -> Result<(Call, bool)> {
    if call.within_group.is_empty() {
        bail!(
            INVALID_WITHIN_GROUP_EXPRESSION::WITHIN_GROUP_MISSING,
            "`{}` needs WITHIN GROUP (ORDER BY value).",
            call.name
        );
    }
    refuse_distinct(&call)?;
    let Ok(key) = std::mem::take(&mut call.within_group)
        .into_iter()
        .exactly_one()
    else {
        let class = class::INVALID_WITHIN_GROUP_EXPRESSION::WRONG_NUM_ORDERINGS;
        return Err(call.mismatch(class, "one key in WITHIN GROUP"));
    };
    call.args.insert(0, key.arg);
    Ok((call, !key.ascending))
}

fn refuse_distinct(call: &Call) -> Result<()> {
    let class = class::INVALID_WITHIN_GROUP_EXPRESSION::DISTINCT_UNSUPPORTED;
    match call.distinct {
        true => Err(call.mismatch(class, "no DISTINCT")),
        false => Ok(()),
    }
}

/// Of equally frequent values it gives the first in the order, so it is always deterministic.
fn mode(call: Call) -> Result<Expr> {
    let (mut call, descending) = match (call.args.len(), call.within_group.len()) {
        (0, _) => ordered_value(call)?,
        (_, 0) => (call, false),
        _ => {
            let class = class::INVALID_WITHIN_GROUP_EXPRESSION::WRONG_NUM_ORDERINGS;
            return Err(call.mismatch(class, "an argument or WITHIN GROUP, not both"));
        }
    };
    refuse_distinct(&call)?;
    if call.args.len() == 2 {
        let needed = "true or false as its second argument";
        if !matches!(call.type_of(1), BOOLEAN | DataType::Null) {
            return Err(call.mismatch(class::UNEXPECTED_INPUT_TYPE, needed));
        }
        if call.constant(1, &BOOLEAN)?.is_null() {
            return Err(call.mismatch(class::DATATYPE_MISMATCH::UNEXPECTED_NULL, needed));
        }
    }
    let result = call.type_of(0);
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
