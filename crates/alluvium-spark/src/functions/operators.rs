//! Operators and casts in the form of functions.

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator};

use super::call::null_of;
use super::conditional::choose;
use super::{BIGINT, BINARY, BOOLEAN, Call, DATE, DOUBLE, Function, INT, STRING, scalar};
use crate::operators::arithmetic::{Arithmetic, Op, negative, positive};
use crate::operators::compare::compare;
use crate::operators::lambda::reusing;
use crate::operators::like::{LikeOptions, like};
use crate::types::{Arg, timestamp};

pub(super) const FUNCTIONS: &[Function] = &[
    // datafusion-spark gives NaN for a double and a divisor of 0, where Spark fails.
    scalar(&["mod"], 2..=2, |call| arithmetic(call, Op::Remainder)),
    scalar(&["try_add"], 2..=2, |call| arithmetic(call, Op::Add)),
    scalar(&["try_subtract"], 2..=2, |call| {
        arithmetic(call, Op::Subtract)
    }),
    scalar(&["try_multiply"], 2..=2, |call| {
        arithmetic(call, Op::Multiply)
    }),
    scalar(&["try_divide"], 2..=2, |call| arithmetic(call, Op::Divide)),
    scalar(&["try_mod"], 2..=2, |call| arithmetic(call, Op::Remainder)),
    // datafusion-spark takes no day-time interval, which is a `Duration` here.
    scalar(&["negative"], 1..=1, |mut call| {
        Ok(negative(call.take(0), call.zone())?.expr)
    }),
    scalar(&["positive"], 1..=1, |mut call| {
        Ok(positive(call.take(0), call.zone())?.expr)
    }),
    scalar(&["equal_null"], 2..=2, |mut call| {
        compare(
            call.take(0),
            Operator::IsNotDistinctFrom,
            call.take(1),
            call.zone(),
        )
    }),
    scalar(&["nullif"], 2..=2, |mut call| {
        let unless_equal = reusing(call.take(0), |value| {
            let is_equal = compare(value.clone(), Operator::Eq, call.take(1), call.zone())?;
            let chosen = choose(is_equal, null_of(&value.data_type)?, Some(value.expr));
            Ok(Arg::new(chosen, value.data_type))
        });
        Ok(unless_equal?.expr)
    }),
    // datafusion-spark's `like` and `ilike` accept the pattern `\a`, which Spark refuses.
    scalar(&["like"], 2..=2, |call| matches(call, false)),
    scalar(&["ilike"], 2..=2, |call| matches(call, true)),
    scalar(&["boolean"], 1..=1, |call| convert(call, BOOLEAN)),
    scalar(&["tinyint"], 1..=1, |call| convert(call, DataType::Int8)),
    scalar(&["smallint"], 1..=1, |call| convert(call, DataType::Int16)),
    scalar(&["int"], 1..=1, |call| convert(call, INT)),
    scalar(&["bigint"], 1..=1, |call| convert(call, BIGINT)),
    scalar(&["float"], 1..=1, |call| convert(call, DataType::Float32)),
    scalar(&["double"], 1..=1, |call| convert(call, DOUBLE)),
    scalar(&["decimal"], 1..=1, |call| {
        convert(call, DataType::Decimal128(10, 0))
    }),
    scalar(&["string"], 1..=1, |call| convert(call, STRING)),
    scalar(&["binary"], 1..=1, |call| convert(call, BINARY)),
    scalar(&["date"], 1..=1, |call| convert(call, DATE)),
    scalar(&["timestamp"], 1..=1, |call| convert(call, timestamp())),
];

fn arithmetic(mut call: Call, op: Op) -> Result<Expr> {
    let arithmetic = Arithmetic {
        lenient: call.is_try(),
        ..Arithmetic::new(op, call.zone())
    };
    Ok(arithmetic.plan(call.take(0), call.take(1))?.expr)
}

fn matches(mut call: Call, ignore_case: bool) -> Result<Expr> {
    let options = LikeOptions {
        negated: false,
        ignore_case,
        escape: '\\',
    };
    like(call.take(0), call.take(1), options, call.zone())
}

fn convert(call: Call, to: DataType) -> Result<Expr> {
    Ok(call.convert_at(0, &to)?.take(0).expr)
}
