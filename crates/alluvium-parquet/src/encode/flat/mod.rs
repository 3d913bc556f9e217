//! A page-at-a-time encoder for top-level numbers, dates, timestamps, decimals and strings.
//!
//! These columns hold most of a typical table. The library's writer, which serves all others,
//! handles one value at a time through definition levels and index lists. Here a page's validity
//! bitmap is its definition levels, and its values are bounded and encoded in tight loops. The
//! output is ordinary: version 1 data pages, dictionary or plain encoded.

mod hybrid;
mod numbers;
mod pages;
mod strings;

use alluvium_error::Result;
use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::compute::filter;
use arrow::datatypes::DataType;
use parquet::basic::{Compression, Encoding};
use parquet::schema::types::ColumnDescPtr;

use self::pages::{DataPage, PageSink};
use self::strings::Strings;
use super::{Chunk, array_size};
use crate::bound::Bounds;

/// The rows of a page, unless they are so wide that fewer fill it.
pub const PAGE_ROWS: usize = 16 << 10;
const PAGE_BYTES: usize = 1 << 20;
const DICTIONARY_ENTRIES: usize = 1 << 16;
const DICTIONARY_BYTES: usize = 1 << 20;

/// The type-specific part of encoding. The arrays that it is given have no nulls.
trait Values: Send {
    /// Appends the values in plain encoding, and returns their bounds.
    fn write_plain(&mut self, array: &dyn Array, out: &mut Vec<u8>) -> Option<Bounds>;

    /// Appends each value's place in the dictionary, adding those that are new. Places wrap
    /// around beyond [`DICTIONARY_ENTRIES`].
    fn intern(&mut self, array: &dyn Array, ids: &mut Vec<u16>);

    /// The number of entries in the dictionary, and their plain encoding.
    fn dictionary(&self) -> (usize, &[u8]);

    /// The bounds of the dictionary entries that are marked as used.
    fn entry_bounds(&self, used: &[bool]) -> Option<Bounds>;

    /// Frees what only [`Self::intern`] needs.
    fn stop_interning(&mut self);

    fn memory_size(&self) -> usize;
}

/// How much of the dictionary the pages written so far rely on.
#[derive(Default)]
struct DictionaryUse {
    entries: usize,
    bytes: usize,
    /// The entries that the previous page added.
    growth: Option<usize>,
    abandoned: bool,
}

pub(super) struct FlatEncoder {
    values: Box<dyn Values>,
    dictionary: DictionaryUse,
    optional: bool,
    /// The rows of the next page.
    pending: Vec<ArrayRef>,
    pending_rows: usize,
    pending_bytes: usize,
    sink: PageSink,
}

impl FlatEncoder {
    /// An encoder, if there is one for this type and codec.
    pub fn new(data_type: &DataType, column: ColumnDescPtr, codec: Compression) -> Option<Self> {
        let values = match data_type {
            DataType::Utf8View => Box::new(Strings::default()),
            _ => numbers::for_column(data_type, &column)?,
        };
        Some(Self {
            values,
            dictionary: DictionaryUse::default(),
            optional: column.max_def_level() > 0,
            pending: Vec::new(),
            pending_rows: 0,
            pending_bytes: 0,
            sink: PageSink::new(column, codec)?,
        })
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let row_bytes = array_size(array).div_ceil(array.len().max(1));
        let mut written = 0;
        while written < array.len() {
            let rows = (array.len() - written)
                .min(PAGE_ROWS - self.pending_rows)
                .min((PAGE_BYTES - self.pending_bytes).div_ceil(row_bytes));
            self.pending.push(array.slice(written, rows));
            self.pending_rows += rows;
            self.pending_bytes += rows * row_bytes;
            written += rows;
            if self.pending_rows == PAGE_ROWS || self.pending_bytes >= PAGE_BYTES {
                self.write_page()?;
            }
        }
        Ok(())
    }

    /// An estimate of the finished chunk's size.
    pub fn encoded_size(&self) -> usize {
        // Until a page shows better, guess that encoding and compression leave a third.
        let pending = (self.sink.size() * self.pending_rows).checked_div(self.sink.rows());
        self.sink.size() + self.dictionary.bytes + pending.unwrap_or(self.pending_bytes / 3)
    }

    pub fn memory_size(&self) -> usize {
        self.sink.memory_size() + self.values.memory_size() + self.pending_bytes
    }

    pub fn finish(mut self, leaf: usize) -> Result<Chunk> {
        if self.pending_rows > 0 {
            self.write_page()?;
        }
        let dictionary = &self.values.dictionary().1[..self.dictionary.bytes];
        let (bytes, description) = self.sink.finish(self.dictionary.entries, dictionary)?;
        Ok(Chunk::new(leaf, bytes, description)?)
    }

    fn write_page(&mut self) -> Result<()> {
        let arrays = std::mem::take(&mut self.pending);
        let rows = std::mem::take(&mut self.pending_rows);
        let mut body = Vec::with_capacity(std::mem::take(&mut self.pending_bytes) + 64);
        let nulls = arrays.iter().map(|array| array.null_count()).sum();
        if self.optional {
            write_levels(&arrays, rows, nulls, &mut body);
        }
        let values = arrays.into_iter().map(without_nulls);
        let values = values.collect::<Result<Vec<_>>>()?;
        let (encoding, bounds) = match self.intern(&values, rows - nulls) {
            Some(ids) => (Encoding::RLE_DICTIONARY, self.write_ids(&ids, &mut body)),
            None => (Encoding::PLAIN, self.write_plain(&values, &mut body)),
        };
        self.sink.write(DataPage {
            body,
            rows,
            nulls,
            encoding,
            bounds,
        })
    }

    /// The page's values as places in the dictionary, as long as the dictionary pays.
    ///
    /// It does not when nearly every value is new, or when new values keep coming as fast as on
    /// the page before, as they do in a sorted key. Both show within two pages.
    fn intern(&mut self, values: &[ArrayRef], count: usize) -> Option<Vec<u16>> {
        if self.dictionary.abandoned {
            return None;
        }
        let mut ids = Vec::with_capacity(count);
        for array in values {
            self.values.intern(array, &mut ids);
        }
        let (entries, encoded) = self.values.dictionary();
        let growth = entries - self.dictionary.entries;
        let unabated = |before: usize| growth * 8 > count && growth * 6 > before * 5;
        // A first page of nulls must be plain, and some readers refuse to go back from that.
        if entries == 0
            || entries > DICTIONARY_ENTRIES
            || encoded.len() > DICTIONARY_BYTES
            || growth * 10 > count * 9
            || self.dictionary.growth.is_some_and(unabated)
        {
            self.dictionary.abandoned = true;
            self.values.stop_interning();
            return None;
        }
        self.dictionary = DictionaryUse {
            entries,
            bytes: encoded.len(),
            growth: Some(growth),
            abandoned: false,
        };
        Some(ids)
    }

    fn write_ids(&self, ids: &[u16], body: &mut Vec<u8>) -> Option<Bounds> {
        let width = (self.dictionary.entries - 1).max(1).ilog2() as usize + 1;
        body.push(width as u8);
        hybrid::write_ids(ids, width, body);
        let mut used = vec![false; self.dictionary.entries];
        for &id in ids {
            used[usize::from(id)] = true;
        }
        self.values.entry_bounds(&used)
    }

    fn write_plain(&mut self, values: &[ArrayRef], body: &mut Vec<u8>) -> Option<Bounds> {
        let mut bounds = None;
        for array in values {
            if let Some(more) = self.values.write_plain(array, body) {
                Bounds::widen(&mut bounds, more);
            }
        }
        bounds
    }
}

/// Writes a page's definition levels, after their length.
fn write_levels(arrays: &[ArrayRef], rows: usize, nulls: usize, body: &mut Vec<u8>) {
    let mut levels = Vec::new();
    if nulls == 0 || nulls == rows {
        hybrid::write_run(u16::from(nulls == 0), rows, 1, &mut levels);
    } else {
        let mut valid = BooleanBufferBuilder::new(rows);
        for array in arrays {
            match array.nulls() {
                Some(nulls) => valid.append_buffer(nulls.inner()),
                None => valid.append_n(array.len(), true),
            }
        }
        hybrid::write_bitmap(valid.as_slice(), &mut levels);
    }
    body.extend((levels.len() as u32).to_le_bytes());
    body.extend(levels);
}

fn without_nulls(array: ArrayRef) -> Result<ArrayRef> {
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Ok(filter(&array, &BooleanArray::from(nulls.inner().clone()))?),
        None => Ok(array),
    }
}
