//! A command as a leaf of a plan. Side effects begin only when its stream is polled.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::stream;

use super::driver::Phases;
use super::{Command, Driver};
use crate::plan::compare_by_identity;

impl dyn Command {
    /// The command at the root of `plan`, or `None` if the plan is not a command.
    pub fn of(plan: &LogicalPlan) -> Option<&dyn Command> {
        let LogicalPlan::Extension(extension) = plan else {
            return None;
        };
        let node = extension.node.as_any().downcast_ref::<CommandNode>()?;
        Some(node.command.as_ref())
    }
}

pub fn command_plan(command: impl Command + 'static) -> Result<LogicalPlan> {
    let node = CommandNode {
        schema: Arc::new(DFSchema::try_from(command.result_schema())?),
        command: Arc::new(command),
    };
    Ok(LogicalPlan::Extension(Extension {
        node: Arc::new(node),
    }))
}

#[derive(Clone)]
pub(crate) struct CommandNode {
    pub command: Arc<dyn Command>,
    pub schema: DFSchemaRef,
}

compare_by_identity!(CommandNode, command);

impl fmt::Debug for CommandNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_for_explain(f)
    }
}

impl UserDefinedLogicalNodeCore for CommandNode {
    fn name(&self) -> &str {
        "DeltaCommand"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DeltaCommand: {}", self.command)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

#[derive(Debug)]
pub(crate) struct CommandExec {
    node: CommandNode,
    state: Arc<SessionState>,
    phases: Arc<Phases>,
    properties: Arc<PlanProperties>,
}

impl CommandExec {
    pub fn new(
        node: CommandNode,
        state: Arc<SessionState>,
        shown_phases: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Self {
        let phases = Arc::new(Phases::default());
        shown_phases.into_iter().for_each(|plan| phases.push(plan));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(node.schema.inner())),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            node,
            state,
            phases,
            properties: Arc::new(properties),
        }
    }
}

impl DisplayAs for CommandExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.node.command),
            _ => write!(f, "{}: {}", self.name(), self.node.command),
        }
    }
}

impl ExecutionPlan for CommandExec {
    fn name(&self) -> &str {
        "DeltaCommandExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.phases.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.phases.iter().map(|_| false).collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = Arc::clone(&self.state);
        Ok(Arc::new(Self::new(self.node.clone(), state, children)))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let driver = Driver::new(Arc::clone(&self.state), task, Arc::clone(&self.phases))?;
        let (command, schema) = (Arc::clone(&self.node.command), self.schema());
        let result = stream::once(async move {
            let prepare = async {
                if let Some(table) = command.target().filter(|_| command.writes()) {
                    let warehouse = &driver.session.warehouse;
                    warehouse.prepare_commit(table.log.location()).await;
                }
            };
            let ((), columns) = futures::join!(prepare, driver.run(command.as_ref()));
            let columns = columns?;
            if columns.is_empty() {
                return Ok(RecordBatch::new_empty(schema));
            }
            Ok(RecordBatch::try_new(schema, columns)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            result,
        )))
    }
}
