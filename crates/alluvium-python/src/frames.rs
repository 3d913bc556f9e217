//! Frames and streams of other libraries, which come through Arrow's C stream without a copy.

use std::sync::Arc;

use alluvium::front_end::rows_plan;
use alluvium_engine::table::scan;
use alluvium_error::err;
use arrow::array::{AsArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::datasource::MemTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3_arrow::input::AnyRecordBatch;

use crate::batches::Batches;
use crate::errors::{after, raised};
use crate::fitting::{arrow_type_of, fit};
use crate::query::Query;
use crate::values::{array_from_python, from_python};

/// Fewer rows stay in one part, and so in their order.
const ROWS_PER_PART: usize = 1 << 18;

/// A frame in memory can be read any number of times. Anything else is read once, as it is needed.
pub enum Frame {
    Stored(SchemaRef, Vec<RecordBatch>),
    Stream(Box<dyn RecordBatchReader + Send>),
    /// A result of the session that takes it.
    Plan(Box<LogicalPlan>),
}

fn failed(cause: ArrowError) -> DataFusionError {
    err!(FRAME_NOT_READABLE, "the stream of rows failed: {cause}").into()
}

impl<'py> FromPyObject<'_, 'py> for Frame {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(query) = object.cast::<Query>() {
            return Ok(Self::Plan(Box::new(query.get().plan()?)));
        }
        if let Ok(batches) = object.cast::<Batches>()
            && let Some((schema, batches)) = batches.get().in_memory()
        {
            return Ok(Self::Stored(schema, batches));
        }
        let reader = object
            .extract::<AnyRecordBatch>()
            .and_then(AnyRecordBatch::into_reader);
        let reader = reader.map_err(|cause| {
            raised(after(cause, |cause| {
                err!(FRAME_NOT_READABLE, "the rows cannot be read: {cause}")
            }))
        })?;
        if !object.hasattr("__len__")? {
            return Ok(Self::Stream(reader));
        }
        let schema = reader.schema();
        let batches = object.py().detach(|| reader.collect::<Result<_, _>>());
        Ok(Self::Stored(
            schema,
            batches.map_err(failed).map_err(raised)?,
        ))
    }
}

impl Frame {
    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::Stored(schema, _) => Arc::clone(schema),
            Self::Stream(reader) => reader.schema(),
            Self::Plan(plan) => Arc::clone(plan.schema().inner()),
        }
    }

    /// The rows, in their own types.
    pub fn into_plan(self, cores: usize) -> Result<LogicalPlan> {
        let schema = self.schema();
        alluvium_engine::table::check_distinct(
            schema.fields().iter().map(|field| field.name().as_str()),
        )?;
        match self {
            Self::Stored(_, batches) => scan(
                "frame".to_owned(),
                Arc::new(MemTable::try_new(schema, in_parts(batches, cores))?),
            )?
            .build(),
            Self::Plan(plan) => Ok(*plan),
            Self::Stream(reader) => {
                // The reader may call Python, and so wait for the GIL.
                let batches = stream::try_unfold(reader, async |mut reader| {
                    let read = tokio::task::spawn_blocking(move || (reader.next(), reader));
                    let (batch, reader) = read.await.map_err(alluvium_error::Error::from)?;
                    Ok(batch
                        .transpose()
                        .map_err(failed)?
                        .map(|batch| (batch, reader)))
                });
                let batches: SendableRecordBatchStream =
                    Box::pin(RecordBatchStreamAdapter::new(schema, batches));
                rows_plan(batches.into())
            }
        }
    }
}

/// Cuts the rows into consecutive parts of equal length.
fn in_parts(batches: Vec<RecordBatch>, cores: usize) -> Vec<Vec<RecordBatch>> {
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let count = (rows / ROWS_PER_PART).clamp(1, cores);
    let (length, mut parts, mut placed) = (rows.div_ceil(count), vec![Vec::new(); count], 0);
    for mut batch in batches {
        while batch.num_rows() > 0 {
            let taken = batch.num_rows().min(length - placed % length);
            parts[placed / length].push(batch.slice(0, taken));
            batch = batch.slice(taken, batch.num_rows() - taken);
            placed += taken;
        }
    }
    parts
}

/// For rows of Python, and for a pandas frame where pyarrow is missing.
/// Each column has a name, a type in SQL unless its
/// values tell it, and a list of them.
#[pyfunction]
pub fn frame_of_columns(
    columns: Vec<(String, Option<String>, Bound<PyList>)>,
) -> PyResult<Batches> {
    let column = |(name, sql_type, values): &(String, Option<String>, Bound<PyList>)| {
        let convert = || match sql_type {
            Some(sql) => {
                let data_type = arrow_type_of(sql).map_err(raised)?;
                let values = array_from_python(&Vec::from_iter(values), &data_type)?;
                fit(&values, &data_type)
                    .map_err(|reason| PyValueError::new_err(format!("a value {reason}")))
            }
            None => Ok(from_python(values)?
                .to_array()
                .map_err(raised)?
                .as_list::<i32>()
                .value(0)),
        };
        let misfit = |cause| {
            raised(after(cause, |cause| {
                err!(
                    FRAME_VALUE_MISFIT,
                    "the column `{name}` cannot be used: {cause}"
                )
            }))
        };
        Ok((name.clone(), convert().map_err(misfit)?))
    };
    let rows =
        RecordBatch::try_from_iter(columns.iter().map(column).collect::<PyResult<Vec<_>>>()?)
            .map_err(raised)?;
    Ok(Batches::stored(rows.schema(), vec![rows]))
}

#[pyfunction]
pub fn frame_of_batches(batches: Vec<pyo3_arrow::PyRecordBatch>) -> PyResult<Batches> {
    let batches = Vec::from_iter(
        batches
            .into_iter()
            .map(pyo3_arrow::PyRecordBatch::into_inner),
    );
    match batches.first().map(RecordBatch::schema) {
        Some(schema)
            if batches
                .iter()
                .all(|batch| batch.schema_ref().fields() == schema.fields()) =>
        {
            Ok(Batches::stored(schema, batches))
        }
        _ => Err(raised(err!(
            FRAME_NOT_READABLE,
            "the batches do not all have the same columns"
        ))),
    }
}
