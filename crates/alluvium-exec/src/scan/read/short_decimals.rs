//! Decodes short decimals that are stored as bytes, as pyarrow and Hive store them.
//!
//! The `parquet` crate copies each such value twice, with a call for each copy. Here their pages
//! are turned into pages of 64-bit integers first, which for a dictionary is done only once.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, RowGroups, RowSelection,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{ConvertedType, Encoding, Type as PhysicalType};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{SchemaDescriptor, Type};

const INTEGER_BYTES: usize = size_of::<i64>();

/// Whether `chunk` is of a top-level column that gains from [`reader`].
pub(super) fn is_short_decimal(chunk: &ColumnChunkMetaData) -> bool {
    use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    let column = chunk.column_descr();
    column.physical_type() == PhysicalType::FIXED_LEN_BYTE_ARRAY
        && column.converted_type() == ConvertedType::DECIMAL
        && (1..=INTEGER_BYTES as i32).contains(&column.type_length())
        && column.type_precision() <= 18
        && (column.path().parts().len(), column.max_rep_level()) == (1, 0)
        && (chunk.encodings())
            .all(|used| [PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY].contains(&used))
}

/// Reads `selection` from whole `chunks` of a row group, each under the index of its leaf.
pub(super) fn reader(
    file: &ArrowReaderMetadata,
    row_group: usize,
    chunks: HashMap<usize, Bytes>,
    selection: Option<RowSelection>,
    batch_size: usize,
) -> Result<ParquetRecordBatchReader> {
    let (stored, group) = (file.parquet_schema(), file.metadata().row_group(row_group));
    let mut fields = stored.root_schema().get_fields().to_vec();
    for &leaf in chunks
        .keys()
        .filter(|leaf| is_short_decimal(group.column(**leaf)))
    {
        let field = &mut fields[stored.get_column_root_idx(leaf)];
        let integers = Type::primitive_type_builder(field.name(), PhysicalType::INT64)
            .with_repetition(field.get_basic_info().repetition())
            .with_converted_type(ConvertedType::DECIMAL)
            .with_precision(field.get_precision())
            .with_scale(field.get_scale());
        *field = Arc::new(integers.build()?);
    }
    let root = Type::group_type_builder(stored.name()).with_fields(fields);
    let schema = SchemaDescriptor::new(Arc::new(root.build()?));
    let leaves = ProjectionMask::leaves(&schema, chunks.keys().copied());
    let levels = parquet_to_arrow_field_levels(&schema, leaves, Some(file.schema().fields()))?;
    let fetched = Fetched {
        footer: file.metadata(),
        group,
        chunks,
    };
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, &fetched, batch_size, selection)
}

struct Fetched<'a> {
    footer: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
    chunks: HashMap<usize, Bytes>,
}

impl RowGroups for Fetched<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let bytes = self
            .chunks
            .get(&leaf)
            .ok_or_else(|| damaged("a column is missing"))?;
        let chunk = self.group.column(leaf).clone().into_builder();
        let chunk = chunk
            .set_dictionary_page_offset(None)
            .set_data_page_offset(0)
            .build()?;
        let pages =
            SerializedPageReader::new(Arc::new(bytes.clone()), &chunk, self.num_rows(), None)?;
        Ok(Box::new(OneChunk(Some(match is_short_decimal(&chunk) {
            true => Box::new(IntegerPages {
                pages,
                width: chunk.column_descr().type_length() as usize,
                has_levels: chunk.column_descr().max_def_level() > 0,
            }),
            false => Box::new(pages),
        }))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.footer
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

struct IntegerPages {
    pages: SerializedPageReader<Bytes>,
    width: usize,
    has_levels: bool,
}

impl IntegerPages {
    fn convert(&self, page: &mut Page) -> Result<()> {
        let (bytes, levels) = match page {
            Page::DictionaryPage { buf, .. } => (buf, 0),
            _ if [Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY]
                .contains(&page.encoding()) =>
            {
                return Ok(());
            }
            Page::DataPage {
                buf,
                encoding: Encoding::PLAIN,
                ..
            } if !self.has_levels => (buf, 0),
            Page::DataPage {
                buf,
                encoding: Encoding::PLAIN,
                def_level_encoding: Encoding::RLE,
                ..
            } => {
                let length = buf
                    .first_chunk()
                    .ok_or_else(|| damaged("a page is too short"))?;
                let levels = length.len() + u32::from_le_bytes(*length) as usize;
                (buf, levels)
            }
            Page::DataPageV2 {
                buf,
                encoding: Encoding::PLAIN,
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            } => (
                buf,
                *def_levels_byte_len as usize + *rep_levels_byte_len as usize,
            ),
            _ => {
                return Err(damaged(
                    "a page has an encoding that the footer does not list",
                ));
            }
        };
        let (levels, values) =
            (bytes.split_at_checked(levels)).ok_or_else(|| damaged("a page is too short"))?;
        let mut converted = vec![0; levels.len() + values.len() / self.width * INTEGER_BYTES];
        let (kept, integers) = converted.split_at_mut(levels.len());
        kept.copy_from_slice(levels);
        let widths = [
            widen::<1>, widen::<2>, widen::<3>, widen::<4>, widen::<5>, widen::<6>, widen::<7>,
            widen::<8>,
        ];
        widths[self.width - 1](values, integers);
        *bytes = converted.into();
        Ok(())
    }
}

/// From big-endian integers of `WIDTH` bytes to little-endian ones of eight.
fn widen<const WIDTH: usize>(values: &[u8], integers: &mut [u8]) {
    for (value, integer) in values
        .as_chunks::<WIDTH>()
        .0
        .iter()
        .zip(integers.as_chunks_mut().0)
    {
        let mut padded = [0; INTEGER_BYTES];
        padded[..WIDTH].copy_from_slice(value);
        *integer = (i64::from_be_bytes(padded) >> (8 * (INTEGER_BYTES - WIDTH))).to_le_bytes();
    }
}

impl PageReader for IntegerPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.pages.get_next_page()?;
        page.iter_mut().try_for_each(|page| self.convert(page))?;
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for IntegerPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

fn damaged(cause: &str) -> ParquetError {
    ParquetError::General(cause.to_owned())
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Decimal128Type;
    use itertools::iproduct;
    use parquet::arrow::arrow_reader::RowSelector;
    use parquet::basic::Compression;
    use parquet::data_type::{FixedLenByteArray, FixedLenByteArrayType};
    use parquet::file::properties::{WriterProperties, WriterVersion};
    use parquet::file::writer::SerializedFileWriter;
    use parquet::schema::parser::parse_message_type;

    use super::*;

    /// The dictionary overflows, so that plain pages follow.
    fn file(values: &[Option<i128>], width: usize, digits: u32, version: WriterVersion) -> Bytes {
        let has_nulls = values.contains(&None);
        let kind = if has_nulls { "optional" } else { "required" };
        let schema = format!(
            "message m {{ {kind} fixed_len_byte_array({width}) d (DECIMAL({digits}, 1)); }}"
        );
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_encoding(Encoding::PLAIN)
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(30 * width)
            .set_data_page_row_count_limit(20)
            .set_write_batch_size(20);
        let schema = Arc::new(parse_message_type(&schema).unwrap());
        let mut writer =
            SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build())).unwrap();
        let stored =
            |value: &i128| FixedLenByteArray::from(value.to_be_bytes()[16 - width..].to_vec());
        let stored: Vec<_> = values.iter().flatten().map(stored).collect();
        let levels: Vec<i16> = values.iter().map(|value| value.is_some().into()).collect();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let typed = column.typed::<FixedLenByteArrayType>();
        typed
            .write_batch(&stored, has_nulls.then_some(&levels), None)
            .unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.into_inner().unwrap().into()
    }

    #[test]
    fn reads_what_was_written_in_every_width_and_kind_of_page() {
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        let sizes = (1..).zip([2, 4, 6, 9, 11, 14, 16, 18]);
        for ((width, digits), version, has_nulls, skipped) in
            iproduct!(sizes, versions, [false, true], [0, 70])
        {
            let largest = 10_i128.pow(digits) - 1;
            let value =
                |row: i128| (!has_nulls || row % 7 != 0).then(|| largest * (row - 100) / 100);
            let values: Vec<_> = (0..=200).map(value).collect();
            let bytes = file(&values, width, digits, version);
            let metadata = ArrowReaderMetadata::load(&bytes, Default::default()).unwrap();
            let chunk = metadata.metadata().row_group(0).column(0);
            assert!(is_short_decimal(chunk));
            let (start, length) = chunk.byte_range();
            let chunks = [(0, bytes.slice(start as usize..(start + length) as usize))];
            let selection = vec![
                RowSelector::skip(skipped),
                RowSelector::select(201 - skipped),
            ];
            let mut found = Vec::new();
            for batch in reader(&metadata, 0, chunks.into(), Some(selection.into()), 64).unwrap() {
                let batch = batch.unwrap();
                assert_eq!(batch.schema().fields(), metadata.schema().fields());
                found.extend(batch.column(0).as_primitive::<Decimal128Type>());
            }
            assert_eq!(found, values[skipped..], "{width} bytes, {version:?}");
        }
    }
}
