//! A cautious guess, from statistics, of whether the values that a plan reads fit in memory.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};

/// What a value takes in a set or a list, with the copies that are made to merge those.
const BYTES_PER_NUMBER: usize = 128;
const BYTES_PER_OTHER_VALUE: usize = 1024;
/// The same for each byte of a compressed file.
const BYTES_PER_STORED_BYTE: usize = 4;
/// How many rows a generator, or a join without keys, is taken to make of each.
const MULTIPLIED: usize = 10_000;

/// Whether a few values of each row that `plan` reads may be more than the pool can hold.
pub(crate) fn may_exceed_memory(
    plan: &Arc<dyn ExecutionPlan>,
    state: &SessionState,
) -> Result<bool> {
    let MemoryLimit::Finite(limit) = state.runtime_env().memory_pool.memory_limit() else {
        return Ok(false);
    };
    let (statistics, mut total, mut factor) = (StatisticsContext::new(), 0_usize, 1);
    let value_bytes = match plan.exists(has_distinct_text)? {
        true => BYTES_PER_OTHER_VALUE,
        false => BYTES_PER_NUMBER,
    };
    plan.apply(|node| {
        if node.is::<UnnestExec>() || node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>()
        {
            factor = MULTIPLIED;
        } else if node.children().is_empty() {
            let known = statistics.compute(node.as_ref(), &StatisticsArgs::new())?;
            let by_rows = known
                .num_rows
                .get_value()
                .map(|rows| rows.saturating_mul(value_bytes));
            let by_files =
                file_bytes(node).map(|bytes| bytes.saturating_mul(BYTES_PER_STORED_BYTE));
            total = total.saturating_add(by_rows.max(by_files).unwrap_or(usize::MAX));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(total.saturating_mul(factor) > limit)
}

/// Whether `node` gathers distinct values of no fixed size.
fn has_distinct_text(node: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    let Some(groups) = node.downcast_ref::<AggregateExec>() else {
        return Ok(false);
    };
    let distinct = groups.aggr_expr().iter().filter(|call| call.is_distinct());
    let mut types = distinct
        .flat_map(|call| call.expressions())
        .map(|value| value.data_type(&groups.input_schema()));
    Ok(types.any(|data_type| !data_type.is_ok_and(|t| t.is_primitive())))
}

fn file_bytes(node: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    let source = node.downcast_ref::<DataSourceExec>()?.data_source();
    let groups = &source.downcast_ref::<FileScanConfig>()?.file_groups;
    let files = groups.iter().flat_map(|group| group.iter());
    Some(
        files
            .map(|file| file.effective_size() as usize)
            .fold(0, usize::saturating_add),
    )
}
