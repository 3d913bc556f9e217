//! The aggregates that can be kept as running totals.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, cast, lit, when,
};

const WHOLE_NUMBER: DataType = DataType::Decimal256(76, 0);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Count,
    Sum,
    Mean,
    Extreme,
}

/// One aggregate call of the query, and how it is maintained.
#[derive(Clone)]
pub(super) struct Measure {
    kind: Kind,
    /// The aggregate that is stored, such as `sum(x)` for `avg(x)`. A count of the non-null values
    /// is always stored with it.
    total: AggregateFunction,
    /// Whether a deleted row can be subtracted exactly. Not so for `min`, `max` and sums of floats.
    pub is_reversible: bool,
}

fn with_function(call: &AggregateFunction, func: Arc<AggregateUDF>) -> AggregateFunction {
    AggregateFunction {
        func,
        params: call.params.clone(),
    }
}

impl Measure {
    pub fn name(&self) -> &str {
        if self.kind == Kind::Mean {
            "avg"
        } else {
            self.total.func.name()
        }
    }

    pub fn is_extreme(&self) -> bool {
        self.kind == Kind::Extreme
    }

    /// The two aggregates that are stored: the total, and the count of its values.
    pub fn calls(&self) -> [Expr; 2] {
        [self.total.clone(), with_function(&self.total, count_udaf())].map(Expr::AggregateFunction)
    }

    /// The aggregates that merge several of those.
    pub fn merged(&self, total: Expr, count: Expr) -> [Expr; 2] {
        match self.kind {
            Kind::Count => [sum(total), sum(count)],
            _ => [self.total.func.call(vec![total]), sum(count)],
        }
    }

    /// The value of the query's call.
    pub fn answer(&self, total: Expr, count: Expr) -> Result<Expr> {
        let has_values = count.clone().gt(lit(0_i64));
        match self.kind {
            Kind::Count => Ok(coalesce(vec![total, lit(0_i64)])),
            Kind::Extreme => Ok(total),
            Kind::Sum => when(has_values, total).end(),
            Kind::Mean => when(
                has_values,
                cast(total, DataType::Float64) / cast(count, DataType::Float64),
            )
            .end(),
        }
    }

    /// `None` if `call` needs all the rows of its group.
    pub fn of(call: &Expr, aggregate: &Aggregate) -> Option<Self> {
        let Expr::AggregateFunction(call) = call.clone().unalias() else {
            return None;
        };
        let (name, input) = (call.func.name().to_owned(), aggregate.input.as_ref());
        let result = Expr::AggregateFunction(call.clone())
            .get_type(input.schema())
            .ok()?;
        let (kind, total, is_reversible) = match (name.as_str(), call.params.args.as_slice()) {
            _ if call.params.distinct => return None,
            ("count", [_]) => (Kind::Count, call, true),
            ("sum", [_]) => (Kind::Sum, call, !result.is_floating()),
            ("min" | "max", [_]) => (Kind::Extreme, call, false),
            ("avg", [values]) if is_whole_number(values, input) => {
                let mut total = with_function(&call, sum_udaf());
                total.params.args = vec![cast(values.clone(), WHOLE_NUMBER)];
                (Kind::Mean, total, true)
            }
            ("avg", [_]) => (Kind::Mean, with_function(&call, sum_udaf()), false),
            _ => return None,
        };
        Some(Self {
            kind,
            total,
            is_reversible,
        })
    }
}

/// Whether `values` is a column that `input` casts from integers.
fn is_whole_number(values: &Expr, input: &LogicalPlan) -> bool {
    let (Expr::Column(column), LogicalPlan::Projection(projection)) = (values, input) else {
        return false;
    };
    let source = projection
        .schema
        .maybe_index_of_column(column)
        .map(|index| projection.expr[index].clone().unalias());
    matches!(source, Some(Expr::Cast(cast)) if cast.expr.get_type(projection.input.schema()).is_ok_and(|from| from.is_integer()))
}
