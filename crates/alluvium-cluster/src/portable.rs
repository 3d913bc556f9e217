//! Checking that a physical plan can be sent to a worker, and gives the same result there.

use std::sync::Arc;

use alluvium_exec::wire::{file_bytes, write_spec};
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, displayable};
use datafusion_distributed::{BroadcastExec, NetworkBoundaryExt};

use crate::codec::Codec;
use crate::subqueries;
use crate::subqueries::Subqueries;

/// In-memory batches are serialized into the plan, up to this total size.
const MAX_MEMORY_BYTES: usize = 64 << 20;

/// Refuses the nodes that are not known to be safe on a worker.
pub(crate) fn check_nodes(plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
    let check = |node: &Arc<dyn ExecutionPlan>| match is_known(node.as_ref()) {
        true => Ok(TreeNodeRecursion::Continue),
        false => not_impl_err!("this {} does not run on workers", node.name()),
    };
    plan.apply(check).map(drop)
}

/// Fails unless `plan` survives serialization. `datafusion-proto` silently drops some details, such
/// as a window's IGNORE NULLS, so the plan is encoded, decoded and compared with the original.
pub(crate) fn check(plan: &Arc<dyn ExecutionPlan>, context: &TaskContext) -> Result<()> {
    check_nodes(plan)?;
    let in_memory =
        super::placement::sum(plan, |node| memory_bytes(node).map(|bytes| bytes as u64));
    if in_memory > MAX_MEMORY_BYTES as u64 {
        return not_impl_err!("{in_memory} bytes of rows are too many to send");
    }
    let codec = Codec::default();
    let copy = codec.decode(&codec.encode(plan, Subqueries::Pending)?, context)?;
    let mut pairs = vec![(plan, &copy)];
    while let Some((node, copy)) = pairs.pop() {
        // The display text of a scan or a subquery holds numbers that change in a round trip, so it
        // is not compared.
        let has_text = !node.is::<DataSourceExec>() && !subqueries::are_read_by(node.as_ref());
        let outlines = (outline(node, has_text), outline(copy, has_text));
        if outlines.0 != outlines.1 {
            return not_impl_err!("{} would arrive as {}", outlines.0, outlines.1);
        }
        pairs.extend(node.children().into_iter().zip(copy.children()));
    }
    Ok(())
}

fn is_known(node: &dyn ExecutionPlan) -> bool {
    macro_rules! is_any {
        ($($kind:ty),*) => { $(node.is::<$kind>())||* };
    }
    // A network shuffle cannot preserve order.
    let repartition = node.downcast_ref::<RepartitionExec>();
    repartition.is_some_and(|node| !node.preserve_order())
        || file_bytes(node).is_some()
        || write_spec(node).is_some()
        || memory_bytes(node).is_some()
        // A `range` whose column was projected away would be decoded with that column again.
        || (node.is::<LazyMemoryExec>() && !node.schema().fields().is_empty())
        || node.is_network_boundary()
        || is_any!(
            AggregateExec,
            BoundedWindowAggExec,
            BroadcastExec,
            CoalescePartitionsExec,
            CooperativeExec,
            CrossJoinExec,
            EmptyExec,
            FilterExec,
            GlobalLimitExec,
            HashJoinExec,
            InterleaveExec,
            LocalLimitExec,
            NestedLoopJoinExec,
            PlaceholderRowExec,
            ProjectionExec,
            SortExec,
            SortMergeJoinExec,
            SortPreservingMergeExec,
            UnionExec,
            UnnestExec,
            WindowAggExec
        )
}

fn memory_bytes(node: &dyn ExecutionPlan) -> Option<usize> {
    let source = node.downcast_ref::<DataSourceExec>()?.data_source();
    let batches = source.downcast_ref::<MemorySourceConfig>()?.partitions();
    Some(
        batches
            .iter()
            .flatten()
            .map(get_record_batch_memory_size)
            .sum(),
    )
}

/// A description of a node by which to compare it with its decoded copy: display text, window
/// expressions, output types and partition count.
fn outline(node: &Arc<dyn ExecutionPlan>, has_text: bool) -> String {
    let schema = node.schema();
    let types: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| field.data_type())
        .collect();
    let partitions = node.output_partitioning().partition_count();
    let text = match has_text {
        true => displayable(node.as_ref()).one_line().to_string(),
        false => format!("{}: fetch={:?}", node.name(), node.fetch()),
    };
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    let windows = bounded.or_else(|| node.downcast_ref().map(WindowAggExec::window_expr));
    format!(
        "{} {windows:?}, giving {types:?} in {partitions} partitions",
        text.trim_end()
    )
}
