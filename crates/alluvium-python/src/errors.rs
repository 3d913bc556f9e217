//! Errors as the exceptions of `alluvium.exceptions`.

use alluvium_error::{Class, Classified, Error, Kind, causes, class};
use datafusion::error::DataFusionError;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pub fn raised(error: impl Into<DataFusionError>) -> PyErr {
    let error = error.into();
    Python::attach(|py| exception(py, &error).unwrap_or_else(|failure| failure))
}

fn exception(py: Python, error: &DataFusionError) -> PyResult<PyErr> {
    let cause = causes(error).find_map(|cause| cause.downcast_ref::<PyErr>());
    let cause = cause.map(|cause| cause.clone_ref(py));
    // `KeyboardInterrupt` and `SystemExit` must not be caught as the failure of a statement.
    if let Some(exit) = cause
        .as_ref()
        .filter(|cause| !cause.is_instance_of::<PyException>(py))
    {
        return Ok(exit.clone_ref(py));
    }
    let (class, kind) = match error.class() {
        Some(class) => (class, class.kind()),
        None => (class::DATAFUSION_ERROR, kind_of(error)),
    };
    let arguments = (
        error.shown(),
        class.name(),
        format!("{kind:?}"),
        class.sqlstate(),
    );
    let exception = py
        .import("alluvium.exceptions")?
        .call_method1("_of_engine", arguments)?;
    let exception = PyErr::from_value(exception);
    exception.set_cause(py, cause);
    Ok(exception)
}

fn kind_of(error: &DataFusionError) -> Kind {
    use DataFusionError as E;
    match error.find_root() {
        E::Plan(_) | E::SQL(..) | E::SchemaError(..) | E::Configuration(_) => Kind::Statement,
        E::ArrowError(..) | E::Execution(_) => Kind::Data,
        E::NotImplemented(_) => Kind::Unsupported,
        E::ResourcesExhausted(_) => Kind::Limit,
        E::Internal(_) => Kind::Internal,
        _ => Kind::Environment,
    }
}

/// `error`, for an exception that Python raised. That becomes the `__cause__`.
pub fn after(cause: PyErr, error: impl FnOnce(&PyErr) -> Error) -> DataFusionError {
    error(&cause).caused_by(cause).into()
}

pub fn unsupported(what: impl std::fmt::Display) -> DataFusionError {
    alluvium_error::err!(UNSUPPORTED_FEATURE, "{what} is not supported").into()
}

#[pyfunction]
pub fn sqlstate(error_class: &str) -> &'static str {
    Class::named(error_class)
        .unwrap_or(class::INTERNAL_ERROR)
        .sqlstate()
}
