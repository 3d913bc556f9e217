//! `first` and `last` of many groups. Without an `ORDER BY`, DataFusion keeps an accumulator for each.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use crate::columns::output::{NOTHING, Pick, gather};

/// Its state is DataFusion's: a value, and whether there is one.
pub(super) struct Ends {
    is_last: bool,
    skips_nulls: bool,
    /// Where each group's value is in `kept`.
    picks: Vec<Pick>,
    kept: Vec<ArrayRef>,
    kept_rows: usize,
    kept_bytes: usize,
}

impl Ends {
    pub fn new(is_last: bool, skips_nulls: bool, data_type: &DataType) -> Self {
        Self {
            is_last,
            skips_nulls,
            picks: Vec::new(),
            kept: vec![new_empty_array(data_type)],
            kept_rows: 0,
            kept_bytes: 0,
        }
    }

    /// The rows that count.
    fn candidates(&self, values: &ArrayRef, filter: Option<&BooleanArray>) -> BooleanBuffer {
        let passed = filter.map_or_else(
            || BooleanBuffer::new_set(values.len()),
            |filter| filter.values().clone(),
        );
        let nulls = [
            filter.and_then(Array::logical_nulls),
            values.logical_nulls().filter(|_| self.skips_nulls),
        ];
        (nulls.iter().flatten()).fold(passed, |passed, nulls| &passed & nulls.inner())
    }

    fn add(
        &mut self,
        values: &ArrayRef,
        candidates: &BooleanBuffer,
        groups: &[usize],
        count: usize,
    ) -> Result<()> {
        self.picks.resize(count, NOTHING);
        let (source, mut rows) = (self.kept.len(), Vec::new());
        for row in candidates.set_indices() {
            match &mut self.picks[groups[row]] {
                (own, place) if *own == source && self.is_last => rows[*place] = row as u32,
                pick if *pick == NOTHING || self.is_last => {
                    *pick = (source, rows.len());
                    rows.push(row as u32);
                }
                _ => {}
            }
        }
        if !rows.is_empty() {
            self.keep(take(values, &UInt32Array::from(rows), None)?);
        }
        // Values that were replaced or given out are dropped once they are the greater part.
        if self.kept_rows > 2 * count + values.len() {
            let live = gather(&self.kept, self.picks.clone())?;
            (self.kept_rows, self.kept_bytes) = (0, 0);
            self.kept.clear();
            self.keep(live);
            let set = self
                .picks
                .iter_mut()
                .enumerate()
                .filter(|(_, pick)| **pick != NOTHING);
            set.for_each(|(group, pick)| *pick = (0, group));
        }
        Ok(())
    }

    fn keep(&mut self, mut values: ArrayRef) {
        if let Some(views) = values.as_string_view_opt() {
            values = Arc::new(views.gc());
        }
        self.kept_rows += values.len();
        self.kept_bytes += values.get_array_memory_size();
        self.kept.push(values);
    }
}

impl GroupsAccumulator for Ends {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.add(
            &values[0],
            &self.candidates(&values[0], filter),
            groups,
            count,
        )
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.update_batch(states, groups, Some(states[1].as_boolean()), count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let is_set = BooleanArray::new(self.candidates(&values[0], filter), None);
        Ok(vec![Arc::clone(&values[0]), Arc::new(is_set)])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let picks = emit_to.take_needed(&mut self.picks);
        let is_set: BooleanBuffer = picks.iter().map(|pick| *pick != NOTHING).collect();
        let values = gather(&self.kept, picks)?;
        if self.picks.is_empty() {
            *self = Self::new(self.is_last, self.skips_nulls, values.data_type());
        }
        Ok(vec![values, Arc::new(BooleanArray::new(is_set, None))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(emit_to)?.swap_remove(0))
    }

    fn size(&self) -> usize {
        self.picks.capacity() * size_of::<Pick>() + self.kept_bytes
    }
}
