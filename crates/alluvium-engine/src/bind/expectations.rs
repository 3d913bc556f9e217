//! The expectations of a view. A view stores no rows, so they act in each query that reads it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvium_error::bail;
use alluvium_sql::{OnViolation, parse_expectation};
use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::Context;
use crate::errors;
use crate::session::Session;

/// `rows` under the expectation that `sql` defines.
pub(super) fn enforce(
    context: &Context,
    view: &str,
    sql: &str,
    rows: LogicalPlan,
) -> Result<LogicalPlan> {
    let rule = parse_expectation(sql)?;
    let holds = context
        .expr_binder()
        .condition(&rule.predicate.expr, rows.schema())?;
    let warned = match rule.on_violation {
        OnViolation::Drop => return alluvium_spark::filter(rows, holds),
        OnViolation::Quarantine => {
            return Err(errors::unsupported("ON VIOLATION QUARANTINE in a view"));
        }
        OnViolation::Warn => Some(Arc::clone(&context.session)),
        OnViolation::Fail => None,
    };
    let check = ScalarUDF::new_from_impl(Check {
        violation: format!(
            "expectation {} ({}) of the view {view} is violated",
            rule.name, rule.predicate.sql
        ),
        warned,
        has_warned: AtomicBool::new(false),
        signature: Signature::exact(vec![DataType::Boolean], Volatility::Stable),
    });
    alluvium_spark::filter(rows, check.call(vec![holds]))
}

/// A condition that keeps every row, but warns or fails if its argument is not true for one.
#[derive(Debug)]
struct Check {
    violation: String,
    /// The session to warn. Without one, a violation is an error.
    warned: Option<Arc<Session>>,
    has_warned: AtomicBool,
    signature: Signature,
}

impl PartialEq for Check {
    fn eq(&self, other: &Self) -> bool {
        self.violation == other.violation
    }
}

impl Eq for Check {}

impl Hash for Check {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.violation.hash(state);
    }
}

impl ScalarUDFImpl for Check {
    fn name(&self) -> &str {
        "checked_expectation"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let holds = call.args[0].to_array(call.number_rows)?;
        if holds
            .as_boolean_opt()
            .is_some_and(|holds| holds.true_count() < holds.len())
        {
            match &self.warned {
                None => bail!(EXPECTATION_VIOLATION, "the {}", self.violation),
                Some(_) if self.has_warned.swap(true, Ordering::Relaxed) => {}
                Some(session) => session.warn(format!("The {}", self.violation)),
            }
        }
        Ok(ScalarValue::from(true).into())
    }
}
