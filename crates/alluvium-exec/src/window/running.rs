//! Keeps `BoundedWindowAggExec` from holding on to the strings of rows that it has passed on.
//!
//! It appends each batch to the rest of the last one, and so keeps every buffer of string views that
//! a partition has had. The columns that it does not read therefore go around it.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::StreamExt;
use parking_lot::Mutex;

use super::kernels::may_have_filter;
use super::kernels_of;
use crate::fed::{self, Plan};
use crate::streams::{batch_of, stream_of};

#[derive(Clone)]
pub struct RunningWindow {
    input: Plan,
    /// The planned node, reading the streams that it is fed.
    node: Plan,
    passed: Arc<[usize]>,
}

impl RunningWindow {
    /// `None` if `node` is no such window, has no strings that it only passes on, or has kernels.
    pub fn new(node: &Plan) -> Result<Option<Self>> {
        let window = node
            .downcast_ref()
            .filter(|window| !passed_strings(window).is_empty() && kernels_of(window).is_none());
        window.cloned().map(Self::of).transpose()
    }

    pub(super) fn of(window: BoundedWindowAggExec) -> Result<Self> {
        Ok(Self {
            input: Arc::clone(window.input()),
            passed: passed_strings(&window).into(),
            node: fed::detach(&(Arc::new(window) as Plan))?,
        })
    }

    pub fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    pub fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.run(
            self.input.execute(partition, Arc::clone(&context))?,
            partition,
            &context,
        )
    }

    /// The node gives its rows in the order in which they came.
    pub(super) fn run(
        &self,
        rows: SendableRecordBatchStream,
        partition: usize,
        context: &TaskContext,
    ) -> Result<SendableRecordBatchStream> {
        let waiting = Arc::<Mutex<VecDeque<RecordBatch>>>::default();
        let (passed, set_aside) = (Arc::clone(&self.passed), Arc::clone(&waiting));
        let blank_out = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            set_aside.lock().push_back(batch.project(&passed)?);
            let (schema, mut columns, rows) = batch.into_parts();
            if !passed.is_empty() {
                let blank = Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
                    "", rows,
                )));
                passed
                    .iter()
                    .for_each(|column| columns[*column] = Arc::clone(&blank) as _);
            }
            batch_of(&schema, columns, rows)
        };
        let passed = Arc::clone(&self.passed);
        let fill_in = move |batch: Result<RecordBatch>| {
            let (schema, mut columns, rows) = batch?.into_parts();
            let parts = take_first(&mut waiting.lock(), rows);
            if let Some(first) = parts.first() {
                let strings = concat_batches(first.schema_ref(), &parts)?;
                for (column, values) in passed.iter().zip(strings.columns()) {
                    columns[*column] = Arc::clone(values);
                }
            }
            batch_of(&schema, columns, rows)
        };
        let blanked = stream_of(&rows.schema(), rows.map(blank_out));
        let results = fed::run(&self.node, partition, vec![blanked], context)?;
        Ok(stream_of(&self.node.schema(), results.map(fill_in)))
    }
}

fn take_first(waiting: &mut VecDeque<RecordBatch>, mut rows: usize) -> Vec<RecordBatch> {
    let mut parts = Vec::new();
    while rows > 0
        && let Some(batch) = waiting.pop_front()
    {
        let taken = rows.min(batch.num_rows());
        if taken < batch.num_rows() {
            waiting.push_front(batch.slice(taken, batch.num_rows() - taken));
        }
        parts.push(batch.slice(0, taken));
        rows -= taken;
    }
    parts
}

/// The columns of string views that no function reads.
fn passed_strings(window: &BoundedWindowAggExec) -> Vec<usize> {
    let schema = window.input().schema();
    let is_view = |column: &usize| *schema.field(*column).data_type() == DataType::Utf8View;
    let mut passed: Vec<_> = (0..schema.fields().len()).filter(is_view).collect();
    for function in window.window_expr() {
        if passed.is_empty() || may_have_filter(function.as_ref()) {
            return Vec::new();
        }
        let all = function.all_expressions();
        let exprs = all
            .args
            .iter()
            .chain(&all.partition_by_exprs)
            .chain(&all.order_by_exprs);
        for read in exprs.flat_map(collect_columns) {
            passed.retain(|column| *column != read.index());
        }
    }
    passed
}
