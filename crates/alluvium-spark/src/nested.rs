//! Structs, lists and maps, without the values that Arrow allows under a null.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int32Array, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{self};
use datafusion::error::Result;

/// A struct's field, null wherever the struct is: Arrow allows any value there.
pub(crate) fn with_parent_nulls(field: &ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    if parent.is_none() || field.data_type().is_null() {
        return Ok(Arc::clone(field));
    }
    let nulls = NullBuffer::union(field.nulls(), parent);
    let data = field.to_data().into_builder().nulls(nulls);
    Ok(make_array(data.build()?))
}

/// The elements of the lists that are not null, without those that slicing left behind.
pub(crate) fn live_elements(
    offsets: &OffsetBuffer<i32>,
    values: &ArrayRef,
    nulls: Option<&NullBuffer>,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let is_live = |row: usize| nulls.is_none_or(|nulls| nulls.is_valid(row));
    let rows = offsets.windows(2).enumerate();
    let ranges = rows.map(|(row, ends)| ends[0]..if is_live(row) { ends[1] } else { ends[0] });
    let live = OffsetBuffer::<i32>::from_lengths(ranges.clone().map(|range| range.len()));
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    let values = if live[live.len() - 1] == last - first {
        values.slice(first as usize, (last - first) as usize)
    } else {
        let indices = Int32Array::from(ranges.flatten().collect::<Vec<_>>());
        compute::take(values, &indices, None)?
    };
    Ok((live, values))
}
