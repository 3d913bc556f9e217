//! The nodes of this crate as they travel to a worker: plain JSON, beside a list of expressions
//! that the caller encodes.

#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use alluvium_error::Error;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use crate::change::{ChangeExec, ChangeSpec};
use crate::layout::{RewriteExec, RewriteSpec};
use crate::scan::wire::{Scan, ScanSpec};
use crate::write::WriteSpec;
use crate::{NextExpr, WriteExec};

#[derive(Serialize, Deserialize)]
enum Spec {
    Scan(ScanSpec),
    Write(WriteSpec),
    Change { spec: ChangeSpec, is_share: bool },
    Rewrite(RewriteSpec),
}

/// `None` if the node is not one of this crate's.
pub fn encode(node: &dyn ExecutionPlan) -> Result<Option<(Vec<u8>, Vec<PhysicalExprRef>)>> {
    let exprs = write_spec(node).map(WriteSpec::exprs).unwrap_or_default();
    let (spec, exprs) = if let Some(scan) = Scan::of(node) {
        let (spec, exprs) = scan.encode()?;
        (Spec::Scan(spec), exprs)
    } else if let Some(write) = node.downcast_ref::<WriteExec>() {
        (Spec::Write(write.spec().clone()), exprs)
    } else if let Some(change) = node.downcast_ref::<ChangeExec>() {
        let (spec, is_share) = (change.spec().clone(), change.is_share);
        (Spec::Change { spec, is_share }, exprs)
    } else if let Some(rewrite) = node.downcast_ref::<RewriteExec>() {
        (Spec::Rewrite(rewrite.spec().clone()), exprs)
    } else {
        return Ok(None);
    };
    Ok(Some((
        serde_json::to_vec(&spec).map_err(Error::from)?,
        exprs,
    )))
}

pub fn decode(
    json: &[u8],
    next: NextExpr,
    inputs: &[Arc<dyn ExecutionPlan>],
    context: &TaskContext,
) -> Result<Arc<dyn ExecutionPlan>> {
    let input = || take_function_args("a writing node", inputs).map(|[input]| Arc::clone(input));
    Ok(match serde_json::from_slice(json).map_err(Error::from)? {
        Spec::Scan(spec) => spec.decode(next, context)?,
        Spec::Write(mut spec) => {
            spec.restore_exprs(next)?;
            Arc::new(WriteExec::new(input()?, spec)?)
        }
        Spec::Change { mut spec, is_share } => {
            spec.write.restore_exprs(next)?;
            let mut change = ChangeExec::new(input()?, spec)?;
            change.is_share = is_share;
            Arc::new(change)
        }
        Spec::Rewrite(mut spec) => {
            spec.write.restore_exprs(next)?;
            Arc::new(RewriteExec::new(spec))
        }
    })
}

/// Where a node writes, if it is one that does.
pub fn write_spec(node: &dyn ExecutionPlan) -> Option<&WriteSpec> {
    (node.downcast_ref().map(WriteExec::spec))
        .or_else(|| Some(&node.downcast_ref::<ChangeExec>()?.spec().write))
        .or_else(|| Some(&node.downcast_ref::<RewriteExec>()?.spec().write))
}

/// The size of the files that a leaf of this crate reads.
pub fn file_bytes(node: &dyn ExecutionPlan) -> Option<u64> {
    let rewritten = || node.downcast_ref().map(RewriteExec::bytes);
    Scan::of(node).map(|scan| scan.bytes()).or_else(rewritten)
}

/// A leaf of this crate as one node for each task. Together they do what it does.
pub fn split(node: &dyn ExecutionPlan, tasks: usize) -> Option<Vec<Arc<dyn ExecutionPlan>>> {
    let rewrites = || Some(node.downcast_ref::<RewriteExec>()?.split(tasks));
    Scan::of(node)
        .map(|scan| scan.split(tasks))
        .or_else(rewrites)
}
