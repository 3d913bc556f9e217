//! Expressions in DataFusion's dialect, which is that of `deltalake`.

use std::sync::Arc;

use alluvium_error::err;
use chrono::Utc;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::errors::raised;
use crate::values::from_python;

/// From a string, or from a string and the values of its `$1`, `$2` and so on.
#[derive(Clone)]
pub struct Expression {
    text: String,
    values: Vec<ScalarValue>,
}

impl From<&str> for Expression {
    fn from(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            values: Vec::new(),
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Expression {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(text) = object.cast::<PyString>() {
            return Ok(text.to_str()?.into());
        }
        let (text, values): (String, Vec<Bound<PyAny>>) = object.extract()?;
        Ok(Self {
            text,
            values: values.iter().map(from_python).collect::<PyResult<_>>()?,
        })
    }
}

impl Expression {
    /// As it is written. Names keep their case, as in `deltalake`.
    pub fn parse(&self, state: &SessionState, columns: &DFSchema) -> Result<Expr> {
        let mut state = state.clone();
        state
            .config_mut()
            .options_mut()
            .sql_parser
            .enable_ident_normalization = false;
        let (parsed, _) = state
            .create_logical_expr(&self.text, columns)?
            .infer_placeholder_types(columns)?;
        let filled = parsed.transform(|expr| {
            let Expr::Placeholder(marker) = &expr else {
                return Ok(Transformed::no(expr));
            };
            let value = marker.id[1..]
                .parse::<usize>()
                .ok()
                .and_then(|number| self.values.get(number.checked_sub(1)?));
            let value =
                value.ok_or_else(|| err!(UNBOUND_SQL_PARAMETER, "{} has no value", marker.id))?;
            // A filter may spell a partition's value as the log does.
            Ok(Transformed::yes(lit(match &marker.field {
                Some(field) if value.data_type().is_string() => value.cast_to(field.data_type())?,
                _ => value.clone(),
            })))
        });
        Ok(filled.data()?.unalias())
    }

    /// With its casts spelled out, and its constants computed.
    pub fn plan(&self, state: &SessionState, columns: &DFSchema) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(columns.clone()))
            .with_config_options(Arc::clone(state.config_options()))
            .with_query_execution_start_time(Some(Utc::now()));
        let simplifier = ExprSimplifier::new(context.build());
        simplifier.simplify(simplifier.coerce(self.parse(state, columns)?, columns)?)
    }

    /// For the history and for messages.
    pub fn shown(&self) -> String {
        let values = self.values.iter().enumerate().rev();
        values.fold(self.text.clone(), |text, (index, value)| {
            text.replace(&format!("${}", index + 1), &format!("'{value}'"))
        })
    }
}

/// The steps of a pickled pyarrow expression. They are the metadata of an Arrow file, and pyarrow
/// itself shows only one for each key.
#[pyfunction]
pub fn pyarrow_steps(file: &[u8]) -> PyResult<Vec<(String, String)>> {
    let steps = || {
        let (rest, end) = file.split_last_chunk::<10>()?;
        let footer = rest.get(
            rest.len()
                .checked_sub(arrow::ipc::reader::read_footer_length(*end).ok()?)?..,
        )?;
        let steps = arrow::ipc::root_as_footer(footer)
            .ok()?
            .schema()?
            .custom_metadata()?;
        steps
            .iter()
            .map(|step| Some((step.key()?.to_owned(), step.value()?.to_owned())))
            .collect::<Option<_>>()
    };
    steps().ok_or_else(|| {
        raised(err!(
            INVALID_PYTHON_VALUE,
            "this is no expression of pyarrow"
        ))
    })
}
