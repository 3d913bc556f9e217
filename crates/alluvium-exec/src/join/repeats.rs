//! Thins out the side of a semi, anti or mark join in which rows are only looked up.
//!
//! DataFusion visits every pair of matching rows, though one match decides. A key with a million
//! rows on each side would take a million million steps.

use std::collections::HashSet;

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use futures::StreamExt;

use super::Rows;
use crate::streams::stream_of;

/// One row in this many is sampled, so that short runs of one key do not count as frequent.
const SAMPLE_STEP: usize = 32;
/// A batch is thinned out if its sample has this many repeats.
const SAMPLED_REPEATS: usize = 4;
/// The rows that were seen are forgotten at this size. Frequent ones are soon seen again.
const SEEN_BYTES: usize = 4 << 20;

/// `rows`, with at least one copy of each, and few more of those that are frequent.
pub(super) fn without_frequent_repeats(rows: Rows) -> Result<Rows> {
    let schema = rows.schema();
    // Grouping takes 0.0 and -0.0 for one value, which a join's filter may not.
    let is_plain = |t: &DataType| {
        (t.is_primitive() && !t.is_floating()) || t.is_string() || *t == DataType::Boolean
    };
    let fields = schema.fields();
    if fields.is_empty() || !fields.iter().all(|field| is_plain(field.data_type())) {
        return Ok(rows);
    }
    let mut seen: Option<Box<dyn GroupValues>> = None;
    let (own_schema, mut groups) = (rows.schema(), Vec::new());
    let thinned = rows.map(move |batch| {
        let batch = batch?;
        if !has_frequent_rows(&batch)? {
            return Ok(batch);
        }
        let mut known = match seen.take().filter(|seen| seen.size() < SEEN_BYTES) {
            Some(known) => known,
            None => new_group_values(own_schema.clone(), &GroupOrdering::None)?,
        };
        let before = known.len();
        known.intern(batch.columns(), &mut groups)?;
        let mut is_due = vec![true; known.len() - before];
        seen = Some(known);
        let is_first = |group: &usize| {
            (group.checked_sub(before)).is_some_and(|new| std::mem::take(&mut is_due[new]))
        };
        let kept = BooleanArray::new(groups.iter().map(is_first).collect(), None);
        Ok(filter_record_batch(&batch, &kept)?)
    });
    Ok(stream_of(&schema, thinned))
}

fn has_frequent_rows(batch: &RecordBatch) -> Result<bool> {
    let places = UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(SAMPLE_STEP));
    if places.len() <= SAMPLED_REPEATS {
        return Ok(false);
    }
    let (sample, mut hashes) = (
        take_arrays(batch.columns(), &places, None)?,
        vec![0; places.len()],
    );
    create_hashes(&sample, &RandomState::default(), &mut hashes)?;
    let distinct: HashSet<_, ahash::RandomState> = hashes.iter().collect();
    Ok(hashes.len() - distinct.len() >= SAMPLED_REPEATS)
}
