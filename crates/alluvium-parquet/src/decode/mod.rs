//! Decodes columns of numbers, dates and short decimals that are not nested.
//!
//! The `parquet` crate clears a buffer, decodes into it, widens that to another and filters that
//! to a third. Here a chosen row's value is written once, and no other row's value is looked up.
//!
//! With the crate's decoder instead, TPC-H's Q6 takes 2.3 times as long, Q1 1.5 times, and all 22
//! queries 1.2 times (scale factor 1, two cores).

mod column;
mod hybrid;
mod levels;
mod page;
mod selection;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{ArrowNativeType, DataType};
use bytes::Bytes;
use column::{Column, Numbers};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use selection::Selection;

use crate::errors::damaged;

type Pages = SerializedPageReader<Bytes>;
type Open = fn(Pages, bool) -> Box<dyn Column>;

/// Decodes the selected rows of some column chunks of one row group.
pub struct NumberDecoder {
    columns: Vec<(Box<dyn Column>, DataType)>,
    selection: Selection,
}

impl NumberDecoder {
    /// Whether `chunk` can be added. `data_type` is the one that the `parquet` crate gives it.
    pub fn supports(chunk: &ColumnChunkMetaData, data_type: &DataType) -> bool {
        opener(chunk, data_type).is_some()
    }

    pub fn new(selection: &RowSelection) -> Self {
        Self {
            columns: Vec::new(),
            selection: Selection::new(selection),
        }
    }

    /// `bytes` are those of the whole chunk.
    pub fn add(
        &mut self,
        chunk: &ColumnChunkMetaData,
        data_type: &DataType,
        bytes: Bytes,
    ) -> Result<()> {
        let open = opener(chunk, data_type)
            .ok_or_else(|| ParquetError::NYI(format!("decoding {data_type} as numbers")))?;
        let from_start = (chunk.clone().into_builder())
            .set_dictionary_page_offset(None)
            .set_data_page_offset(0)
            .build()?;
        let pages = Pages::new(
            Arc::new(bytes),
            &from_start,
            chunk.num_values() as usize,
            None,
        )?;
        let is_optional = chunk.column_descr().max_def_level() > 0;
        (self.columns).push((open(pages, is_optional), data_type.clone()));
        Ok(())
    }

    /// One array for each chunk, of the next `count` selected rows, or of all that are left.
    pub fn take(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let rows = self.selection.take(count);
        (self.columns.iter_mut())
            .map(|(column, data_type)| column.read(rows.clone(), data_type))
            .collect()
    }
}

fn opener(chunk: &ColumnChunkMetaData, data_type: &DataType) -> Option<Open> {
    use DataType::{Date32, Decimal128, Float32, Float64, Int32, Int64, Timestamp};
    use PhysicalType::{DOUBLE, FIXED_LEN_BYTE_ARRAY, FLOAT, INT32, INT64};
    let column = chunk.column_descr();
    if column.path().parts().len() > 1 || column.max_rep_level() > 0 || !is_simply_encoded(chunk) {
        return None;
    }
    Some(match (column.physical_type(), data_type) {
        (INT32, Int32 | Date32) => |p, o| open::<_, _, i32>(p, o, i32::from_le_bytes),
        (INT64, Int64 | Timestamp(..)) => |p, o| open::<_, _, i64>(p, o, i64::from_le_bytes),
        (FLOAT, Float32) => |p, o| open::<_, _, f32>(p, o, f32::from_le_bytes),
        (DOUBLE, Float64) => |p, o| open::<_, _, f64>(p, o, f64::from_le_bytes),
        (INT32, Decimal128(..)) => |p, o| open::<_, _, i128>(p, o, i32::from_le_bytes),
        (INT64, Decimal128(..)) => |p, o| open::<_, _, i128>(p, o, i64::from_le_bytes),
        (FIXED_LEN_BYTE_ARRAY, Decimal128(..)) => match column.type_length() {
            1 => open_big_endian::<1>,
            2 => open_big_endian::<2>,
            3 => open_big_endian::<3>,
            4 => open_big_endian::<4>,
            5 => open_big_endian::<5>,
            6 => open_big_endian::<6>,
            7 => open_big_endian::<7>,
            8 => open_big_endian::<8>,
            _ => return None,
        },
        _ => return None,
    })
}

#[expect(
    deprecated,
    reason = "Spark lists it for the levels that a column lacks"
)]
fn is_simply_encoded(chunk: &ColumnChunkMetaData) -> bool {
    use Encoding::{BIT_PACKED, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    let values = [PLAIN, PLAIN_DICTIONARY, RLE_DICTIONARY];
    let lists = |encoding| chunk.encodings().any(|listed| listed == encoding);
    let packs_levels = chunk.column_descr().max_def_level() > 0 && lists(BIT_PACKED) && !lists(RLE);
    let is_known = |used| values.contains(&used) || [RLE, BIT_PACKED].contains(&used);
    values.into_iter().any(lists) && chunk.encodings().all(is_known) && !packs_levels
}

fn open<const WIDTH: usize, S: Copy + Send + 'static, N: ArrowNativeType + From<S>>(
    pages: Pages,
    is_optional: bool,
    parse: impl Fn([u8; WIDTH]) -> S + Send + 'static,
) -> Box<dyn Column> {
    Box::new(Numbers::<WIDTH, S, N, _>::new(pages, is_optional, parse))
}

fn open_big_endian<const WIDTH: usize>(pages: Pages, is_optional: bool) -> Box<dyn Column> {
    open::<WIDTH, _, i128>(pages, is_optional, |bytes| {
        let mut padded = [0; 8];
        padded[..WIDTH].copy_from_slice(&bytes);
        i64::from_be_bytes(padded) >> (8 * (8 - WIDTH))
    })
}

fn too_short() -> ParquetError {
    damaged("a page is too short")
}
