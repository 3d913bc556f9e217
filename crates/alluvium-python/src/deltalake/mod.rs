//! The calls of `deltalake`'s API, as Alluvium's statements and commands.
//!
//! `deltalake` differs from SQL in three ways, which this module supplies: a handle stays at one
//! version, expressions are in DataFusion's dialect, and values are cast by Arrow's rules.

mod alter;
mod call;
mod change;
mod files;
mod maintain;
mod read;
mod schema;
mod spark_text;
mod table;
mod write;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    macro_rules! add {
        ($($function:path),+) => { $(module.add_function(wrap_pyfunction!($function, module)?)?;)+ };
    }
    add!(alter::alter, change::delete, change::update, change::merge);
    add!(
        files::active_files,
        files::add_actions,
        files::deletion_vectors
    );
    add!(
        maintain::convert,
        maintain::generate,
        maintain::optimize,
        maintain::repair,
        maintain::restore,
        maintain::vacuum
    );
    add!(
        read::changes,
        read::query_tables,
        read::rows,
        schema::arrow_field,
        schema::delta_field
    );
    add!(table::store_setting, write::create, write::write);
    module.add_class::<table::Table>()
}
