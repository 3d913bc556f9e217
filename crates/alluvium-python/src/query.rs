//! The result of a statement. It is a plan, which each reading runs.

use std::sync::Arc;

use alluvium_spark::{plain_batch, plain_schema, type_name};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::Column;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::prelude::DataFrame;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::ffi::to_schema_pycapsule;
use tokio::task::coop::consume_budget;

use crate::batches::Batches;
use crate::errors::raised;
use crate::expressions::Expression;
use crate::provider;
use crate::runtime::{Owned, Watch, wait, wait_watching};

/// How far each part of a query runs ahead of its reader.
const BATCHES_AHEAD: usize = 2;

#[pyclass(frozen, module = "alluvium._native")]
pub struct Query {
    rows: Owned<Rows>,
    watch: Watch,
    /// The rows that the statement has changed, or -1.
    #[pyo3(get)]
    pub affected_rows: i64,
    /// Whether the statement has run, and this is only its report.
    #[pyo3(get)]
    pub has_acted: bool,
}

/// A plan, and the layout in which its rows are handed out.
#[derive(Clone, Debug)]
pub struct Rows {
    frame: Arc<DataFrame>,
    pub schema: SchemaRef,
}

impl Rows {
    /// A plan may be wrong that a column has no nulls, and some readers rely on that.
    pub fn plain(frame: DataFrame) -> Self {
        let fields = frame.schema().fields().iter();
        let fields: Fields = fields
            .map(|field| Field::clone(field).with_nullable(true))
            .collect();
        Self::laid_out(frame, plain_schema(&Schema::new(fields)))
    }

    pub fn laid_out(frame: DataFrame, schema: SchemaRef) -> Self {
        Self {
            frame: Arc::new(frame),
            schema,
        }
    }

    fn frame(&self) -> DataFrame {
        DataFrame::clone(&self.frame)
    }

    pub fn narrowed(
        &self,
        columns: Option<&[usize]>,
        condition: Option<Expr>,
        limit: Option<usize>,
    ) -> Result<Self> {
        let (mut frame, mut schema) = (self.frame(), Arc::clone(&self.schema));
        if let Some(condition) = condition {
            frame = frame.filter(condition)?;
        }
        if let Some(columns) = columns {
            let column = |index: &usize| {
                Expr::Column(Column::from(self.frame.schema().qualified_field(*index)))
            };
            frame = frame.select(columns.iter().map(column))?;
            schema = Arc::new(schema.project(columns)?);
        }
        if limit.is_some() {
            frame = frame.limit(0, limit)?;
        }
        Ok(Self::laid_out(frame, schema))
    }

    pub fn column(&self, name: &str) -> Result<Column> {
        Ok(self
            .frame
            .schema()
            .qualified_field_with_unqualified_name(name)?
            .into())
    }

    async fn parts(&self, watch: &Watch) -> Result<Vec<SendableRecordBatchStream>> {
        let plan = self.frame.create_physical_plan().await?;
        watch.follow(&plan);
        execute_stream_partitioned(plan, Arc::new(self.frame.task_ctx()))
    }

    /// Each part runs and is converted in a task of its own, and the parts keep their order.
    async fn collect(self, watch: Watch) -> Result<Batches> {
        let gather = |mut part: SendableRecordBatchStream| {
            let schema = Arc::clone(&self.schema);
            let task = SpawnedTask::spawn(async move {
                let mut batches = Vec::<RecordBatch>::new();
                while let Some(batch) = part.try_next().await? {
                    batches.push(plain_batch(&batch, &schema)?);
                    // A stream that is always ready would never let a cancellation through.
                    consume_budget().await;
                }
                Ok(batches)
            });
            async {
                task.join_unwind()
                    .await
                    .map_err(alluvium_error::Error::from)? as Result<_>
            }
        };
        let parts = try_join_all(self.parts(&watch).await?.into_iter().map(gather)).await?;
        Ok(Batches::stored(self.schema, parts.concat()))
    }

    pub async fn stream(self) -> Result<SendableRecordBatchStream> {
        let parts = self.parts(&Watch::default()).await?;
        let mut batches = RecordBatchReceiverStream::builder(
            Arc::clone(&self.schema),
            BATCHES_AHEAD * parts.len().max(1),
        );
        for mut part in parts {
            let (sender, schema) = (batches.tx(), Arc::clone(&self.schema));
            batches.spawn(async move {
                while let Some(batch) = part.try_next().await?
                    && (batch.num_rows() == 0
                        || sender.send(Ok(plain_batch(&batch, &schema)?)).await.is_ok())
                {
                    consume_budget().await;
                }
                Ok(())
            });
        }
        Ok(batches.build())
    }
}

impl From<Rows> for Query {
    fn from(rows: Rows) -> Self {
        Self {
            rows: Owned::new(rows),
            watch: Watch::default(),
            affected_rows: -1,
            has_acted: false,
        }
    }
}

impl Query {
    pub fn report(rows: Rows, affected_rows: i64) -> Self {
        Self {
            affected_rows,
            has_acted: true,
            ..rows.into()
        }
    }

    pub fn watched_by(self, watch: &Watch) -> Self {
        Self {
            watch: watch.another(),
            ..self
        }
    }

    /// Runs it, and keeps no row.
    pub async fn drain(&self) -> Result<()> {
        let rows = self.rows.get()?.clone().stream().await?;
        rows.try_for_each(|_| std::future::ready(Ok(()))).await
    }

    pub fn plan(&self) -> PyResult<LogicalPlan> {
        Ok(self.rows()?.frame.logical_plan().clone())
    }

    fn rows(&self) -> PyResult<Rows> {
        self.rows.get().cloned().map_err(raised)
    }
}

/// A name, a type in SQL, and for a decimal its precision and scale.
type Description = (String, String, Option<u8>, Option<i8>);

#[pymethods]
impl Query {
    fn columns(&self) -> PyResult<Vec<Description>> {
        let describe = |field: &Arc<Field>| {
            let (precision, scale) = match *field.data_type() {
                DataType::Decimal128(precision, scale) => (Some(precision), Some(scale)),
                _ => (None, None),
            };
            (
                field.name().clone(),
                type_name(field.data_type()).to_string(),
                precision,
                scale,
            )
        };
        Ok(self.rows()?.schema.fields().iter().map(describe).collect())
    }

    /// Only these columns, of the first rows for which `condition` holds.
    #[pyo3(signature = (columns = None, condition = None, limit = None))]
    fn narrow(
        &self,
        py: Python,
        columns: Option<Vec<String>>,
        condition: Option<Expression>,
        limit: Option<usize>,
    ) -> PyResult<Self> {
        let (rows, watch) = (self.rows()?, self.watch.clone());
        wait(py, async move {
            let index = |name: &String| rows.frame.schema().index_of_column(&rows.column(name)?);
            let columns = columns
                .map(|names| names.iter().map(index).collect::<Result<Vec<_>>>())
                .transpose()?;
            let (state, plan) = rows.frame().into_parts();
            let condition = condition
                .map(|condition| condition.plan(&state, plan.schema()))
                .transpose()?;
            Ok(Self::from(rows.narrowed(columns.as_deref(), condition, limit)?).watched_by(&watch))
        })
    }

    fn count(&self, py: Python) -> PyResult<usize> {
        wait(py, self.rows()?.frame().count())
    }

    fn collect(&self, py: Python) -> PyResult<Batches> {
        let watch = self.watch.another();
        wait_watching(py, Some(&watch), self.rows()?.collect(watch.clone()))
    }

    fn stream(&self) -> PyResult<Batches> {
        let rows = self.rows()?;
        let schema = Arc::clone(&rows.schema);
        // Some consumers open a stream only for its schema, so nothing runs before it is read.
        Ok(Batches::running(
            schema,
            futures::stream::once(rows.stream()).try_flatten().boxed(),
            self.watch.another(),
        ))
    }

    fn provider<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        provider::export(py, self.rows()?)
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, self.rows()?.schema.as_ref())?)
    }
}
