//! Single values, between Python and Arrow. No other package is needed for them.

mod from_python;
mod to_python;

pub use self::from_python::{array_from_python, from_python};
pub use self::to_python::to_python;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

fn decimal_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    DECIMAL.import(py, "decimal", "Decimal")
}
