//! `alluvium._native`, the engine of the Python package in `python/`.
//!
//! The package gives arguments and results the shapes that Python's users expect, and all else
//! happens here. `python/alluvium/_native.pyi` lists what the module has.

mod batches;
mod deltalake;
mod errors;
mod expressions;
mod fitting;
mod frames;
mod functions;
mod provider;
mod query;
mod runtime;
mod session;
mod statements;
mod values;

use std::ffi::OsString;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `alluvium` command, and returns its exit status.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| alluvium_cli::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<batches::Batches>()?;
    module.add_class::<query::Query>()?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(expressions::pyarrow_steps, module)?)?;
    module.add_function(wrap_pyfunction!(frames::frame_of_columns, module)?)?;
    module.add_function(wrap_pyfunction!(frames::frame_of_batches, module)?)?;
    module.add_function(wrap_pyfunction!(errors::sqlstate, module)?)?;
    module.add_function(wrap_pyfunction!(session::escape_variables, module)?)?;
    deltalake::add_to(module)
}
