//! What the binder tells a streaming query about its columns of time.
//!
//! A plan does not show which column has a watermark, or which struct is a window. So the binder
//! notes that beside it, under the column's name, which no other column has.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::calendar::MICROS_PER_DAY;

#[derive(Debug, Clone)]
pub enum Timing {
    /// The column of a `WATERMARK`, with its delay in microseconds.
    Watermark(i64),
    /// A window that holds this time.
    Window(Expr),
    Session(Session),
}

/// A session window. The plan below it has a column for each of these names.
#[derive(Debug, Clone)]
pub struct Session {
    /// A struct of the other keys of `GROUP BY`.
    pub key: String,
    /// The row's time.
    pub since: String,
    /// The end of the gap after it.
    pub till: String,
}

#[derive(Debug, Clone, Default)]
pub struct Timings(Arc<Mutex<HashMap<String, Timing>>>);

impl Timings {
    pub(crate) fn note(&self, column: &Expr, timing: Timing) {
        if let Some(column) = column.try_as_col() {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            all.insert(column.name.clone(), timing);
        }
    }

    pub fn of(&self, column: &str) -> Option<Timing> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(column).cloned()
    }
}

/// If `expr` is a column's time plus a constant: that column, and the constant in microseconds. The
/// time of a window is its end. A day counts as 24 hours.
pub fn shifted_time(expr: &Expr) -> Option<(&Column, i64)> {
    let (time, sign, amount) = match expr {
        Expr::Column(column) => return Some((column, 0)),
        Expr::Alias(alias) => return shifted_time(&alias.expr),
        // `window_time` goes through a count of microseconds. A user's cast is a function of ours.
        Expr::Cast(cast)
            if matches!(
                cast.field.data_type(),
                DataType::Int64 | DataType::Timestamp(..)
            ) =>
        {
            return shifted_time(&cast.expr);
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Minus,
            right,
        }) => (left.as_ref(), -1, right.as_literal()?),
        Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice()) {
            ("get_field", [Expr::Column(window), name])
                if name.as_literal()?.try_as_str()? == Some("end") =>
            {
                return Some((window, 0));
            }
            ("checked_add", [time, amount]) => (time, 1, amount.as_literal()?),
            ("checked_subtract", [time, amount]) => (time, -1, amount.as_literal()?),
            _ => return None,
        },
        _ => return None,
    };
    let micros = match amount {
        ScalarValue::Int64(micros) => (*micros)?,
        interval => interval_micros(interval)?,
    };
    let (column, shift) = shifted_time(time)?;
    Some((column, shift.checked_add(micros.checked_mul(sign)?)?))
}

/// `None` for an interval with months, whose length varies, and for any other value.
fn interval_micros(interval: &ScalarValue) -> Option<i64> {
    match interval {
        ScalarValue::DurationMicrosecond(micros) => *micros,
        ScalarValue::IntervalMonthDayNano(Some(span)) if span.months == 0 => i64::from(span.days)
            .checked_mul(MICROS_PER_DAY)?
            .checked_add(span.nanoseconds / 1000),
        _ => None,
    }
}
