//! The binder's own operators as DataFusion functions.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::types::Arg;

/// An operation on arguments whose types the binder has already settled.
pub(crate) trait Kernel: Debug + Eq + Hash + Send + Sync + 'static {
    const VOLATILITY: Volatility = Volatility::Immutable;

    /// The name in plans. It starts with `checked_` if some values make the kernel fail.
    fn name(&self) -> &str;

    /// Whether the result can be null when no argument is.
    fn makes_nulls(&self) -> bool {
        true
    }

    /// Whether a null argument always gives null.
    fn is_strict(&self) -> bool {
        true
    }

    /// Whether the result never decreases as the first argument grows, which lets scans prune.
    fn keeps_order(&self) -> bool {
        false
    }

    /// Each argument has a value for every row, or else a single one that holds for all rows.
    fn invoke(&self, args: &[ArrayRef], result: &DataType) -> Result<ArrayRef>;
}

/// Applies a kernel, at once if all arguments are literals.
pub(crate) fn apply<K: Kernel>(kernel: K, args: Vec<Expr>, result: DataType) -> Arg {
    if K::VOLATILITY == Volatility::Immutable
        && let Some(value) = fold(&kernel, &args, &result)
    {
        return Arg::new(Expr::Literal(value, None), result);
    }
    let function = ScalarUDF::new_from_impl(KernelFunction {
        kernel,
        result: result.clone(),
        signature: signature::<K>(),
    });
    Arg::new(function.call(args), result)
}

/// An error is left for run time, since the expression may sit in a branch that no row takes.
fn fold(kernel: &impl Kernel, args: &[Expr], result: &DataType) -> Option<ScalarValue> {
    let arrays = args.iter().map(|arg| arg.as_literal()?.to_array().ok());
    let array = kernel.invoke(&arrays.collect::<Option<Vec<_>>>()?, result);
    ScalarValue::try_from_array(&array.ok()?, 0).ok()
}

/// The number of rows that a kernel's arguments stand for.
pub(crate) fn row_count(args: &[ArrayRef]) -> usize {
    let mut lengths = args.iter().map(|arg| arg.len());
    lengths.find(|length| *length != 1).unwrap_or(1)
}

/// Gives a kernel's argument a value for each of `rows`.
pub(crate) fn broadcast(arg: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    if arg.len() == rows {
        return Ok(Arc::clone(arg));
    }
    ScalarValue::try_from_array(arg, 0)?.to_array_of_size(rows)
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct KernelFunction<K: Kernel> {
    pub kernel: K,
    #[serde(with = "crate::serde_forms::data_type")]
    result: DataType,
    #[serde(skip, default = "signature::<K>")]
    signature: Signature,
}

fn signature<K: Kernel>() -> Signature {
    Signature::variadic_any(K::VOLATILITY)
}

impl<K: Kernel> ScalarUDFImpl for KernelFunction<K> {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    /// The binder names all results. DataFusion asks for this at each level of each look at a
    /// type, so spelling out the arguments would take cubic time in the depth.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let spell = |arg: &Expr| {
            arg.try_as_col()
                .map_or_else(|| "_".to_owned(), Column::flat_name)
        };
        Ok(format!(
            "{}({})",
            self.name(),
            args.iter().map(spell).join(", ")
        ))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = self.kernel.makes_nulls() || args.arg_fields.iter().any(|f| f.is_nullable());
        Ok(Field::new(self.name(), self.result.clone(), nullable).into())
    }

    fn is_strict(&self) -> bool {
        self.kernel.is_strict()
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        let input = inputs.first().filter(|_| self.kernel.keeps_order());
        Ok(input.map_or(SortProperties::Unordered, |input| input.sort_properties))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // To see whether a filter drops nulls, the optimizer puts a VOID in place of a column.
        let has_void = call.args.iter().any(|arg| arg.data_type().is_null());
        if call.number_rows == 0 || (has_void && self.kernel.is_strict()) {
            return Ok(new_null_array(&self.result, call.number_rows).into());
        }
        let is_scalar = |arg: &ColumnarValue| matches!(arg, ColumnarValue::Scalar(_));
        let all_scalar = call.args.iter().all(is_scalar);
        let arrays = call.args.into_iter().map(|arg| arg.into_array(1));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let result = self.kernel.invoke(&arrays, &self.result)?;
        Ok(match all_scalar {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

/// The value of an expression that needs no row.
pub(crate) fn evaluate(expr: &Expr) -> Result<ScalarValue> {
    if let Some(value) = expr.as_literal() {
        return Ok(value.clone());
    }
    let (props, planning) = (ExecutionProps::new(), PhysicalPlanningContext::default());
    let physical = create_physical_expr(expr, &DFSchema::empty(), &props, &planning)?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    ScalarValue::try_from_array(&physical.evaluate(&row)?.into_array(1)?, 0)
}
