//! Rows on their way to Python: as Arrow's C stream, or as tuples.

use std::sync::Arc;

use alluvium_error::err;
use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};
use pyo3_arrow::ffi::to_schema_pycapsule;

use crate::errors::raised;
use crate::runtime::{Owned, Watch, wait_watching};
use crate::values::to_python;

#[derive(Clone)]
struct Shared {
    batches: Arc<tokio::sync::Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>>,
    watch: Watch,
}

/// One reading of a result.
#[pyclass(frozen, module = "alluvium._native")]
pub struct Batches {
    schema: SchemaRef,
    source: Source,
}

enum Source {
    /// These can be exported any number of times.
    Stored(Vec<RecordBatch>),
    Running(Owned<Shared>),
}

impl Batches {
    pub fn stored(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self {
            schema,
            source: Source::Stored(batches),
        }
    }

    pub fn in_memory(&self) -> Option<(SchemaRef, Vec<RecordBatch>)> {
        match &self.source {
            Source::Stored(batches) => Some((Arc::clone(&self.schema), batches.clone())),
            Source::Running(_) => None,
        }
    }

    pub fn running(
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        watch: Watch,
    ) -> Self {
        Self {
            schema,
            source: Source::Running(Owned::new(Shared {
                batches: Arc::new(Some(batches).into()),
                watch,
            })),
        }
    }
}

/// After a failure the rows do not just end, which would look as if they were complete.
fn next_of(py: Python, shared: &Owned<Shared>) -> PyResult<Option<RecordBatch>> {
    let Shared { batches, watch } = shared.get().map_err(raised)?.clone();
    wait_watching(py, Some(&watch), async move {
        let mut place = batches.lock().await;
        let mut batches = place.take().ok_or_else(|| {
            err!(
                CANCELLED,
                "the query has failed or was interrupted; run it again"
            )
        })?;
        let batch = batches.try_next().await?;
        *place = Some(if batch.is_some() {
            batches
        } else {
            futures::stream::empty().boxed()
        });
        Ok(batch)
    })
}

pub fn tuples<'py>(py: Python<'py>, batch: &RecordBatch) -> PyResult<Bound<'py, PyList>> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields());
    let columns = columns.map(|(column, field)| to_python(py, column, field.name()));
    let columns = columns.collect::<PyResult<Vec<_>>>()?;
    let rows = (0..batch.num_rows())
        .map(|row| PyTuple::new(py, columns.iter().map(|column| &column[row])));
    PyList::new(py, rows.collect::<PyResult<Vec<_>>>()?)
}

#[pymethods]
impl Batches {
    /// The rows of the next batch, or all that are stored. `None` at the end of a running query.
    fn next_rows<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        match &self.source {
            Source::Running(shared) => next_of(py, shared)?
                .map(|batch| tuples(py, &batch))
                .transpose(),
            Source::Stored(batches) => {
                let rows = PyList::empty(py);
                for batch in batches {
                    py.check_signals()?;
                    rows.call_method1("extend", (tuples(py, batch)?,))?;
                }
                Ok(Some(rows))
            }
        }
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, self.schema.as_ref())?)
    }

    /// The protocol lets a producer keep to its own schema.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches: Box<dyn Iterator<Item = _> + Send> = match &self.source {
            Source::Stored(batches) => Box::new(batches.clone().into_iter().map(Ok)),
            Source::Running(shared) => {
                let shared = Owned::new(shared.get().map_err(raised)?.clone());
                // The consumer may hold the GIL, which the query may need. Attaching lets `wait` release it.
                let next = move || {
                    Python::try_attach(|py| next_of(py, &shared).map_err(|error| error.to_string()))
                };
                let next =
                    move || next().unwrap_or_else(|| Err("Python is shutting down".to_owned()));
                // The message becomes a C string.
                let failure = |message: String| {
                    ArrowError::ExternalError(message.replace('\0', "\\0").into())
                };
                Box::new(std::iter::from_fn(move || {
                    next().map_err(failure).transpose()
                }))
            }
        };
        let reader = RecordBatchIterator::new(batches, Arc::clone(&self.schema));
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(reader)),
            c"arrow_array_stream",
        )
    }
}
