//! The logical node at the end of a phase that writes files.

use std::fmt;
use std::sync::Arc;

use alluvium_exec::WriteExec;
use alluvium_exec::change::{ChangeExec, ChangeSpec};
use alluvium_exec::write::{WriteOutcome, WriteSpec};
use datafusion::common::{DFSchema, DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::compare_by_identity;

#[derive(Debug)]
pub enum Sink {
    /// Writes the input rows to new data files.
    Write(WriteSpec),
    /// Changes existing files. Each input row has a row address (file and row index), the kind of
    /// change, and the new values.
    Change(ChangeSpec),
}

impl Sink {
    pub fn over(self, input: LogicalPlan) -> Result<LogicalPlan> {
        let node = SinkNode {
            sink: Arc::new(self),
            input,
            schema: Arc::new(DFSchema::try_from(WriteOutcome::schema())?),
        };
        Ok(LogicalPlan::Extension(Extension {
            node: Arc::new(node),
        }))
    }
}

#[derive(Debug)]
pub(crate) struct SinkNode {
    sink: Arc<Sink>,
    pub input: LogicalPlan,
    schema: DFSchemaRef,
}

compare_by_identity!(SinkNode, sink);

impl SinkNode {
    pub fn to_physical(&self, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(match self.sink.as_ref() {
            Sink::Write(spec) => Arc::new(WriteExec::new(input, spec.clone())?),
            Sink::Change(spec) => Arc::new(ChangeExec::new(input, spec.clone())?),
        })
    }
}

impl UserDefinedLogicalNodeCore for SinkNode {
    fn name(&self) -> &str {
        match self.sink.as_ref() {
            Sink::Write(_) => "DeltaWrite",
            Sink::Change(_) => "DeltaChange",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = (inputs.into_iter().exactly_one())
            .map_err(|_| internal_datafusion_err!("{} takes one input", self.name()))?;
        Ok(Self {
            sink: Arc::clone(&self.sink),
            input,
            schema: Arc::clone(&self.schema),
        })
    }
}
