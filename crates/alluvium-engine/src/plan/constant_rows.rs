//! A fast path for `INSERT ... VALUES` that skips the optimizers, which take longer than writing a
//! few rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use super::SparkDialect;
use super::sink::SinkNode;

/// The physical plan of a phase that writes only constants. Returns `None` for any other phase, and
/// on any error, so that the regular planner handles it.
pub(crate) fn plan(phase: &LogicalPlan, state: &SessionState) -> Option<Arc<dyn ExecutionPlan>> {
    // Only plans from Alluvium's binder can run without DataFusion's analyzer.
    if !SparkDialect::is_enabled(state.config_options()) {
        return None;
    }
    let LogicalPlan::Extension(root) = phase else {
        return None;
    };
    let sink = root.node.as_any().downcast_ref::<SinkNode>()?;
    let rows = evaluate(&sink.input, state)?;
    let source = MemorySourceConfig::try_new_exec(&[vec![rows.clone()]], rows.schema(), None);
    sink.to_physical(source.ok()?).ok()
}

fn evaluate(plan: &LogicalPlan, state: &SessionState) -> Option<RecordBatch> {
    let columns: Option<Vec<ArrayRef>> = match plan {
        LogicalPlan::SubqueryAlias(alias) => return evaluate(&alias.input, state),
        LogicalPlan::Values(rows) => {
            let column = |index: usize| {
                let values = rows
                    .values
                    .iter()
                    .map(|row| row[index].as_literal().cloned());
                ScalarValue::iter_to_array(values.collect::<Option<Vec<_>>>()?).ok()
            };
            (0..rows.schema.fields().len()).map(column).collect()
        }
        LogicalPlan::Projection(step) if !step.expr.iter().any(|expr| expr.is_volatile()) => {
            let rows = evaluate(&step.input, state)?;
            let columns = step.expr.iter().map(|expr| {
                let expr = state
                    .create_physical_expr(expr.clone(), step.input.schema())
                    .ok()?;
                expr.evaluate(&rows).ok()?.into_array(rows.num_rows()).ok()
            });
            columns.collect()
        }
        _ => None,
    };
    RecordBatch::try_new(Arc::clone(plan.schema().inner()), columns?).ok()
}
