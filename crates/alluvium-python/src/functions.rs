//! Python functions that SQL calls, for each row or for each Arrow batch.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use alluvium_error::{bail, err};
use alluvium_spark::{is_built_in, plain_batch, plain_schema};
use alluvium_sql::ast;
use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3_arrow::PyArray;
use pyo3_arrow::input::AnyArray;

use crate::errors::after;
use crate::fitting::{arrow_type_of, fit};
use crate::values::{array_from_python, to_python};

#[derive(Debug, FromPyObject)]
#[pyo3(from_item_all)]
pub struct Definition {
    name: String,
    function: Py<PyAny>,
    /// Types in SQL. An argument without one keeps its own, and without the list any number will do.
    parameters: Option<Vec<Option<String>>>,
    return_type: String,
    takes_batches: bool,
    /// Whether a row with a null gives null, without a call.
    skips_nulls: bool,
    has_side_effects: bool,
}

#[derive(Debug)]
pub struct PythonFunction {
    definition: Definition,
    parameters: Vec<Option<DataType>>,
    return_type: DataType,
    signature: Signature,
}

impl PythonFunction {
    pub fn new(mut definition: Definition) -> Result<Self> {
        definition.name = definition.name.to_lowercase();
        if is_built_in(&ast::ObjectName::from(vec![ast::Ident::new(
            &definition.name,
        )])) {
            bail!(
                ROUTINE_ALREADY_EXISTS,
                "{} is a built-in function; choose another name",
                definition.name
            );
        }
        let volatility = if definition.has_side_effects {
            Volatility::Volatile
        } else {
            Volatility::Stable
        };
        let signature = match definition.parameters.as_deref() {
            Some([]) => Signature::nullary(volatility),
            Some(parameters) => Signature::any(parameters.len(), volatility),
            None => Signature::variadic_any(volatility),
        };
        let parameters = definition
            .parameters
            .iter()
            .flatten()
            .map(|sql| sql.as_deref().map(arrow_type_of).transpose());
        Ok(Self {
            parameters: parameters.collect::<Result<_>>()?,
            return_type: arrow_type_of(&definition.return_type)?,
            signature,
            definition,
        })
    }

    fn argument(&self, index: usize, values: ArrayRef) -> Result<ArrayRef> {
        if let Some(Some(data_type)) = self.parameters.get(index) {
            return fit(&values, data_type).map_err(|reason| {
                err!(
                    FAILED_EXECUTE_UDF,
                    "argument {} of {} {reason}",
                    index + 1,
                    self.name()
                )
                .into()
            });
        }
        let rows = RecordBatch::try_from_iter([("", values)])?;
        Ok(Arc::clone(
            plain_batch(&rows, &plain_schema(rows.schema_ref()))?.column(0),
        ))
    }

    fn call_for_rows(&self, py: Python, arguments: &[ArrayRef], rows: usize) -> PyResult<ArrayRef> {
        let columns = arguments
            .iter()
            .map(|values| to_python(py, values, self.name()))
            .collect::<PyResult<Vec<_>>>()?;
        let call = |row: usize| match self.definition.skips_nulls
            && columns.iter().any(|column| column[row].is_none())
        {
            true => Ok(py.None().into_bound(py)),
            false => self
                .definition
                .function
                .bind(py)
                .call1(PyTuple::new(py, columns.iter().map(|column| &column[row]))?),
        };
        array_from_python(
            &(0..rows).map(call).collect::<PyResult<Vec<_>>>()?,
            &self.return_type,
        )
    }

    fn call_for_batch(&self, py: Python, arguments: &[ArrayRef]) -> PyResult<ArrayRef> {
        let array = |values: &ArrayRef| {
            py.import("pyarrow")?
                .call_method1("array", (PyArray::from_array_ref(Arc::clone(values)),))
        };
        let arguments = PyTuple::new(
            py,
            arguments.iter().map(array).collect::<PyResult<Vec<_>>>()?,
        )?;
        let result: AnyArray = self
            .definition
            .function
            .bind(py)
            .call1(arguments)?
            .extract()?;
        let (chunks, field) = result.into_chunked_array()?.into_inner();
        match chunks.as_slice() {
            [] => Ok(arrow::array::new_empty_array(field.data_type())),
            chunks => concat(&chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>())
                .map_err(crate::errors::raised),
        }
    }
}

impl ScalarUDFImpl for PythonFunction {
    fn name(&self) -> &str {
        &self.definition.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.return_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (name, rows) = (self.name(), call.number_rows);
        let arguments = call
            .args
            .iter()
            .enumerate()
            .map(|(index, values)| self.argument(index, values.to_array(rows)?));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let run = |py: Python| {
            let values = match self.definition.takes_batches {
                true => self.call_for_batch(py, &arguments),
                false => self.call_for_rows(py, &arguments, rows),
            };
            values.map_err(|cause| {
                after(cause, |cause| {
                    err!(FAILED_EXECUTE_UDF, "{name} failed: {cause}")
                })
            })
        };
        // Other tasks go on while this one waits for the GIL, and the function may run SQL itself.
        let values = tokio::task::block_in_place(|| Python::try_attach(run));
        let values = values.ok_or_else(|| err!(CANCELLED, "Python is shutting down"))??;
        if values.len() != rows {
            bail!(
                FAILED_EXECUTE_UDF,
                "{name} gave {} values for {rows} rows",
                values.len()
            );
        }
        Ok(fit(&values, &self.return_type)
            .map_err(|reason| err!(FAILED_EXECUTE_UDF, "a result of {name} {reason}"))?
            .into())
    }
}

impl PartialEq for PythonFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for PythonFunction {}

impl Hash for PythonFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
