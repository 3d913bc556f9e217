//! The columns of a streaming query that the watermark speaks of.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use alluvium_spark::{Timing, Timings, shifted_time};
use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::{coalesce, get_field};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, lit,
};

use crate::state::{FOREVER, NO_WATERMARK};

/// A row is late once the watermark has reached its value in this column, plus `lag`.
#[derive(Clone)]
pub(super) struct EventTime {
    pub column: Column,
    /// In microseconds. It is above zero where an earlier step may hold rows back.
    pub lag: i64,
    /// The value of a window is its end.
    pub is_window: bool,
}

/// By the column's name.
pub(super) type EventTimes = HashMap<String, EventTime>;

impl EventTime {
    /// The column's value plus `offset`, as a number. A null gives `or_else`.
    pub fn plus(&self, offset: i64, or_else: i64) -> Expr {
        let column = Expr::Column(self.column.clone());
        let time = if self.is_window {
            get_field(column, "end")
        } else {
            column
        };
        coalesce(vec![
            cast(time, DataType::Int64) + lit(offset),
            lit(or_else),
        ])
    }

    /// The watermark from which a row is late. One without a time never is.
    pub fn deadline(time: Option<&Self>) -> Expr {
        time.map_or(lit(FOREVER), |time| time.plus(time.lag, FOREVER))
    }

    pub fn at(&self, column: Column) -> Self {
        Self {
            column,
            ..self.clone()
        }
    }

    /// The first of `columns` that is a window, or else the first that is an event time.
    pub fn among<'a>(
        times: &EventTimes,
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> Option<Self> {
        let found = columns
            .into_iter()
            .filter_map(|column| Some(times.get(&column.name)?.at(column.clone())));
        found.min_by_key(|time| !time.is_window)
    }
}

/// The event times of `node`, which holds no row back, given those of its `inputs`.
pub(super) fn passed_through(
    node: &LogicalPlan,
    inputs: &[&EventTimes],
    timings: &Timings,
) -> EventTimes {
    let time_at = |index: usize, column: Column| match node {
        LogicalPlan::Projection(projection) => {
            let data_type = node.schema().field(index).data_type();
            let is_window = matches!(data_type, DataType::Struct(_));
            let of = |value: &Expr| {
                let (source, shift) = shifted_time(value)?;
                inputs[0].get(&source.name)?.lag.checked_sub(shift)
            };
            let (value, timing) = (&projection.expr[index], timings.of(&column.name));
            let lag = match timing.filter(|_| !matches!(value, Expr::Column(_))) {
                Some(Timing::Watermark(_)) => 0,
                // A window ends at least a microsecond after its times.
                Some(Timing::Window(time)) => of(&time)?.saturating_sub(1).max(0),
                _ if is_window || matches!(data_type, DataType::Timestamp(..)) => of(value)?,
                _ => return None,
            };
            Some(EventTime {
                column,
                lag,
                is_window,
            })
        }
        LogicalPlan::Union(union) => {
            let sides = union.inputs.iter().zip(inputs);
            let all: Option<Vec<_>> = sides
                .map(|(side, times)| times.get(side.schema().field(index).name()))
                .collect();
            Some(all?.into_iter().max_by_key(|time| time.lag)?.at(column))
        }
        _ => Some(
            inputs
                .iter()
                .find_map(|times| times.get(&column.name))?
                .at(column),
        ),
    };
    let columns = node.schema().columns().into_iter().enumerate();
    columns
        .filter_map(|(index, column)| Some((column.name.clone(), time_at(index, column)?)))
        .collect()
}

/// One `WATERMARK` of a query. As a function, it passes its times on and notes the latest.
#[derive(Debug, Clone)]
pub(super) struct Clock {
    pub delay: i64,
    latest: Arc<AtomicI64>,
    signature: Signature,
}

impl Clock {
    pub fn new(delay: i64) -> Self {
        // As in Spark, a filter on other columns moves below it, and one on the time does not.
        let signature = Signature::any(1, Volatility::Volatile);
        Self {
            delay,
            latest: Arc::new(NO_WATERMARK.into()),
            signature,
        }
    }

    pub fn watching(&self, time: Expr) -> Expr {
        ScalarUDF::new_from_impl(self.clone()).call(vec![time])
    }

    pub fn latest(&self) -> Option<i64> {
        Some(self.latest.load(Ordering::Relaxed)).filter(|time| *time != NO_WATERMARK)
    }
}

impl PartialEq for Clock {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.latest, &other.latest)
    }
}

impl Eq for Clock {}

impl Hash for Clock {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.delay.hash(state);
    }
}

impl ScalarUDFImpl for Clock {
    fn name(&self) -> &str {
        "watermark"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = call.args[0].to_array(call.number_rows)?;
        if let Some(latest) = times
            .as_primitive_opt::<TimestampMicrosecondType>()
            .and_then(arrow::compute::max)
        {
            self.latest.fetch_max(latest, Ordering::Relaxed);
        }
        Ok(times.into())
    }
}
