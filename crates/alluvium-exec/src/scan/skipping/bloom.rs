//! Skips row groups whose Bloom filters lack every value that a query looks for.

use alluvium_error::Error;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use parquet::basic::Type as PhysicalType;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ColumnChunkMetaData;

use super::Condition;
use crate::scan::read::{DataFile, Source};
use crate::scan::text::has_replacement;

/// Whether the row group may match. `sources` has an entry for each slot.
pub(in crate::scan) async fn passes_bloom_filters(
    condition: &Condition,
    sources: &[Source],
    data: &DataFile,
    row_group: usize,
) -> Result<bool, Error> {
    for (slot, source) in sources.iter().enumerate() {
        let Source::Stored(stored) = source else {
            continue;
        };
        let chunk = data
            .footer()
            .row_group(row_group)
            .column(stored.leaves.start);
        let Some(range) = filter_range(chunk) else {
            continue;
        };
        // The filter holds hashes of the stored bytes, so it knows neither a widened value nor a
        // string whose bytes were replaced.
        let is_as_stored = |values: &ArrayRef| {
            *values.data_type() == stored.stored_type && !has_replacement(values)
        };
        let values = condition.required_values(slot);
        let Some(values) = values.filter(|values| values.iter().all(is_as_stored)) else {
            continue;
        };
        let bytes = data.fetch(&[range]).await?.concat();
        let Some(filter) = Sbbf::from_bytes(&bytes)
            .ok()
            .filter(|filter| filter.num_blocks() > 0)
        else {
            continue;
        };
        if !values
            .iter()
            .any(|values| may_hold_any(&filter, chunk.column_type(), values))
        {
            return Ok(false);
        }
    }
    Ok(true)
}

fn filter_range(chunk: &ColumnChunkMetaData) -> Option<std::ops::Range<u64>> {
    let start = u64::try_from(chunk.bloom_filter_offset()?).ok()?;
    Some(start..start + u64::try_from(chunk.bloom_filter_length()?).ok()?)
}

fn may_hold_any(filter: &Sbbf, physical_type: PhysicalType, values: &ArrayRef) -> bool {
    match (physical_type, values.data_type()) {
        (PhysicalType::INT32, DataType::Int32) => values
            .as_primitive::<Int32Type>()
            .values()
            .iter()
            .any(|value| filter.check(value)),
        (PhysicalType::INT64, DataType::Int64) => values
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .any(|value| filter.check(value)),
        (PhysicalType::BYTE_ARRAY, DataType::Utf8View) => values
            .as_string_view()
            .iter()
            .flatten()
            .any(|value| filter.check(value)),
        (PhysicalType::BYTE_ARRAY, DataType::Utf8) => values
            .as_string::<i32>()
            .iter()
            .flatten()
            .any(|value| filter.check(value)),
        (PhysicalType::BYTE_ARRAY, DataType::Binary) => values
            .as_binary::<i32>()
            .iter()
            .flatten()
            .any(|value| filter.check(value)),
        _ => true,
    }
}
