//! The side of a comparison that has bounds: an input, or a non-decreasing function of one.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal, TryCastExpr};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use itertools::Itertools;

use crate::scan::inputs::slot_schema;

#[derive(Debug, Clone)]
pub(in crate::scan) struct Operand {
    pub slot: usize,
    /// Whether the input is a float, and so may hold a NaN outside its bounds.
    pub is_float: bool,
    /// Whether the operand is null only where the input is. (A null input always gives null.)
    pub keeps_validity: bool,
    /// Functions of one column, innermost first.
    steps: Vec<PhysicalExprRef>,
}

impl Operand {
    pub fn of(expr: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            let data_type = schema.fields().get(column.index())?.data_type();
            return (!data_type.is_nested()).then(|| Self {
                slot: column.index(),
                is_float: data_type.is_floating(),
                keeps_validity: true,
                steps: Vec::new(),
            });
        }
        let children = expr.children();
        let variable = children.iter().filter(|child| !child.is::<Literal>());
        let argument = variable.exactly_one().ok()?;
        let (from, to) = (
            argument.data_type(schema).ok()?,
            expr.data_type(schema).ok()?,
        );
        let never_decreases = match expr.downcast_ref::<ScalarFunctionExpr>() {
            Some(function) => !from.is_floating() && !to.is_floating() && ascends(function, &from),
            None => (expr.is::<CastExpr>() || expr.is::<TryCastExpr>()) && cast_ascends(&from, &to),
        };
        if !never_decreases {
            return None;
        }
        let step = of_first_column(expr).ok()?;
        let keeps_null = apply(&step, new_null_array(&from, 1)).ok()?.is_null(0);
        let mut operand = Self::of(argument, schema).filter(|_| keeps_null)?;
        let cast = expr.downcast_ref::<CastExpr>();
        operand.keeps_validity &= cast.is_some_and(|cast| !cast.cast_options().safe);
        operand.steps.push(step);
        Some(operand)
    }

    pub fn is_plain(&self) -> bool {
        self.steps.is_empty()
    }

    /// Turns a bound of the input into a bound of the operand.
    pub fn map(&self, bound: &ArrayRef) -> Result<ArrayRef> {
        let mut steps = self.steps.iter();
        steps.try_fold(Arc::clone(bound), |bound, step| apply(step, bound))
    }
}

/// `expr` with its one variable argument replaced by column 0.
fn of_first_column(expr: &PhysicalExprRef) -> Result<PhysicalExprRef> {
    let children = expr
        .children()
        .into_iter()
        .map(|child| match child.is::<Literal>() {
            true => Arc::clone(child),
            false => Arc::new(Column::new("#0", 0)),
        });
    Arc::clone(expr).with_new_children(children.collect())
}

fn apply(step: &PhysicalExprRef, values: ArrayRef) -> Result<ArrayRef> {
    let schema = slot_schema([values.data_type()].into_iter());
    let batch = RecordBatch::try_new(schema, vec![values])?;
    step.evaluate(&batch)?.into_array(batch.num_rows())
}

fn ascends(function: &ScalarFunctionExpr, input: &DataType) -> bool {
    let ascending = SortProperties::Ordered(SortOptions::default());
    let properties = function.args().iter().map(|argument| {
        if argument.is::<Literal>() {
            return argument.get_properties(&[]);
        }
        let unknown = ExprProperties::new_unknown();
        Ok(unknown
            .with_order(ascending)
            .with_range(Interval::make_unbounded(input)?))
    });
    let order = properties
        .collect::<Result<Vec<_>>>()
        .and_then(|properties| function.fun().output_ordering(&properties));
    order.is_ok_and(|order| order == ascending)
}

fn cast_ascends(from: &DataType, to: &DataType) -> bool {
    let is_exact_number = |data_type: &DataType| data_type.is_integer() || data_type.is_decimal();
    // In other zones the clock is set back once a year.
    let is_steady_time = |data_type: &DataType| match data_type {
        DataType::Timestamp(_, zone) => matches!(zone.as_deref(), None | Some("UTC" | "+00:00")),
        other => *other == DataType::Date32,
    };
    (is_exact_number(from) && to.is_numeric())
        || (from.is_floating() && *to == DataType::Float64)
        || (from.is_string() && to.is_string())
        || (is_steady_time(from) && is_steady_time(to))
}
