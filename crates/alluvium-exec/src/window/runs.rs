//! Finds where the keys of sorted rows change, across batches.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, partition};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;

pub(super) struct Runs {
    keys: Vec<PhysicalExprRef>,
    /// The keys of the last row so far.
    last: Option<Vec<ArrayRef>>,
}

impl Runs {
    pub fn new(keys: Vec<PhysicalExprRef>) -> Self {
        Self { keys, last: None }
    }

    /// The rows of the next batch whose keys differ from those of the row before.
    pub fn starts(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        if self.keys.is_empty() || batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        let row = |index| keys.iter().map(move |key| key.slice(index, 1));
        let continues = match self.last.replace(row(batch.num_rows() - 1).collect()) {
            Some(before) => {
                let pairs = before.iter().zip(row(0)).map(|(a, b)| concat(&[a, &b]));
                partition(&pairs.collect::<Result<Vec<_>, _>>()?)?.len() == 1
            }
            None => true,
        };
        let runs = partition(&keys)?.ranges().into_iter();
        Ok(runs
            .skip(usize::from(continues))
            .map(|run| run.start)
            .collect())
    }
}
