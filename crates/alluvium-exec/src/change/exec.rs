//! The plan node that deletes, updates and inserts rows.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::run::Run;
use super::{ChangeSpec, spread};
use crate::errors;
use crate::scan::text::execute_guarded;
use crate::write::task::{outcome_properties, outcome_stream};
use crate::write::validate::check_input_types;

/// Writes the files that a set of row changes calls for, and emits a
/// [`WriteOutcome`](crate::write::WriteOutcome). It commits nothing.
///
/// The input, in any order and partitioning, has the file id and the physical position of each
/// target row (null for an insert), its [`RowChange`](super::RowChange), and the carried columns.
#[derive(Debug)]
pub struct ChangeExec {
    input: Arc<dyn ExecutionPlan>,
    spec: ChangeSpec,
    /// Whether other tasks change other files for the same commit.
    pub(crate) is_share: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ChangeExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, mut spec: ChangeSpec) -> Result<Self> {
        spec.assigned.sort_unstable();
        spec.assigned.dedup();
        let columns = &spec.write.table.schema().fields;
        if !spec.carried.is_sorted_by(|a, b| a < b)
            || spec.carried.last() >= Some(&columns.len())
            || !spec
                .assigned
                .iter()
                .all(|column| spec.carried.contains(column))
        {
            return Err(errors::invalid_columns().into());
        }
        let address = [DataType::UInt32, DataType::Int64, DataType::UInt8];
        let carried = spec
            .carried
            .iter()
            .map(|&column| columns[column].data_type.to_arrow());
        check_input_types(
            &input.schema(),
            address.into_iter().chain(carried).collect(),
        )?;
        Ok(Self {
            input,
            spec,
            is_share: false,
            properties: outcome_properties(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn spec(&self) -> &ChangeSpec {
        &self.spec
    }

    /// The same change, for `tasks` that each take all rows of some files, in so many `partitions`.
    pub fn spread(&self, tasks: usize, partitions: usize) -> Result<Arc<dyn ExecutionPlan>> {
        let input = match self.spec.files.is_empty() {
            true => Arc::clone(&self.input),
            false => spread::by_file(Arc::clone(&self.input), tasks, partitions)?,
        };
        Ok(Arc::new(Self {
            is_share: true,
            ..Self::new(input, self.spec.clone())?
        }))
    }
}

impl DisplayAs for ChangeExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mode = if self.spec.deletion_vectors {
            "deletion_vectors"
        } else {
            "copy_on_write"
        };
        let (table, files) = (&self.spec.write.root, self.spec.files.len());
        match format {
            DisplayFormatType::TreeRender => write!(f, "table={table}\nmode={mode}\nfiles={files}"),
            _ => write!(
                f,
                "{}: table={table}, mode={mode}, files={files}",
                self.name()
            ),
        }
    }
}

impl ExecutionPlan for ChangeExec {
    fn name(&self) -> &str {
        "DeltaChangeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    /// The costly work comes after the input, and is spread over the cores regardless.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.spec.write.apply_expressions(f)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self {
            is_share: self.is_share,
            ..Self::new(input, self.spec.clone())?
        }))
    }

    fn execute(
        &self,
        _partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let run = Run::new(&self.spec, self.is_share, &context, &self.metrics)?;
        let inputs = execute_guarded(&self.input, context)?;
        Ok(outcome_stream(&self.spec.write.root, run.execute(inputs)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
