//! The aggregates that a window can compute over frames without an accumulator.

use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::adapted::inner_of;
use super::sum::ExactSum;

/// An aggregate of one argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Count,
    /// Of `Int64` or unscaled `Decimal128` values. See [`exact_total`](super::exact_total).
    ExactSum,
    /// Of `Float64` values.
    FloatSum,
    FloatMean,
    Min,
    Max,
    First {
        skips_nulls: bool,
    },
    Last {
        skips_nulls: bool,
    },
}

pub fn fold_of(call: &AggregateFunctionExpr) -> Option<Fold> {
    if call.is_distinct() || call.expressions().len() != 1 || !call.order_bys().is_empty() {
        return None;
    }
    // DataFusion orders floats and nested values in its own way, and the binder does not use it for them.
    let is_plain = !call.field().data_type().is_nested() && !call.field().data_type().is_floating();
    match (inner_of(call.fun()), call.fun()) {
        (Some(inner), _) => of_adapted(inner, call.ignore_nulls()),
        (_, own) if *own == *count_udaf() => Some(Fold::Count),
        (_, own) if *own == *min_udaf() && is_plain => Some(Fold::Min),
        (_, own) if *own == *max_udaf() && is_plain => Some(Fold::Max),
        _ => None,
    }
}

pub(super) fn of_adapted(inner: &AggregateUDF, skips_nulls: bool) -> Option<Fold> {
    match inner {
        _ if inner.inner().downcast_ref::<ExactSum>().is_some() => Some(Fold::ExactSum),
        _ if *inner == *sum_udaf() => Some(Fold::FloatSum),
        _ if *inner == *avg_udaf() => Some(Fold::FloatMean),
        _ if *inner == *first_value_udaf() => Some(Fold::First { skips_nulls }),
        _ if *inner == *last_value_udaf() => Some(Fold::Last { skips_nulls }),
        _ => None,
    }
}
