//! A column of text files, read once more as another type.
//!
//! A load learns the type that it needs only after the files' columns are known. A SQL cast would
//! pass by `decimalSeparator`, `dateFormat`, `mode` and the like, so the reader converts instead.
//!
//! Under FAILFAST the scan does not stop at a value that fails to convert, since a `WHERE` or a
//! `CASE` above may leave that value out. It hands the fault up beside the value, and
//! [`checked_value`] raises it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StructArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Fields, UInt64Type};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};

use crate::errors;

/// By the prefix `checked_`, the planner knows to evaluate it only where its guards pass.
pub(crate) const CHECKED_VALUE: &str = "checked_value";
const VALUE: &str = "value";

#[derive(Debug, Clone)]
pub(crate) struct Conversion {
    /// The position of the column among the files' own.
    pub column: usize,
    /// The way from there to a field inside it, in JSON.
    pub members: Vec<String>,
    pub to: DataType,
    /// Whether a CSV value must convert without loss: `007` is then no INT.
    pub is_exact: bool,
    /// Whether the query may have a use for a record whose value does not convert, as with
    /// `try_cast`. Such a record is neither dropped nor rescued.
    pub is_tentative: bool,
}

/// What the scan yields for a conversion: the value, and the place and text of its fault.
pub(crate) fn outcome_fields(to: &DataType) -> Fields {
    Fields::from(vec![
        Field::new(VALUE, to.clone(), true),
        Field::new("file", DataType::Utf8, true),
        Field::new("line", DataType::UInt64, true),
        Field::new("fault", DataType::Utf8, true),
    ])
}

/// `faults` has a line and a message for each row, or is empty if no row has any.
pub(crate) fn outcomes(
    values: ArrayRef,
    url: &str,
    faults: &[Option<(u64, String)>],
) -> Result<ArrayRef> {
    let (fields, rows) = (outcome_fields(values.data_type()), values.len());
    let each = || faults.iter().map(Option::as_ref);
    let (files, lines, messages): (StringArray, UInt64Array, StringArray) = match faults {
        [] => (
            StringArray::new_null(rows),
            UInt64Array::new_null(rows),
            StringArray::new_null(rows),
        ),
        _ => (
            each().map(|fault| fault.map(|_| url)).collect(),
            each().map(|fault| Some(fault?.0)).collect(),
            each().map(|fault| Some(&fault?.1)).collect(),
        ),
    };
    let columns = vec![values, Arc::new(files), Arc::new(lines), Arc::new(messages)];
    Ok(Arc::new(StructArray::try_new(fields, columns, None)?))
}

/// The value of an outcome, which is null after a fault.
pub(crate) fn value_or_null(outcome: Expr) -> Expr {
    get_field(outcome, VALUE)
}

/// The value of an outcome, or its fault as an error.
pub(crate) fn checked_value(outcome: Expr, to: &DataType) -> Expr {
    let check = |args: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(args)?;
        let parts = arrays[0].as_struct().columns();
        let (files, lines) = (
            parts[1].as_string::<i32>(),
            parts[2].as_primitive::<UInt64Type>(),
        );
        if lines.null_count() < lines.len()
            && let Some(row) = (0..lines.len()).find(|row| lines.is_valid(*row))
        {
            let fault = parts[3].as_string::<i32>().value(row);
            return Err(errors::malformed(files.value(row), lines.value(row), fault).into());
        }
        Ok(ColumnarValue::Array(Arc::clone(&parts[0])))
    };
    create_udf(
        CHECKED_VALUE,
        vec![DataType::Struct(outcome_fields(to))],
        to.clone(),
        Volatility::Immutable,
        Arc::new(check),
    )
    .call(vec![outcome])
}
