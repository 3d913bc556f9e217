//! Evaluates a scan's filters on decoded rows.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::common::cast::as_boolean_array;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;

/// Below one surviving row in this many, a filter is evaluated on a copy of the survivors.
const FEW_SURVIVORS: usize = 16;

/// In sorted rows, a filter that lets one batch pass may well reject a later one.
const RESTING_BATCHES: usize = 7;

/// The filters for one row group.
pub(super) struct RowFilter {
    required: Vec<PhysicalExprRef>,
    /// Filters that a join or a sort applies anyway. Here they only save work, so one that lets
    /// most rows pass rests for a while. Each has the number of batches that it still skips.
    optional: Vec<(PhysicalExprRef, usize)>,
}

impl RowFilter {
    pub fn new(required: Vec<PhysicalExprRef>, optional: Vec<PhysicalExprRef>) -> Self {
        let optional = optional.into_iter().map(|filter| (filter, 0)).collect();
        Self { required, optional }
    }

    /// The rows of `batch` that are `wanted` and pass.
    pub fn apply(&mut self, batch: &RecordBatch, wanted: BooleanBuffer) -> Result<BooleanBuffer> {
        let mut required = self.required.iter();
        let mut survivors =
            required.try_fold(wanted, |survivors, filter| narrow(filter, batch, survivors))?;
        self.optional.retain_mut(|(filter, rest)| {
            if *rest > 0 {
                *rest -= 1;
                return true;
            }
            let before = survivors.count_set_bits();
            let Ok(passed) = narrow(filter, batch, survivors.clone()) else {
                return false;
            };
            survivors = passed;
            if before >= 64 && survivors.count_set_bits() > before / 2 {
                *rest = RESTING_BATCHES;
            }
            true
        });
        Ok(survivors)
    }
}

/// Only `survivors` can make `filter` fail: not deleted rows, nor those an earlier filter removed.
fn narrow(
    filter: &PhysicalExprRef,
    batch: &RecordBatch,
    survivors: BooleanBuffer,
) -> Result<BooleanBuffer> {
    let count = survivors.count_set_bits();
    if count == 0 {
        return Ok(survivors);
    }
    let on_survivors = || filter.evaluate_selection(batch, &BooleanArray::from(survivors.clone()));
    let results = match count < batch.num_rows() / FEW_SURVIVORS {
        true => on_survivors()?,
        false => filter.evaluate(batch).or_else(|_| on_survivors())?,
    };
    let results = results.into_array(batch.num_rows())?;
    let results = as_boolean_array(&results)?;
    let passed = &survivors & results.values();
    Ok(match arrow::array::Array::nulls(results) {
        Some(valid) => &passed & valid.inner(),
        None => passed,
    })
}
