//! Decodes the chosen rows of one column chunk of numbers.

use std::marker::PhantomData;

use arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, make_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use bytes::Bytes;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::serialized_reader::SerializedPageReader;

use super::levels::{Presence, STEP};
use super::page::{DataPage, Values, split_off};
use super::selection::Rows;
use super::{damaged, too_short};

pub(super) trait Column: Send {
    /// `rows` lie after all that were read before.
    fn read(&mut self, rows: Rows, data_type: &DataType) -> Result<ArrayRef>;
}

/// A value of `WIDTH` bytes is parsed to an `S`, which the dictionary holds, and returned as an `N`.
pub(super) struct Numbers<const WIDTH: usize, S, N, F> {
    pages: SerializedPageReader<Bytes>,
    is_optional: bool,
    parse: F,
    dictionary: Vec<S>,
    page: DataPage,
    /// The row with which `page` goes on.
    position: usize,
    output: PhantomData<N>,
}

impl<const WIDTH: usize, S, N, F> Numbers<WIDTH, S, N, F>
where
    S: Copy,
    N: ArrowNativeType + From<S>,
    F: Fn([u8; WIDTH]) -> S,
{
    pub fn new(pages: SerializedPageReader<Bytes>, is_optional: bool, parse: F) -> Self {
        Self {
            pages,
            is_optional,
            parse,
            dictionary: Vec::new(),
            page: DataPage::empty(),
            position: 0,
            output: PhantomData,
        }
    }

    /// Goes to the page that holds `row`, without decompressing those before it.
    fn turn_to(&mut self, row: usize) -> Result<()> {
        while row >= self.position + self.page.rows {
            self.position += std::mem::take(&mut self.page.rows);
            if row > self.position
                && let Some(rows) = self
                    .pages
                    .peek_next_page()?
                    .and_then(|page| page.num_levels)
                && rows <= row - self.position
            {
                self.pages.skip_next_page()?;
                self.position += rows;
                continue;
            }
            match self.pages.get_next_page()? {
                None => return Err(damaged("a column has fewer rows than the footer says")),
                Some(Page::DictionaryPage {
                    buf, num_values, ..
                }) => {
                    let values = buf.as_chunks().0.get(..num_values as usize);
                    let values = values.ok_or_else(too_short)?.iter();
                    self.dictionary = values.map(|bytes| (self.parse)(*bytes)).collect();
                }
                Some(page) => self.page = DataPage::new(&page, self.is_optional)?,
            }
        }
        Ok(())
    }

    /// Consumes `count` values of the page, and appends those at `places`.
    fn append(&mut self, count: usize, places: impl Places, output: &mut Vec<N>) -> Result<()> {
        match &mut self.page.values {
            Values::Plain(bytes) => {
                let bytes = split_off(bytes, count * WIDTH)?;
                let values = places.of(bytes.as_chunks().0);
                output.extend(values.map(|bytes| N::from((self.parse)(bytes))));
            }
            Values::Indices(indices) => {
                let (dictionary, mut is_sound) = (self.dictionary.as_slice(), true);
                let look_up = |index: u32| match dictionary.get(index as usize) {
                    Some(value) => N::from(*value),
                    None => {
                        is_sound = false;
                        N::default()
                    }
                };
                output.extend(places.of(indices.take(count)?).map(look_up));
                if !is_sound {
                    return Err(damaged("an index lies outside its dictionary"));
                }
            }
        }
        Ok(())
    }

    /// Consumes `count` rows of the page, and appends those at `places`.
    fn append_rows(
        &mut self,
        count: usize,
        places: impl Places,
        output: &mut Vec<N>,
        nulls: &mut NullBufferBuilder,
    ) -> Result<()> {
        let Some(levels) = &mut self.page.levels else {
            let before = output.len();
            self.append(count, places, output)?;
            nulls.append_n_non_nulls(output.len() - before);
            return Ok(());
        };
        let (presence, start, mut buffer) = (levels.take(count)?, output.len(), Vec::new());
        let (is_valid, places) = places.among_values(&presence, &mut buffer);
        self.append(presence.rank(count), places, output)?;
        spread(output, start, &is_valid);
        nulls.append_buffer(&is_valid.into());
        Ok(())
    }
}

impl<const WIDTH: usize, S, N, F> Column for Numbers<WIDTH, S, N, F>
where
    S: Copy + Send,
    N: ArrowNativeType + From<S>,
    F: Fn([u8; WIDTH]) -> S + Send,
{
    fn read(&mut self, mut rows: Rows, data_type: &DataType) -> Result<ArrayRef> {
        let mut output = Vec::<N>::with_capacity(rows.len());
        let mut nulls = NullBufferBuilder::new(rows.len());
        while let Some((first, last)) = rows.bounds() {
            self.turn_to(first)?;
            let start = self.position;
            let count = self.page.rows.min(STEP).min(last + 1 - start);
            let (output, nulls) = (&mut output, &mut nulls);
            match rows.take_before(start + count) {
                Rows::Range(now) if now.is_empty() => {
                    self.append_rows(count, Span(0, 0), output, nulls)
                }
                Rows::Range(now) => {
                    let places = Span(now.start - start, now.end - start);
                    self.append_rows(count, places, output, nulls)
                }
                Rows::List(rows) => self.append_rows(count, Listed { rows, start }, output, nulls),
            }?;
            self.position += count;
            self.page.rows -= count;
        }
        let array = ArrayData::builder(data_type.clone())
            .len(output.len())
            .nulls(nulls.finish())
            .add_buffer(output.into());
        Ok(make_array(array.build()?))
    }
}

/// Moves the values from `start` on apart, to the rows that are valid. A null row gets any value.
fn spread<N: ArrowNativeType>(output: &mut Vec<N>, start: usize, is_valid: &BooleanBuffer) {
    let mut unmoved = output.len() - start;
    output.resize(start + is_valid.len(), N::default());
    let (rows, words) = (&mut output[start..], is_valid.bit_chunks());
    let words: Vec<_> = words.iter_padded().collect();
    for row in (0..rows.len()).rev() {
        unmoved -= (words[row / 64] >> (row % 64) & 1) as usize;
        rows[row] = rows[unmoved];
    }
}

/// Some of the items of a slice. Each kind gets a loop of its own.
trait Places {
    /// Which of these rows have a value, and the places of those among the values alone.
    fn among_values(
        self,
        presence: &Presence,
        buffer: &mut Vec<usize>,
    ) -> (BooleanBuffer, impl Places);

    fn of<T: Copy>(self, items: &[T]) -> impl Iterator<Item = T>;
}

struct Span(usize, usize);

impl Places for Span {
    fn among_values(self, presence: &Presence, _: &mut Vec<usize>) -> (BooleanBuffer, impl Places) {
        let is_valid = BooleanBuffer::new(presence.bytes().into(), self.0, self.1 - self.0);
        (is_valid, Self(presence.rank(self.0), presence.rank(self.1)))
    }

    fn of<T: Copy>(self, items: &[T]) -> impl Iterator<Item = T> {
        items[self.0..self.1].iter().copied()
    }
}

struct Listed<'a> {
    rows: &'a [usize],
    /// The row of the first item.
    start: usize,
}

impl Places for Listed<'_> {
    fn among_values(
        self,
        presence: &Presence,
        buffer: &mut Vec<usize>,
    ) -> (BooleanBuffer, impl Places) {
        let Self { rows, start } = self;
        let present = rows
            .iter()
            .map(|row| row - start)
            .filter(|row| presence.has(*row));
        buffer.reserve(rows.len());
        buffer.extend(present.map(|row| presence.rank(row)));
        let is_valid =
            BooleanBuffer::collect_bool(rows.len(), |index| presence.has(rows[index] - start));
        (
            is_valid,
            Listed {
                rows: buffer,
                start: 0,
            },
        )
    }

    fn of<T: Copy>(self, items: &[T]) -> impl Iterator<Item = T> {
        self.rows.iter().map(move |row| items[row - self.start])
    }
}
