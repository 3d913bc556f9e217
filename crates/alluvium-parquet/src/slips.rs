//! Decodes the footers of other writers: mends the slips that other readers put up with, and
//! refuses numbers that would make a decoder panic or miscount.

use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::page_index::offset_index::PageLocation;

use crate::errors::damaged;
use crate::thrift::{
    BINARY, I16, I32, I64, LIST, STOP, STRUCT, list_start, next_field, skip_value, write_signed,
};

/// A struct of parquet.thrift.
struct Shape {
    /// The type of each field, from the id 1 on.
    types: &'static [u8],
    /// The id of the field that leads on to the column chunks, and the struct that it holds.
    inner: Option<(i64, &'static Shape)>,
}

const FILE_METADATA: Shape = Shape {
    types: &[I32, LIST, I64, LIST, LIST, BINARY, LIST, STRUCT, BINARY],
    inner: Some((4, &ROW_GROUP)),
};
const ROW_GROUP: Shape = Shape {
    types: &[LIST, I64, I64, LIST, I64, I64, I16],
    inner: Some((1, &COLUMN_CHUNK)),
};
const COLUMN_CHUNK: Shape = Shape {
    types: &[BINARY, I64, STRUCT, I64, I32, I64, I32, STRUCT, BINARY],
    inner: Some((3, &COLUMN_METADATA)),
};
const COLUMN_METADATA: Shape = Shape {
    types: &[
        I32, LIST, LIST, I32, I64, I64, I64, LIST, I64, I64, I64, STRUCT, LIST, I64, I32, STRUCT,
        STRUCT,
    ],
    inner: None,
};

pub(crate) fn decode_footer(footer: &[u8]) -> Result<ParquetMetaData> {
    let decoded = ParquetMetaDataReader::decode_metadata(footer).or_else(|error| {
        let mut standard = Vec::new();
        copy_standard_fields(&mut &*footer, &FILE_METADATA, &mut standard)
            .and_then(|()| ParquetMetaDataReader::decode_metadata(&standard).ok())
            .ok_or(error)
    });
    mended(decoded?)
}

/// Copies a struct without the fields that have another type than the format gives their id.
///
/// Dremio kept a list under the id that later became `bloom_filter_length`. Readers that Thrift
/// generates skip such a field, but the `parquet` crate goes by the id alone, and loses its place.
fn copy_standard_fields(bytes: &mut &[u8], shape: &Shape, out: &mut Vec<u8>) -> Option<()> {
    let mut id = 0;
    loop {
        let found = next_field(bytes, &mut id)?;
        if found == STOP {
            out.push(STOP);
            return Some(());
        }
        let mut value = *bytes;
        skip_value(bytes, found)?;
        let expected = shape.types.get(usize::try_from(id).ok()?.checked_sub(1)?);
        if expected != Some(&found) {
            continue;
        }
        // With the id in full, since the field before may be gone.
        out.push(found);
        write_signed(id as i32, out);
        match shape.inner.filter(|(field, _)| *field == id) {
            None => out.extend(&value[..value.len() - bytes.len()]),
            Some((_, inner)) if found == STRUCT => copy_standard_fields(&mut value, inner, out)?,
            Some((_, inner)) => {
                let list = value;
                let (length, _) = list_start(&mut value)?;
                out.extend(&list[..list.len() - value.len()]);
                (0..length).try_for_each(|_| copy_standard_fields(&mut value, inner, out))?;
            }
        }
    }
}

fn mended(mut metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let unsound = || damaged("the sizes in its footer do not add up");
    if chunks(&metadata).any(has_false_dictionary_offset) {
        let mut builder = metadata.into_builder();
        let mut groups = builder.take_row_groups();
        let all = groups.iter_mut().flat_map(RowGroupMetaData::columns_mut);
        for chunk in all.filter(|chunk| has_false_dictionary_offset(chunk)) {
            let without = chunk.clone().into_builder();
            *chunk = without.set_dictionary_page_offset(None).build()?;
        }
        metadata = builder.set_row_groups(groups).build();
    }
    let is_placed = |chunk: &ColumnChunkMetaData| {
        let start = chunk.dictionary_page_offset();
        start.unwrap_or(chunk.data_page_offset()) >= 0 && chunk.compressed_size() >= 0
    };
    let mut counts = metadata.row_groups().iter().map(RowGroupMetaData::num_rows);
    let rows = counts.try_fold(0_i64, |sum, rows| {
        sum.checked_add(rows).filter(|_| rows >= 0)
    });
    let rows = rows.filter(|_| chunks(&metadata).all(is_placed));
    let (rows, file) = (rows.ok_or_else(unsound)?, metadata.file_metadata());
    if rows == file.num_rows() {
        return Ok(metadata);
    }
    // Early versions of parquet-rs left the file's count at zero. Spark goes by the row groups.
    if !metadata.row_groups().iter().all(columns_confirm_rows) {
        return Err(unsound());
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    let groups = metadata.into_builder().take_row_groups();
    Ok(ParquetMetaData::new(file, groups))
}

fn chunks(metadata: &ParquetMetaData) -> impl Iterator<Item = &ColumnChunkMetaData> {
    let groups = metadata.row_groups().iter();
    groups.flat_map(RowGroupMetaData::columns)
}

/// Some writers say zero for "no dictionary", or point behind the first data page. A chunk
/// without rows may have a dictionary alone, and zero as the offset of its data.
fn has_false_dictionary_offset(chunk: &ColumnChunkMetaData) -> bool {
    let (dictionary, data) = (chunk.dictionary_page_offset(), chunk.data_page_offset());
    dictionary.is_some_and(|offset| offset == 0 || (data > 0 && offset > data))
}

fn columns_confirm_rows(group: &RowGroupMetaData) -> bool {
    let mut chunks = group.columns().iter();
    chunks.all(|chunk| match chunk.column_descr().max_rep_level() {
        0 => chunk.num_values() == group.num_rows(),
        _ => chunk.num_values() >= group.num_rows(),
    })
}

/// Whether the page index, if there is one, has each chunk's pages in order and end to end. The
/// decoder trusts that, and can do without the index.
pub(crate) fn has_sound_offsets(metadata: &ParquetMetaData) -> bool {
    let is_sound = |pages: &[PageLocation], chunk: &ColumnChunkMetaData, rows: i64| {
        let (start, length) = chunk.byte_range();
        let (mut end, mut next_row) = ((start + length) as i64, rows);
        for page in pages.iter().rev() {
            let size = i64::from(page.compressed_page_size);
            if size <= 0
                || end.checked_sub(size) != Some(page.offset)
                || page.first_row_index > next_row
            {
                return false;
            }
            (end, next_row) = (page.offset, page.first_row_index);
        }
        end >= start as i64 && next_row == 0
    };
    let indexes = metadata.offset_index().into_iter().flatten();
    indexes.zip(metadata.row_groups()).all(|(indexes, group)| {
        let mut chunks = indexes.iter().zip(group.columns());
        chunks.all(|(index, chunk)| is_sound(index.page_locations(), chunk, group.num_rows()))
    })
}
