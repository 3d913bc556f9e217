//! The plan node that adds rows to a table's folder.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::layout::landing::{Landed, write_clustered};
use crate::scan::text::execute_guarded;
use crate::write::destination::Destination;
use crate::write::layout::Extra;
use crate::write::task::{outcome_properties, outcome_stream, run_all};
use crate::write::validate::check_input_types;
use crate::write::writer::{Leftovers, TableWriter, write_leftovers};
use crate::write::{RowCounts, WriteOutcome, WriteSpec};

/// Writes its input as data files, and emits a [`WriteOutcome`]. It commits nothing.
///
/// It drains all input partitions at once and has a single output partition, so that small inputs
/// end up in one file for each partition of the table.
#[derive(Debug, Clone)]
pub struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    spec: WriteSpec,
    /// The order that the statement gave its rows, which the files keep.
    ordering: Option<LexOrdering>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WriteExec {
    /// The columns of `input` have exactly the types of the table's Arrow schema.
    pub fn new(input: Arc<dyn ExecutionPlan>, spec: WriteSpec) -> Result<Self> {
        let columns = spec.table.schema().fields.iter();
        check_input_types(
            &input.schema(),
            columns.map(|c| c.data_type.to_arrow()).collect(),
        )?;
        let is_single = input.output_partitioning().partition_count() == 1;
        Ok(Self {
            ordering: input.output_ordering().filter(|_| is_single).cloned(),
            input,
            spec,
            properties: outcome_properties(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn spec(&self) -> &WriteSpec {
        &self.spec
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if !matches!(format, DisplayFormatType::TreeRender) {
            write!(f, "{}: ", self.name())?;
        }
        write!(f, "table={}", self.spec.root)
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "DeltaWriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let is_serial = self.ordering.is_some()
            || self.spec.files_per_partition.is_some()
            || self.spec.optimized;
        InputDistributionRequirements::new(vec![match is_serial {
            true => Distribution::SinglePartition,
            false => Distribution::UnspecifiedDistribution,
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.ordering.clone().map(Into::into)]
    }

    /// Columns encode in parallel anyway, and dealing out batches would spoil their locality.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.spec.apply_expressions(f)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = take_function_args(self.name(), children)?;
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Arc::new(Self {
            input,
            metrics,
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn execute(
        &self,
        _partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let destination = Destination::new(&self.spec, Extra::Nothing, &context, &self.metrics)?;
        let inputs = execute_guarded(&self.input, context)?;
        Ok(outcome_stream(&self.spec.root, async move {
            match write_all(&destination, inputs).await {
                Ok(inserted) => Ok(WriteOutcome {
                    actions: destination.keep(),
                    counts: RowCounts {
                        inserted,
                        ..RowCounts::default()
                    },
                }),
                Err(error) => {
                    destination.discard().await;
                    Err(error)
                }
            }
        }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

async fn write_all(
    destination: &Arc<Destination>,
    inputs: Vec<SendableRecordBatchStream>,
) -> Result<u64> {
    let mut inputs: Vec<_> = inputs.into_iter().map(StreamExt::boxed).collect();
    if destination.spec.clustering.is_some() {
        match write_clustered(destination, inputs).await? {
            Landed::Clustered(rows) => return Ok(rows),
            Landed::Unwritten(rows) => inputs = vec![rows],
        }
    }
    let count = inputs.len();
    let tasks = inputs
        .into_iter()
        .map(|input| drain(Arc::clone(destination), input, count));
    let (rows, leftovers): (Vec<u64>, _) =
        run_all(tasks.collect(), count).await?.into_iter().unzip();
    write_leftovers(destination, leftovers).await?;
    Ok(rows.iter().sum())
}

async fn drain(
    destination: Arc<Destination>,
    mut input: BoxStream<'static, Result<RecordBatch>>,
    writers: usize,
) -> Result<(u64, Leftovers)> {
    let mut writer = TableWriter::new(&destination, writers)?;
    let mut rows = 0;
    while let Some(batch) = input.try_next().await? {
        rows += batch.num_rows() as u64;
        writer.write(batch.columns().to_vec()).await?;
    }
    drop(input);
    Ok((rows, writer.finish().await?))
}
