//! `sum` and `avg`, which fail rather than wrap around.
//!
//! Integers, intervals and unscaled decimals are all added in 128 bits. A kernel over the total
//! then checks that it fits the result's type, or divides it by the count.

use std::sync::Arc;

use alluvium_error::err;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, PrimitiveArray};
use arrow::compute::{is_not_null, nullif};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int64Type, i256};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::NullState;

use super::{Adapted, count};
use crate::cast::number::{divide_half_up, fits, power_of_ten};
use crate::columns::input::{Input, Row};
use crate::functions::{BIGINT, Call, DOUBLE, Function, aggregate};
use crate::interval::{Units, amounts};
use crate::types::{Arg, MAX_PRECISION, YEAR_MONTH, timestamp, type_name};

pub(super) const FUNCTIONS: &[Function] = &[
    aggregate(&["sum"], 1..=1, sum),
    // datafusion-spark takes no day-time intervals, and ignores DISTINCT beside other aggregates.
    aggregate(&["try_sum"], 1..=1, sum),
    // datafusion-spark gives a double for decimals, and takes no day-time intervals.
    aggregate(&["avg", "mean"], 1..=1, avg),
    aggregate(&["try_avg"], 1..=1, avg),
];

const TOTAL: DataType = DataType::Decimal128(MAX_PRECISION, 0);
/// A total that has left 128 bits. It is no value of any type, and stays whatever is added.
const OVERFLOWED: i128 = i128::MIN;

/// A total as the aggregate gives it, which a later step checks against the result's type.
pub fn exact_total(total: i256) -> i128 {
    total.to_i128().unwrap_or(OVERFLOWED)
}

fn sum(call: Call) -> Result<Expr> {
    let units = Units::of(&call.type_of(0));
    let result = match call.type_of(0) {
        integer if integer.is_integer() => BIGINT,
        DataType::Decimal128(precision, scale) => widened(precision + 10, scale),
        _ if let Some(units) = units => units.widest(),
        _ => {
            return Ok(Adapted::new(sum_udaf(), DOUBLE).of(as_double(call)?).expr);
        }
    };
    let step = call.step(call.name, [total(call.clone())?]);
    let sum = step.checked(result, |input| narrow(input, |total: i128| total))?;
    Ok(match units {
        Some(units) => units.label(sum).expr,
        None => sum,
    })
}

pub(super) fn avg(call: Call) -> Result<Expr> {
    let (result, input_scale) = match call.type_of(0) {
        DataType::Decimal128(precision, scale) => (widened(precision + 4, scale + 4), scale),
        other if let Some(units) = Units::of(&other) => (units.widest(), 0),
        _ => {
            return Ok(Adapted::new(avg_udaf(), DOUBLE).of(as_double(call)?).expr);
        }
    };
    let args = [
        total(call.clone())?,
        count(call.clone()),
        Arg::literal(input_scale),
    ];
    call.step(call.name, args)
        .checked(result, |input| match *input.result {
            DataType::Decimal128(precision, scale) => {
                input.map(|(total, count, from): (i128, i64, i8)| {
                    let mean = decimal_mean(total, count.into(), (scale - from).into());
                    mean.filter(|mean| fits(*mean, precision))
                        .ok_or_else(|| input.overflow("`avg`"))
                })
            }
            YEAR_MONTH => narrow(input, interval_mean::<i32>),
            _ => narrow(input, interval_mean::<i64>),
        })
}

/// As in Spark, the total too must fit in the interval's type.
fn interval_mean<T: TryFrom<i128>>((total, count): (i128, i64)) -> i128 {
    let mean = divide_half_up(total, count.into()).filter(|_| T::try_from(total).is_ok());
    mean.unwrap_or(OVERFLOWED)
}

fn widened(precision: u8, scale: i8) -> DataType {
    DataType::Decimal128(precision.min(MAX_PRECISION), scale.min(MAX_PRECISION as i8))
}

/// `total / count`, with `digits` more digits of fraction.
fn decimal_mean(total: i128, count: i128, digits: i32) -> Option<i128> {
    let unit = power_of_ten(digits).filter(|_| fits(total, MAX_PRECISION))?;
    let fraction = divide_half_up(total.checked_rem(count)? * unit, count)?;
    (total / count).checked_mul(unit)?.checked_add(fraction)
}

/// Gives the number that `value` makes of each row the result's type, if it fits.
fn narrow<'a, R: Row<'a>>(input: &'a Input, value: fn(R) -> i128) -> Result<ArrayRef> {
    let overflow = || {
        let result = type_name(input.result);
        err!(
            ARITHMETIC_OVERFLOW,
            "The sum does not fit in {result}. Use a wider type, or `try_sum` to get NULL instead."
        )
        .into()
    };
    match input.result {
        DataType::Decimal128(precision, _) => input.map(|row| {
            Some(value(row))
                .filter(|v| fits(*v, *precision))
                .ok_or_else(overflow)
        }),
        &YEAR_MONTH => input.map(|row| i32::try_from(value(row)).map_err(|_| overflow())),
        _ => input.map(|row| i64::try_from(value(row)).map_err(|_| overflow())),
    }
}

fn total(mut call: Call) -> Result<Arg> {
    call = match call.type_of(0) {
        DataType::Decimal128(..) => call,
        other if Units::of(&other).is_some() => {
            let step = call.step("interval_amount", call.args.clone());
            call.args =
                vec![step.step_result(BIGINT, |input| Ok(Arc::new(amounts(&input.args[0])?)))];
            call
        }
        _ => call.cast(&[BIGINT])?,
    };
    let function = Arc::new(ExactSum(Signature::any(1, Volatility::Immutable)).into());
    let adapted = Adapted::new(function, TOTAL);
    // Without DISTINCT, `Total` is complete: its subtraction is exact.
    Ok(if call.distinct {
        adapted
    } else {
        adapted.complete()
    }
    .of(call))
}

/// The total of `Int64` or unscaled `Decimal128` values, or of other totals. DataFusion's
/// optimizer relies on the last for an aggregate that is named `sum`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ExactSum(Signature);

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(TOTAL)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::<Total>::default())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let (totals, seen) = (Vec::new(), NullState::new());
        Ok(Box::new(GroupTotals { totals, seen }))
    }
}

#[derive(Debug, Default)]
struct Total {
    total: i256,
    count: usize,
    overflowed: bool,
}

impl Total {
    fn of_batch(&mut self, values: &ArrayRef) -> i256 {
        if let Some(longs) = values.as_primitive_opt::<Int64Type>() {
            return i256::from_i128(fold(longs, 0, |total, value| total + i128::from(value)));
        }
        let decimals = values.as_primitive::<Decimal128Type>();
        // Adding the halves apart needs no check, as no batch has 2^63 rows.
        let (high, low, least) = fold(decimals, (0, 0, 0), |(high, low, least), value| {
            (
                high + (value >> 64),
                low + i128::from(value as u64),
                value.min(least),
            )
        });
        self.overflowed |= least == OVERFLOWED;
        (i256::from_i128(high) << 64_u8).wrapping_add(i256::from_i128(low))
    }
}

fn fold<T: ArrowPrimitiveType, S>(
    values: &PrimitiveArray<T>,
    start: S,
    f: impl Fn(S, T::Native) -> S,
) -> S {
    match values.null_count() {
        0 => values.values().iter().copied().fold(start, f),
        _ => values.iter().flatten().fold(start, f),
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let batch = self.of_batch(&values[0]);
        self.total = self.total.wrapping_add(batch);
        self.count += values[0].len() - values[0].null_count();
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let batch = self.of_batch(&values[0]);
        self.total = self.total.wrapping_sub(batch);
        self.count -= values[0].len() - values[0].null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = if self.overflowed {
            OVERFLOWED
        } else {
            exact_total(self.total)
        };
        let total = (self.count > 0).then_some(total);
        Ok(ScalarValue::Decimal128(total, MAX_PRECISION, 0))
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

struct GroupTotals {
    totals: Vec<i128>,
    seen: NullState,
}

#[inline]
fn add(total: i128, value: i128) -> i128 {
    match total.checked_add(value) {
        Some(sum) if total != OVERFLOWED && value != OVERFLOWED => sum,
        _ => OVERFLOWED,
    }
}

impl GroupsAccumulator for GroupTotals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, 0);
        let (totals, seen) = (self.totals.as_mut_slice(), &mut self.seen);
        // Fewer than 2^64 rows of fewer than 64 bits cannot overflow.
        if let Some(longs) = values[0].as_primitive_opt::<Int64Type>() {
            seen.accumulate(groups, longs, filter, group_count, |group, value| {
                totals[group] += i128::from(value);
            });
            return Ok(());
        }
        let decimals = values[0].as_primitive::<Decimal128Type>();
        if decimals.precision() <= 18 {
            seen.accumulate(groups, decimals, filter, group_count, |group, value| {
                totals[group] = totals[group].wrapping_add(value);
            });
        } else {
            seen.accumulate(groups, decimals, filter, group_count, |group, value| {
                totals[group] = add(totals[group], value);
            });
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let totals = match values[0].as_primitive_opt::<Int64Type>() {
            Some(longs) => longs.unary(i128::from),
            None => values[0].as_primitive::<Decimal128Type>().clone(),
        };
        let totals = totals.with_data_type(TOTAL);
        Ok(vec![match filter {
            Some(filter) => {
                let kept = filter.values() & is_not_null(filter)?.values();
                nullif(&totals, &BooleanArray::new(!&kept, None))?
            }
            None => Arc::new(totals),
        }])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let totals = emit_to.take_needed(&mut self.totals);
        let totals = Decimal128Array::try_new(totals.into(), self.seen.build(emit_to))?;
        Ok(Arc::new(totals.with_data_type(TOTAL)))
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.seen.size()
    }
}

/// Spark adds up timestamps as their seconds since the epoch.
fn as_double(call: Call) -> Result<Call> {
    match call.type_of(0) == timestamp() {
        true => call.convert_at(0, &DOUBLE),
        false => call.cast(&[DOUBLE]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimals(values: Vec<Option<i128>>) -> ArrayRef {
        Arc::new(Decimal128Array::from(values).with_data_type(TOTAL))
    }

    #[test]
    fn an_overflow_survives_later_values_and_merging() {
        let (totals, seen) = (Vec::new(), NullState::new());
        let mut groups = GroupTotals { totals, seen };
        let big = 10_i128.pow(38) - 1;
        let values = decimals(vec![Some(big), Some(big), Some(big), Some(7)]);
        groups
            .update_batch(&[values], &[0, 0, 0, 1], None, 2)
            .unwrap();
        let state = groups.state(EmitTo::All).unwrap();
        assert_eq!(&state[0], &decimals(vec![Some(OVERFLOWED), Some(7)]));

        let mut total = Total::default();
        total.merge_batch(&state).unwrap();
        total.update_batch(&[decimals(vec![Some(big)])]).unwrap();
        let overflowed = ScalarValue::Decimal128(Some(OVERFLOWED), 38, 0);
        assert_eq!(total.evaluate().unwrap(), overflowed);
    }

    #[test]
    fn rows_passed_on_as_states_obey_the_filter() {
        let (totals, seen) = (Vec::new(), NullState::new());
        let values: ArrayRef = Arc::new(arrow::array::Int64Array::from(vec![
            Some(1),
            Some(2),
            Some(3),
            None,
        ]));
        let filter = BooleanArray::from(vec![Some(true), Some(false), None, Some(true)]);
        let state = GroupTotals { totals, seen }.convert_to_state(&[values], Some(&filter));
        assert_eq!(
            &state.unwrap()[0],
            &decimals(vec![Some(1), None, None, None])
        );
    }
}
